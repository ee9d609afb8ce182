"""Checkpoints and retention."""
