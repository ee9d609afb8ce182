"""What every request to Django passes through."""
