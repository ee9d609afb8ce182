"""Whatever waits for a change: one watcher for each process, and the topics that it wakes."""
