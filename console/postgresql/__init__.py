"""Django's PostgreSQL backend, with a pool that recovers quickly from a restart, and that works through PgBouncer."""
