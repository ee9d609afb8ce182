"""What workers do. The database is the truth, and a Celery message only says which task to look at.

`worker` takes a task's lease and hands the task to one of two schedulers: `loop` if we ask the model ourselves, or
`gate` if the calls come from outside. Both answer calls by the same steps, which are in `reads` and `writes`. `run`
says what a scheduler and a step expect of each other, and `scheduling` decides which worker takes which task.
"""
