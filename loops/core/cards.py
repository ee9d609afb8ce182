"""Recognise a payment card's number in any text, by its issuer's prefix, its length and its check digit."""

import re
from collections.abc import Iterator

_ISSUED = re.compile(
    r"""
      4(\d{12}|\d{15}|\d{18})                                   # Visa
    | (5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard
    | 3[47]\d{13}                                               # American Express
    | (6011|64[4-9]\d|65\d\d|62\d\d)\d{12,15}                   # Discover and UnionPay
    | (352[89]|35[3-8]\d)\d{12,15}                              # JCB
    | (30[0-5]|3[689]\d)(\d{11}|\d{13})                         # Diners Club
    | (220[0-4]|5018|5020|5038|5893|6304|6759|676[1-3])\d{12,15}  # Mir and Maestro
    """,
    re.VERBOSE,
)
# How cards are printed, as the number of digits in each group.
_LAYOUTS = ((4, 4, 4, 4, 3), (4, 4, 4, 4), (4, 6, 5), (4, 6, 4), (4, 4, 4, 3), (4, 4, 4, 2))
_SHORTEST, _LONGEST = 13, 19
# Editors and models put other spaces and dashes between the groups than a keyboard has.
_RUN = re.compile(r"[0-9](?:[ \xa0\u2009\u202f\u2010-\u2013-]{0,3}+[0-9]){12,}+")
# Dots count only if they stand between all the groups, or two fractions side by side could be taken for a card.
_DOTTED_RUN = re.compile(r"(?<![0-9])[0-9]{4}(?:\.[0-9]{2,6}(?![0-9])){2,4}")
_GROUP = re.compile("[0-9]+")
# Digits that go on from these are the rest of something else: a hash or an id, a fraction, or an IBAN.
_JOINED_BEFORE = re.compile(r"(?<=[A-Za-z])(?<!\\[nrt])|(?<=[0-9]\.)")
_JOINED_AFTER = re.compile(r"[A-Za-z]|\.[0-9]")
_IN_AN_IBAN = re.compile(r"(?<=\b[A-Z]{2})[0-9]{2} |(?<=\b[A-Z]{2}[0-9]{2} [A-Z]{4} )")
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def may_hold_one(text: str) -> bool:
    """Whether the text has enough digits in a row. This is many times quicker than any regular expression."""
    if len(text) < _SHORTEST:
        return False
    return b"0" * _SHORTEST in text.encode("ascii", "ignore").translate(_DIGITS_TO_ZEROS, b" -.")


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each card number, whether it is written in one piece or in groups."""
    if not may_hold_one(text):
        return
    for run in _RUN.finditer(text):
        if _IN_AN_IBAN.match(text, run.start()):
            continue
        groups = list(_GROUP.finditer(text, *run.span()))
        for first in range(len(groups)):
            for card in _ways_to_read(groups[first : first + len(_LAYOUTS[0])]):
                start, end = card[0].start(), card[-1].end()
                is_joined = _JOINED_BEFORE.match(text, start) or _JOINED_AFTER.match(text, end)
                if not is_joined and is_card_number("".join(group[0] for group in card)):
                    yield start, end
                    break
    for run in _DOTTED_RUN.finditer(text):
        if _JOINED_BEFORE.match(text, run.start()):
            continue
        for card in _ways_to_read(list(_GROUP.finditer(text, *run.span()))):
            if is_card_number("".join(group[0] for group in card)):
                yield card[0].start(), card[-1].end()
                break


def is_card_number(digits: str) -> bool:
    if not (_ISSUED.fullmatch(digits) and _passes_luhn(digits)):
        return False
    # Cards of 13 digits are rare, and the barcodes of German and Japanese goods begin just as they do.
    return not (len(digits) == _SHORTEST and _is_barcode(digits))


def _ways_to_read(groups: list[re.Match[str]]) -> Iterator[list[re.Match[str]]]:
    """The leading groups that have the shape of a card. An expiry date or a security code may follow them."""
    lengths = tuple(len(group[0]) for group in groups)
    if _SHORTEST <= lengths[0] <= _LONGEST:
        yield groups[:1]
    for layout in _LAYOUTS:
        if lengths[: len(layout)] == layout:
            yield groups[: len(layout)]


def _passes_luhn(digits: str) -> bool:
    from_the_end = [int(digit) for digit in reversed(digits)]
    doubled = [sum(divmod(2 * digit, 10)) for digit in from_the_end[1::2]]
    return (sum(from_the_end[::2]) + sum(doubled)) % 10 == 0


def _is_barcode(digits: str) -> bool:
    return (sum(map(int, digits[::2])) + 3 * sum(map(int, digits[1::2]))) % 10 == 0
