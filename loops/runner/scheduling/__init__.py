"""Which worker takes which task, and when: the broker, leases, the sweeper, and limits on what runs at once."""
