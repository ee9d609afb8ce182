"""OpenTelemetry spans become a recording.

- `otlp` decodes a batch, and `spans` stores it to wait for a worker.
- `assembling` works out the conversations that the waiting spans belong to.
- `steps` stores what was read from a conversation's spans, and `erased` drops what must not come back.
- `rewriting` brings the task's rows into line.
"""
