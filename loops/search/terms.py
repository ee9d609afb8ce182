"""Split text into search terms, the same for both databases and for documents and queries.

A term is a word, or two that touch ("A-1001", "dana@example", two Chinese characters). Terms hold only letters, digits
and the joiner, so nothing that a person types can be query syntax.
"""

import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise

_LONGEST_WORD = 64
_SHORTEST_PREFIX = 4
_JOINER = "·"
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
_CHAIN = re.compile(r"[^\W_]+(?:[-_./@:+][^\W_]+)*")
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[^\W_]")
_ACCENTS = re.compile("[\u0300-\u036f]")


class _Folding(dict[int, str]):
    def __missing__(self, code: int) -> str:
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", chr(code)))
        spellings = (unicodedata.normalize("NFC", bare).casefold(), chr(code).lower(), chr(code))
        self[code] = next(spelling for spelling in spellings if len(spelling) == 1)
        return self[code]


_FOLDING = _Folding()


def fold(text: str) -> str:
    """Without case, width or accents. Every character keeps its position."""
    return text.lower() if text.isascii() else text.translate(_FOLDING)


def terms_of(text: str) -> list[str]:
    """Each term once, in order."""
    found: dict[str, None] = {}
    for chain in dict.fromkeys(_chains(text)):
        if chain.isascii() and chain.isalnum():
            found[chain[:_LONGEST_WORD]] = None
        else:
            words = _words(chain)
            found |= dict.fromkeys([*words, *map(_JOINER.join, pairwise(words))])
    return list(found)


@dataclass(frozen=True)
class Query:
    """A document must hold every term. A plain word also finds the longer ones that start with it."""

    exact: tuple[str, ...]
    prefixes: tuple[str, ...]
    pattern: re.Pattern[str]  # Finds, in folded text, what to mark.

    @classmethod
    def parse(cls, text: str) -> "Query | None":
        """None if the text has no word."""
        exact, prefixes, patterns = [], [], []
        for chain in sorted(set(_chains(text)), key=lambda chain: (-len(chain), chain)):
            words = _words(chain)
            is_prefix = len(words) == 1 and chain.isalpha() and len(chain) >= _SHORTEST_PREFIX
            if is_prefix:
                prefixes += words
            else:
                exact += [_JOINER.join(pair) for pair in pairwise(words)] or words
            before = "(?<![a-z0-9])" if chain[0].isascii() else ""
            after = "[a-z]*" if is_prefix else "(?![a-z0-9])" if chain[-1].isascii() else ""
            patterns.append(before + r"[\W_]?".join(map(re.escape, _WORD.findall(chain))) + after)
        return cls(tuple(exact), tuple(prefixes), re.compile("|".join(patterns))) if patterns else None

    def matches(self, text: str) -> bool:
        terms = set(terms_of(text))
        return terms.issuperset(self.exact) and all(any(t.startswith(p) for t in terms) for p in self.prefixes)


def _chains(text: str) -> list[str]:
    return _CHAIN.findall(fold(unicodedata.normalize("NFC", text)))


def _words(chain: str) -> list[str]:
    return [word[:_LONGEST_WORD] for word in _WORD.findall(chain)]
