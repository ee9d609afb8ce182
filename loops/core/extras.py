"""What to say when a feature is asked for and its extra is not installed."""

import shlex
import sys
from importlib.metadata import requires


def missing_extra(feature: str, extra: str) -> str:
    """Word the advice. It names the extra's packages, so that the command works however Countersign was installed."""
    declared = (requirement.partition(";") for requirement in requires("countersign") or ())
    packages = [package for package, _, marker in declared if marker.strip().replace('"', "'") == f"extra == '{extra}'"]
    return f"{feature} needs the {extra} extra. Run: {install_command(*packages)}"


def install_command(*packages: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
