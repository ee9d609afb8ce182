"""Other programs' transcripts become read-only tasks."""
