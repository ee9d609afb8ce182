"""The answer check: numbers and identifiers that an answer states and no source does. It is a hint, not a verdict.

Each token of the answer that holds a digit or an "@" is looked up. It is supported if a source gives it, in any usual
spelling or rounding (`_Known`), or if it is a sum or a difference of the sources' figures (`_Sums`). An amount that is
still unsupported stands if the answer shows its working (`_not_worked_out`).
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import ROUND_HALF_UP, Decimal
from functools import cached_property
from itertools import combinations

Span = tuple[int, int]

_LONGEST = 24  # More digits than this make an identifier, not a quantity.
_SMALL = 12  # Up to here a bare whole number is usually a count or a position that the model worked out itself.
_NEARBY = 8  # How many amounts on either side a total may be made of.
_LATEST = (8, 32, 128)  # How many of the sources' latest figures are tried in sums, in turn.
_MOST_CHANCE = 0.1  # A sum counts only if at most this share of the numbers near it are sums too.

_TOKEN = re.compile(r"[A-Za-z0-9]+(?:(?:[-_@.]|(?<=\d)[,:'’\u00a0\u202f](?=\d))[A-Za-z0-9]+)*")
_QUANTITY = re.compile(r"\d+(?:[.,'’\u00a0\u202f]\d+)*")
_SOURCE_NUMBER = re.compile(r"\d{1,3}(?: \d{3}){1,6}(?:[.,]\d+)?(?!\d)|" + _QUANTITY.pattern)
_WITH_UNIT = re.compile(rf"(?:usd|eur|gbp|x)?({_QUANTITY.pattern})(?:-?[a-z]+(?:[-.][a-z]+)*)?")
_RANGE = re.compile(r"\d{1,4}(?:\.\d+)?(?:-\d{1,4}(?:\.\d+)?){1,2}(?:-?[a-z]+)?")
_TIME = re.compile(r"(\d{1,2})(?::(\d\d))?(?::\d\d)?([ap]\.?m)?")
_LIST_MARK = re.compile(r"^[ \t>#*-]{0,12}\d{1,3}(?:\.\d{1,2}){0,3}(?=[.)]\**\s)", re.MULTILINE)
_EXAMPLE = re.compile(r"""(?:e\.g\.|for example|(?:code|id|looks?) like)[ ,:#"'`*]{0,6}""", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_WORD = re.compile(r"[a-z0-9]+")
_DIGITS = re.compile(r"\d+")
_FIGURE = re.compile(
    r"""(?:"(?P<key>\w{1,40})\\?":\s?\\?"?\$?)?(?<![\w.:/#])(?<!\w-)-?"""
    r"(?P<figure>(?:[1-9]\d{0,2}(?:,\d{3}){1,2}|[1-9]\d{0,6}|0)(?:\.\d\d?)?)(?![\w:/]|[.-]\w)"
)


def unsupported(answer: str, sources: Iterable[str]) -> list[Span]:
    """The (start, end) of each number or identifier in the answer that the sources neither give nor add up to."""
    known = _Known(list(sources))
    numbering = {mark.end() for mark in _LIST_MARK.finditer(answer)}
    examples = {lead.end() for lead in _EXAMPLE.finditer(answer)}
    stated = [
        (token, known.supports(token))
        for token in _TOKEN.finditer(answer)
        if token.end() not in numbering
        and token.start() not in examples
        and ("@" in token[0] or _DIGITS.search(token[0]))
    ]
    return list(_not_worked_out(stated))


class _Known:
    """Everything that the sources state, in sets, so that each token of the answer is one look-up."""

    def __init__(self, sources: list[str]) -> None:
        self.sums = _Sums(sources)
        self.tokens: set[str] = set()
        self.words: set[str] = set()
        spellings: set[str] = set()
        for source in sources:
            text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", source).lower()
            self.tokens.update(_TOKEN.findall(text))
            spellings.update(_SOURCE_NUMBER.findall(text))
        for token in self.tokens:
            self._add_words(token)
        # "12,34" may be one number or two, and an answer may quote the last digits of a card.
        runs = {run for spelling in spellings for run in _DIGITS.findall(spelling)}
        self.endings = {run[-4:] for run in runs}
        self.runs = {run.lstrip("0") for run in runs}
        self.numbers: set[Decimal] = set()
        pieces = {piece for spelling in spellings for piece in re.split("[, ]", spelling)}
        for spelling in spellings | pieces:
            for number in _readings(spelling):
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
        if not _QUANTITY.fullmatch(text) and "".join(_WORD.findall(text)) in self.words:
            return True
        if quantity := _WITH_UNIT.fullmatch(text):
            return self._supports_number(quantity[1], token)
        if _RANGE.fullmatch(text) or ":" in text:  # Also a date, in any order.
            return all(self._has_run(run) or len(run) == 1 for run in _DIGITS.findall(text))
        # "COVID-19" and "step-2" are words; "ORD-4471" is not.
        return "@" not in text and len("".join(_DIGITS.findall(text))) < 3 and not _looks_like_a_code(token[0])

    def _supports_number(self, spelling: str, token: re.Match[str]) -> bool:
        readings = _readings(spelling)
        if not readings:  # A version, an address or a dotted date.
            return all(map(self._has_run, _DIGITS.findall(spelling)))
        if not self.numbers.isdisjoint(readings) or readings == [0]:
            return True
        if spelling.isdigit() and not _is_money(token) and (readings[0] <= _SMALL or spelling in self.endings):
            return True
        is_code = spelling.isdigit() and not _is_money(token) and (len(spelling) > 4 or spelling.startswith("0"))
        return not is_code and any(map(self.sums.explain, readings))

    def _has_run(self, run: str) -> bool:
        return run.lstrip("0") in self.runs


class _Sums:
    """Tells whether a number is a sum or a difference of figures that the sources give. It counts in hundredths.

    Among enough figures, any number is some sum. So one counts only where few of its neighbours would have counted too.
    """

    def __init__(self, sources: list[str]) -> None:
        self.sources = sources

    def explain(self, number: Decimal) -> bool:
        if number <= 0 or number >= 10**9:
            return False
        wanted = int(number * 100)
        if wanted != number * 100:
            return False
        # A whole number is compared with the other whole numbers near it.
        step = 1 if wanted % 100 else 100
        reach = max(wanted // 10, 10 * step)
        for results in self._results:
            start, end = bisect_left(results, wanted - reach), bisect_right(results, wanted + reach)
            near = [result for result in results[start:end] if result % step == 0]
            if wanted in near and (len(near) - 1) * step <= _MOST_CHANCE * 2 * reach:
                return True
        return False

    @cached_property
    def _results(self) -> list[list[int]]:
        """For each count in `_LATEST`: the totals by key, and the sums and differences of that many figures, sorted."""
        figures: list[int] = []  # The latest first.
        totals: set[int] = set()
        for source in reversed(self.sources):
            found = [
                (each["key"], int(Decimal(each["figure"].replace(",", "")) * 100)) for each in _FIGURE.finditer(source)
            ]
            by_key: dict[str, int] = defaultdict(int)
            for key, figure in found:
                by_key[key] += figure
            totals.update(by_key.values())  # Such as the prices of all an order's items.
            figures += [figure for _, figure in reversed(found) if figure]
            if len(figures) >= _LATEST[-1]:
                break
        results = []
        for count in _LATEST:
            pairs = combinations(figures[:count], 2)
            of_pairs = {result for one, other in pairs for result in (one + other, abs(one - other))}
            results.append(sorted(totals | of_pairs))
        return results


def _looks_like_a_code(token: str) -> bool:
    return len(token) >= 6 and token.isalnum() and token.isupper()


def _is_money(token: re.Match[str]) -> bool:
    before = token.string[max(token.start() - 1, 0) : token.start()]
    after = token.string[token.end() : token.end() + 8].lstrip()
    return before in ("$", "€", "£", "¥", "₹") or after.startswith(("€", "USD", "EUR", "GBP", "dollar", "euro"))


def _readings(spelling: str) -> list[Decimal]:
    """What a spelling is worth with a decimal point, and with a decimal comma."""
    if len(spelling) > _LONGEST:
        return []
    readings = []
    for point in ".,":
        whole, _, fraction = spelling.partition(point)
        first, *groups = re.split(r"\D", whole)
        is_grouped = not groups or (len(first) <= 3 and len(groups[-1]) == 3)
        if first and is_grouped and (not fraction or fraction.isdigit()):
            readings.append(Decimal(f"{first}{''.join(groups)}.{fraction}"))
    return list(dict.fromkeys(readings))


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
    readings = _readings(token[0]) if _is_money(token) and _QUANTITY.fullmatch(token[0]) else []
    return readings[0] if readings else None


def _totals(amounts: list[Decimal]) -> Iterator[Decimal]:
    for one, other in combinations(amounts, 2):
        yield from (one + other, abs(one - other))
    for start in range(len(amounts)):
        total = Decimal(0)
        for amount in amounts[start:]:
            total += amount
            yield total
