"""Logs carry ids, names, decisions and durations, never what people, models or tools said."""

import logging
import traceback
from typing import Any


class WithoutContent(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """Where it happened and its type. An exception's text can quote anything."""
        kind, _, frames = ei
        return "".join(traceback.format_tb(frames)) + getattr(kind, "__name__", "")
