"""Find tasks by their words."""
