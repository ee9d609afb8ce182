"""Use a recorded task again: judge it anew, copy it for a fork, or export it."""
