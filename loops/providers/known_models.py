"""What a model's name tells about the requests that it takes. A name that is not recognised changes nothing."""

import re

# One digit for the generation, since Azure spells GPT-3.5 as "gpt-35".
_GPT = re.compile(r"(?:ft:)?gpt-(\d)(?:\.(\d+))?(?![\d.])")
_RESPONSES_ONLY = re.compile(r"(gpt-\d[\d.]*|o\d)-(pro|codex)(-|$)")
# At most two digits for the minor version, since a date may stand in its place.
_CLAUDE = re.compile(r"claude-([a-z]+)-(\d+)(?:[-.](\d\d?))?(?!\d)")
_FIRST_WITHOUT_FORCED_CALLS = {"fable": (5, 1), "mythos": (5, 1), "opus": (5, 5), "sonnet": (5, 5)}


def needs_responses_api(name: str, reasoning_effort: str | None) -> bool:
    """Whether OpenAI refuses to give this model tools over Chat Completions.

    From GPT-5.4 on, that API takes tools only while the model does not reason. From GPT-5.6 on, a request that names no
    effort counts as one that reasons.
    """
    if _RESPONSES_ONLY.match(name):
        return True
    found = _GPT.match(name)
    if not found or reasoning_effort == "none":
        return False
    version = int(found[1]), int(found[2] or 0)
    if reasoning_effort:
        return version >= (5, 4)
    return version >= (5, 6)


def refuses_forced_calls(name: str) -> bool:
    """Whether this is a Claude model that answers a `tool_choice` which forces a call with a 400."""
    found = _CLAUDE.search(name)
    if not found or found[1] not in _FIRST_WITHOUT_FORCED_CALLS:
        return False
    return (int(found[2]), int(found[3] or 0)) >= _FIRST_WITHOUT_FORCED_CALLS[found[1]]
