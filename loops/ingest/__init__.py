"""Other programs' transcripts become read-only tasks, all through `appender`.

- `files` stores a file whole.
- `proxy` reads each request that passes through, finds its recording, and adds what is new.
- `traces` keeps spans until they can be assembled into a conversation.

The last two make recordings, which go on growing. `recordings` has what they share.
"""
