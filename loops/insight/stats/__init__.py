"""Figures about tasks for the overview, and about waits for the inbox's report."""
