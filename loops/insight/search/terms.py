"""Split text into search terms, the same for both databases and for documents and queries.

A term is a word, or two that touch ("A-1001", "dana@example", two Chinese characters), or a code without its marks.
Terms hold only letters, digits and the joiner, so nothing that a person types can be query syntax.
"""

import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise

_LONGEST_WORD = 64
_SHORTEST_PREFIX = 4
JOINER = "·"
# The scripts in which each character counts as a word: Thai, Lao, Japanese, Chinese and Korean.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
# A chain is a word, or several that marks join without a space, as in an address or a code.
_CHAIN = re.compile(r"[^\W_]+(?:[-_./@:+][^\W_]+)*")
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[^\W_]")
_CODE = re.compile(r"(?=.*[a-z])(?=.*[0-9])[a-z0-9_/-]+")
_QUOTED = re.compile('["“”„]([^"“”„]*)["“”„]')
_ACCENTS = re.compile("[\u0300-\u036f]")
Spellings = tuple[tuple[str, ...], ...]  # A document must hold all the terms of any one of them.


class _Folding(dict[int, str]):
    """A table for `str.translate` that works out each character's folded form when it first meets it."""

    def __missing__(self, code: int) -> str:
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", chr(code)))
        spellings = (unicodedata.normalize("NFC", bare).casefold(), chr(code).lower(), chr(code))
        self[code] = next(spelling for spelling in spellings if len(spelling) == 1)
        return self[code]


_FOLDING = _Folding()


def fold(text: str) -> str:
    """The text without case, width or accents. Every character keeps its position."""
    return text.lower() if text.isascii() else text.translate(_FOLDING)


def terms_of(text: str) -> list[str]:
    """The text's terms, each once, in order."""
    found: dict[str, None] = {}
    for chain in dict.fromkeys(_chains(text)):
        if chain.isascii() and chain.isalnum():
            found[chain[:_LONGEST_WORD]] = None
        else:
            words = _words(chain)
            found |= dict.fromkeys([*words, *map(JOINER.join, pairwise(words)), *filter(None, [_bare_code(chain)])])
    return list(found)


@dataclass(frozen=True)
class Query:
    """A document must hold all of it. A plain word also finds the longer ones that start with it."""

    exact: tuple[Spellings, ...]
    prefixes: tuple[str, ...]
    phrases: tuple[re.Pattern[str], ...]  # The index knows no order, so these are looked for in the folded text.
    pattern: re.Pattern[str]  # Finds, in folded text, what to mark.

    @classmethod
    def parse(cls, text: str) -> "Query | None":
        """Read what a person typed. None if it has no word."""
        quoted = [chains for phrase in _QUOTED.findall(text) if (chains := _chains(phrase))]
        whole = {chain for chains in quoted for chain in chains}
        loose = set(_chains(_QUOTED.sub(" ", text)))
        prefixes = sorted(chain for chain in loose if _is_prefix(chain))
        exact = sorted(whole | loose.difference(prefixes))
        phrases = [r"(?:[^\w\t\n]|_)*".join(map(_pattern, chains)) for chains in quoted if len(chains) > 1]
        singles = loose.union(*(chains for chains in quoted if len(chains) == 1))
        words = [_pattern(chain, chain in prefixes) for chain in sorted(singles, key=lambda c: (-len(c), c))]
        if not (exact or prefixes):
            return None
        shortened = tuple(prefix[:_LONGEST_WORD] for prefix in prefixes)
        marked = re.compile("|".join(phrases + words))
        return cls(tuple(map(_spellings, exact)), shortened, tuple(map(re.compile, phrases)), marked)

    def matches(self, text: str) -> bool:
        terms = set(terms_of(text))
        return (
            all(any(map(terms.issuperset, spellings)) for spellings in self.exact)
            and all(any(term.startswith(prefix) for term in terms) for prefix in self.prefixes)
            and self.phrases_are_in(text)
        )

    def phrases_are_in(self, text: str) -> bool:
        folded = fold(unicodedata.normalize("NFC", text)) if self.phrases else ""
        return all(phrase.search(folded) for phrase in self.phrases)


def _is_prefix(chain: str) -> bool:
    return len(_words(chain)) == 1 and chain.isalpha() and len(chain) >= _SHORTEST_PREFIX


def _bare_code(chain: str) -> str:
    """a1003 for A-1003, as people type a code with or without its marks. Empty for what is no code, such as 4.90."""
    return re.sub("[-_/]", "", chain) if len(chain) <= _LONGEST_WORD and _CODE.fullmatch(chain) else ""


def _spellings(chain: str) -> Spellings:
    """The ways in which a document may hold this chain: as typed, and for a code also joined or cut at its digits."""
    cuts = [_words(chain)]
    if bare := _bare_code(chain):
        cuts += [[bare], re.findall("[a-z]+|[0-9]+", chain)]
    return tuple(dict.fromkeys(tuple(map(JOINER.join, pairwise(words))) or tuple(words) for words in cuts))


def _pattern(chain: str, is_prefix: bool = False) -> str:
    """A regular expression that finds the chain in folded text, however its marks fall."""
    before = "(?<![a-z0-9])" if chain[0].isascii() else ""
    if is_prefix:
        after = "[a-z]*"
    elif chain[-1].isascii():
        after = "(?![a-z0-9])"
    else:
        after = ""
    return before + r"[\W_]?".join(map(re.escape, _bare_code(chain) or _WORD.findall(chain))) + after


def _chains(text: str) -> list[str]:
    return _CHAIN.findall(fold(unicodedata.normalize("NFC", text)))


def _words(chain: str) -> list[str]:
    return [word[:_LONGEST_WORD] for word in _WORD.findall(chain)]
