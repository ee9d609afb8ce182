#!/usr/bin/env python
"""The same program as `countersign`."""

from console.cli import main

if __name__ == "__main__":
    main()
