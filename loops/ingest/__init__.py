"""Other programs' transcripts become read-only tasks, all through `appender`.

- A file is stored whole, by `importing`.
- A request that passes through the proxy is read by `bodies`, placed by `matching`, and stored by `exchanges`.
- Spans are decoded by `otlp`, wait in `spans`, and become tasks in `weaving` and `rewriting`.

The last two make recordings, which go on growing. `recordings` has what they share.
"""
