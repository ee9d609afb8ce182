"""Read token counts, in the spelling of any provider, log or trace.

Live replies, recordings and imports are all read here, so that one reply costs the same whichever way it came.
"""

from typing import Any

from loops.core.completion import Usage

_MOST_TOKENS = 10**10
# Each count's keys, in lower case and without punctuation. A nested key follows its parent's. The first found is used.
_INPUT = (
    *("prompttokens", "inputtokens", "prompttokencount", "requesttokens", "totalinputtokens", "promptevalcount"),
    *("input", "prompt"),
)
_OUTPUT = (
    *("completiontokens", "outputtokens", "candidatestokencount", "responsetokens", "totaloutputtokens"),
    *("evalcount", "output", "completion"),
)
_TOTAL = ("totaltokens", "totaltokencount", "total")
_CACHED = (
    *("promptcachehittokens", "prompttokensdetailscachedtokens", "inputtokensdetailscachedtokens", "cachedtokens"),
    *("cachedinputtokens", "cachedcontenttokencount", "cachereadtokens", "inputtokendetailscacheread"),
    *("promptdetailscacheread", "totalcachedtokens", "cachereadinputtokens", "inputtokenscacheread"),
)
_CACHE_WRITE = (
    *("prompttokensdetailscachewritetokens", "inputtokensdetailscachewritetokens", "cachewritetokens"),
    *("cachecreationinputtokens", "cachewriteinputtokens", "inputtokenscachewrite", "inputtokendetailscachecreation"),
    "promptdetailscachewrite",
)
_REASONING = (
    *("reasoningtokens", "reasoningoutputtokens", "completiontokensdetailsreasoningtokens", "thoughtstokencount"),
    *("outputtokensdetailsreasoningtokens", "outputtokendetailsreasoning", "completiondetailsreasoning"),
    *("outputtokensdetailsthinkingtokens", "totalthoughttokens"),
)
# Anthropic, Bedrock and Inspect leave the cache out of the input, and Gemini leaves thoughts out of the output.
_BESIDE_INPUT = (
    *("cachereadinputtokens", "cachecreationinputtokens", "cachewriteinputtokens"),
    *("inputtokenscacheread", "inputtokenscachewrite"),
)
_BESIDE_OUTPUT = ("thoughtstokencount", "totalthoughttokens")


def read_usage(value: Any, *, cache_included: bool = False) -> Usage:
    """A count that is absent or senseless is unknown. `cache_included` says that the input already holds the cache."""
    counts = _counts(value) if isinstance(value, dict) else {}
    tokens_in, tokens_out, total = _first(counts, _INPUT), _first(counts, _OUTPUT), _first(counts, _TOTAL)
    if tokens_in is not None and "prompttokens" not in counts and not cache_included:
        tokens_in += sum(counts.get(key, 0) for key in _BESIDE_INPUT)
    if tokens_out is not None:
        tokens_out += sum(counts.get(key, 0) for key in _BESIDE_OUTPUT)
    if not total and (tokens_in is not None or tokens_out is not None):
        total = (tokens_in or 0) + (tokens_out or 0)
    return Usage(
        input=tokens_in,
        cached_input=_first(counts, _CACHED),
        output=tokens_out,
        reasoning=_first(counts, _REASONING),
        total=total,
        cache_write=max(counts.get(key, 0) for key in _CACHE_WRITE) or None,
    )


def _first(counts: dict[str, int], keys: tuple[str, ...]) -> int | None:
    return next((counts[key] for key in keys if key in counts), None)


def _counts(fields: dict[str, Any], prefix: str = "") -> dict[str, int]:
    """Collect the counts under their plain keys, looking one level into nested objects."""
    counts = {}
    for key, value in fields.items():
        name = prefix + key.replace("_", "").replace(".", "").lower()
        if isinstance(value, str) and value.isdecimal() and len(value) < 11:  # OTLP writes its integers as text.
            value = int(value)
        if type(value) is int and 0 <= value < _MOST_TOKENS:
            counts[name] = value
        elif isinstance(value, dict) and not prefix:
            counts |= _counts(value, name)
    return counts
