"""Figures about tasks, for the overview."""
