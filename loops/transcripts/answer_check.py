"""The answer check: numbers and identifiers that an answer states and no source does. It is a hint, not a verdict.

Each token of the answer that holds a digit or an "@" is looked up. It is supported if a source gives it, in any usual
spelling or rounding (`_Known`), or if it is a sum or a difference of the sources' figures (`Sums`). An amount that is
still unsupported stands if the answer shows its working (`_not_worked_out`).
"""

import re
from collections.abc import Iterable, Iterator
from decimal import ROUND_HALF_UP, Decimal
from itertools import combinations

from loops.transcripts.figures import (
    QUANTITY,
    SMALL,
    SOURCE_NUMBER,
    TOKEN,
    WITH_UNIT,
    Sums,
    is_money,
    looks_like_a_code,
    readings_of,
    unescaped,
)

Span = tuple[int, int]

_NEARBY = 8  # How many amounts on either side a total may be made of.

_RANGE = re.compile(r"\d{1,4}(?:\.\d+)?(?:-\d{1,4}(?:\.\d+)?){1,2}(?:-?[a-z]+)?")
_TIME = re.compile(r"(\d{1,2})(?::(\d\d))?(?::\d\d)?([ap]\.?m)?")
_LIST_MARK = re.compile(r"^[ \t>#*-]{0,12}\d{1,3}(?:\.\d{1,2}){0,3}(?=[.)]\**\s)", re.MULTILINE)
_EXAMPLE = re.compile(r"""(?:e\.g\.|for example|(?:code|id|looks?) like)[ ,:#"'`*]{0,6}""", re.IGNORECASE)
_WORD = re.compile(r"[a-z0-9]+")
_DIGITS = re.compile(r"\d+")


def unsupported(answer: str, sources: Iterable[str]) -> list[Span]:
    """The (start, end) of each number or identifier in the answer that the sources neither give nor add up to."""
    known = _Known(list(sources))
    numbering = {mark.end() for mark in _LIST_MARK.finditer(answer)}
    examples = {lead.end() for lead in _EXAMPLE.finditer(answer)}
    stated = [
        (token, known.supports(token))
        for token in TOKEN.finditer(answer)
        if token.end() not in numbering
        and token.start() not in examples
        and ("@" in token[0] or _DIGITS.search(token[0]))
    ]
    return list(_not_worked_out(stated))


class _Known:
    """Everything that the sources state, in sets, so that each token of the answer is one look-up."""

    def __init__(self, sources: list[str]) -> None:
        self.sums = Sums(sources)
        self.tokens: set[str] = set()
        self.words: set[str] = set()
        spellings: set[str] = set()
        for source in sources:
            text = unescaped(source).lower()
            self.tokens.update(TOKEN.findall(text))
            spellings.update(SOURCE_NUMBER.findall(text))
        for token in self.tokens:
            self._add_words(token)
        # "12,34" may be one number or two, and an answer may quote the last digits of a card.
        runs = {run for spelling in spellings for run in _DIGITS.findall(spelling)}
        self.endings = {run[-4:] for run in runs}
        self.runs = {run.lstrip("0") for run in runs}
        self.numbers: set[Decimal] = set()
        pieces = {piece for spelling in spellings for piece in re.split("[, ]", spelling)}
        for spelling in spellings | pieces:
            for number in readings_of(spelling):
                self.numbers.update(_roundings(number))

    def _add_words(self, token: str) -> None:
        """Add each run of a token's pieces, since an identifier may be quoted in part, or with other punctuation."""
        pieces = _WORD.findall(token)
        self.words.add("".join(pieces))
        for length in range(1, min(len(pieces), 6)):
            self.words.update("".join(pieces[at : at + length]) for at in range(len(pieces) - length + 1))

    def supports(self, token: re.Match[str]) -> bool:
        text = token[0].lower()
        if text in self.tokens:
            return True
        time = _TIME.fullmatch(text)
        if time and (time[2] or time[3]):
            hours = {int(time[1]), int(time[1]) % 12, int(time[1]) % 12 + 12}
            minutes = (time[2] or "").lstrip("0")
            return any(str(hour).lstrip("0") in self.runs for hour in hours) and (not minutes or minutes in self.runs)
        if not QUANTITY.fullmatch(text) and "".join(_WORD.findall(text)) in self.words:
            return True
        if quantity := WITH_UNIT.fullmatch(text):
            return self._supports_number(quantity[1], token)
        if _RANGE.fullmatch(text) or ":" in text:  # Also a date, in any order.
            return all(self._has_run(run) or len(run) == 1 for run in _DIGITS.findall(text))
        # "COVID-19" and "step-2" are words; "ORD-4471" is not.
        return "@" not in text and len("".join(_DIGITS.findall(text))) < 3 and not looks_like_a_code(token[0])

    def _supports_number(self, spelling: str, token: re.Match[str]) -> bool:
        readings = readings_of(spelling)
        if not readings:  # A version, an address or a dotted date.
            return all(map(self._has_run, _DIGITS.findall(spelling)))
        if not self.numbers.isdisjoint(readings) or readings == [0]:
            return True
        if spelling.isdigit() and not is_money(token) and (readings[0] <= SMALL or spelling in self.endings):
            return True
        is_code = spelling.isdigit() and not is_money(token) and (len(spelling) > 4 or spelling.startswith("0"))
        return not is_code and any(map(self.sums.explain, readings))

    def _has_run(self, run: str) -> bool:
        return run.lstrip("0") in self.runs


def _roundings(number: Decimal) -> Iterator[Decimal]:
    """The figures that an answer may fairly give for a number."""
    yield number
    if number != number.to_integral_value():
        yield from (number.quantize(Decimal(step), ROUND_HALF_UP) for step in ("1", "0.1", "0.01", "0.001"))
        if number < 1:
            yield from (round(number * 100, places) for places in range(3))  # As a percentage.
    elif number >= 100:
        yield number / 100  # An amount kept in cents.
    if number >= 10_000:
        yield round(number.scaleb(-3 * (number.adjusted() // 3)), 1)  # "8.9 million"


def _not_worked_out(stated: list[tuple[re.Match[str], bool]]) -> Iterator[Span]:
    """The unsupported tokens, less each amount that is a total or a difference of sound amounts near it."""
    amounts = [_amount(token) for token, _ in stated]
    sound = [amount if supported else None for amount, (_, supported) in zip(amounts, stated, strict=True)]
    worked_out: set[Decimal] = set()
    places = [at for at, amount in enumerate(amounts) if amount is not None]
    for position, at in enumerate(places):
        amount = amounts[at]
        if amount is not None and sound[at] is None:
            nearby = (sound[other] for other in places[max(position - _NEARBY, 0) : position + _NEARBY + 1])
            if amount in worked_out or amount in _totals([each for each in nearby if each]):
                worked_out.add(amount)
                sound[at] = amount
    for (token, supported), amount in zip(stated, amounts, strict=True):
        if not supported and amount not in worked_out:
            yield token.span()


def _amount(token: re.Match[str]) -> Decimal | None:
    readings = readings_of(token[0]) if is_money(token) and QUANTITY.fullmatch(token[0]) else []
    return readings[0] if readings else None


def _totals(amounts: list[Decimal]) -> Iterator[Decimal]:
    for one, other in combinations(amounts, 2):
        yield from (one + other, abs(one - other))
    for start in range(len(amounts)):
        total = Decimal(0)
        for amount in amounts[start:]:
            total += amount
            yield total
