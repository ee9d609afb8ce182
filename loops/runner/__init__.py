"""What workers do. The database is the truth; a Celery message only says which task to look at."""
