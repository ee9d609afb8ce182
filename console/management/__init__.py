"""The `countersign` commands, and what they share.

A few commands run without settings, so this file must import nothing that needs them.
"""

# Django gives every command these flags. They are left out of our commands' help.
DJANGO_FLAGS = {"--version", "--verbosity", "--settings", "--pythonpath", "--traceback", "--no-color", "--force-color"}
