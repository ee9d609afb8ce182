"""A Django app that only the tests install, for its `flush`."""
