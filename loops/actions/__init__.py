"""What people do. Pages, the API and the commands write only through here, where roles are checked."""
