"""The tables of `loops.search`, `loops.stats` and `loops.ingest`, which share one history of migrations."""
