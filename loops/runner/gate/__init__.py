"""Sessions: tasks whose calls come from an agent that runs elsewhere.

`intake` stores a call, as the loop stores a model's reply. `drive` is the scheduler. It runs each step as a `job`,
through the same `reads` and `writes` as the loop. `send_order` says which approved write goes next, and `claims` lets
the caller take the place of a tool's function. `ready` lists the writes for which a paused agent should resume.
"""
