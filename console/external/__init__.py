"""The routes for agents that run elsewhere and do not use our API: MCP, the recording proxy, and traces."""
