"""Ask an agent again what people have already judged, and see where it would now act otherwise.

A *case* is one turn of a task, and it expects the writes that people approved in that turn (`cases`). A *run* tries one
version of an agent on a *suite* of cases. Each try is a *trial*: a fork of the task at that turn, whose writes are only
simulated. `verdicts` compares the fork with what was expected, and `results` and `baselines` sum up the run.
"""
