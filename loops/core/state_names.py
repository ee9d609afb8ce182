"""What people are told that a status or a state is called. Each has one name, on every page and in every message."""

_NAMES = {"needs_reconciliation": "Outcome unknown", "unknown": "Outcome unknown"}


def name_of_state(state: str) -> str:
    return _NAMES.get(state) or state.replace("_", " ").capitalize()
