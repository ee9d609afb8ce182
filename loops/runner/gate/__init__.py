"""Sessions: tasks whose calls come from an agent that runs elsewhere.

`intake` stores a call, as the loop stores a model's reply. A worker then `drive`s the session, and runs each step
through the same `reads` and `writes` as the loop does. `line` says whose turn it is, and `claims` lets the caller take
the place of a tool's function.
"""
