"""What the MCP server must remember between requests, which any process may serve."""

from django.db import models


class McpRequest(models.Model):
    """A recent request that was given a write's result, or that its client has cancelled, or both.

    Only `loops.actions.mcp_requests` changes it.
    """

    key = models.CharField(primary_key=True, max_length=64)  # A digest of the token, the connection and the id.
    is_cancelled = models.BooleanField(default=False)
    handed_over = models.CharField(max_length=32, blank=True)  # The call whose result it was the first to get.
    changed_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.key
