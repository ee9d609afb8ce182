"""The requests that pass through the proxy become a recording."""
