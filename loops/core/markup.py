"""Tool-call markup that a server failed to lift out of the model's text."""

import re

_CALL_MARKUP = re.compile(
    r"</?tool_calls?>|</?function_calls?>|<function=|<invoke\s+name=|\[TOOL_CALLS\]|<\|python_tag\|>"
    r"|</?\s*[|｜]+\s*DSML\s*[|｜]|<[|｜]tool[▁_]calls?[▁_]"
)


def has_call_markup(text: str) -> bool:
    return _CALL_MARKUP.search(text) is not None
