"""The two routes by which agents that run elsewhere are recorded: the proxy, and OpenTelemetry's intake."""
