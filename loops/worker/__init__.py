"""A worker process: Celery, and the one table of the jobs that run beside it from time to time."""
