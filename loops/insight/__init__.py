"""What is worked out from tasks: `search`, the overview's `stats`, and the `indexer` that keeps both current."""
