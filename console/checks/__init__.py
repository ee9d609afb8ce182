"""What `countersign check` looks at."""
