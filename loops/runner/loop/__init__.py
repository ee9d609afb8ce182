"""Our own loop: ask the model, judge its reply, and answer its calls."""
