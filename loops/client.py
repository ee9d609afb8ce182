"""The gate's Python client, whose code is the package `countersign_client` in clients/python."""

import sys
from importlib.util import find_spec
from pathlib import Path

if find_spec("countersign_client") is None:  # After `pip install --target`, Python reads no countersign.pth.
    sys.path.append(str(Path(__file__).parents[1] / "countersign_bundled"))

from countersign_client import AsyncClient, Client, GateError, Pending

__all__ = ["AsyncClient", "Client", "GateError", "Pending"]
