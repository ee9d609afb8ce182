"""Our PostgreSQL back end. Django looks for it in `base`, which says why it is our own."""
