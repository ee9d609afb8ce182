"""What people and callers do. Pages, the API and the commands change data only through here.

An action takes the `Actor` who asks, checks that actor's roles and teams (`access`), checks the input, and then makes
its change in a transaction. It refuses by raising one of `errors`, whose text is shown to the person as it is. So a
rule is enforced once, here, whichever way the request came.
"""
