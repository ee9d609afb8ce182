"""What to say when a feature is asked for and its extra is not installed."""


def missing_extra(feature: str, extra: str) -> str:
    return f'{feature} needs the {extra} extra. In your clone of Countersign, run: pip install ".[{extra}]"'
