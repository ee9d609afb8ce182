"""A transcript in a file becomes a task."""
