"""Use a recorded task again: judge it under today's agent, or export it as a request or a test."""
