"""Find what is new in a conversation that an outside agent reports.

An agent reports its whole history again and again, and seldom twice in the same shape. It may cut off the start, put a
summary or the time of day there, leave out what the model said on the way, or lag behind what another source has told
us already. So the two histories are lined up by the customer's turns, and whatever follows the last turn that both hold
is new.

A turn is known by its message id if it has one, and otherwise by its words. Customers repeat themselves, so what the
model had just said counts as evidence too: "Yes" to another question is another turn. Where the evidence is even, a
turn is new, because a needless second look costs less than a missed "Do not refund".
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from loops.core.digests import digest

MOST_TURNS = 400  # Only so many of the latest turns are compared or kept, which bounds the work for any report.
_SAME_ID = 3  # An id weighs more than equal words after an equal question, which score 2.
_DIGITS = re.compile(r"\d")


@dataclass(frozen=True)
class Turn:
    is_customer: bool  # Otherwise the model said it.
    text: str
    id: str = ""
    brought_by: str = ""  # Of a known turn: the `fingerprint` of the report that it came in.


class Aside(StrEnum):
    """Why a recorded "user" message is nothing that the customer has just said."""

    SIDE_REQUEST = "side"  # It is the prompt of a request on the side, such as for a title.
    RESENT = "resent"  # It came with a rewritten history: a summary, or an earlier turn once more.


class Comparison(NamedTuple):
    new: list[int]  # The positions in the report of the turns to add to what is known.
    last_shared: int | None  # The position in the known history of the last customer's turn that the report holds.


class _CustomerTurn(NamedTuple):
    """A customer's turn, ready to be compared."""

    position: int
    words: str
    id: str
    after: frozenset[str]  # The model's words since the customer's turn before.


class _Run(NamedTuple):
    """Turns that follow each other in both histories. The indexes are those of the last pair."""

    score: int
    in_known: int
    in_report: int
    length: int


def compare(known: Sequence[Turn], report: Sequence[Turn], *, may_be_old: bool) -> Comparison:
    """Line a report up with the known history, and say which of its turns are new.

    `may_be_old` says that the report may date from any earlier time, as a recording or a replayed call does.
    """
    ours, theirs = _customers_turns(known), _customers_turns(report)
    same_report = fingerprint(report)
    brought = [turn.position for turn in ours if known[turn.position].brought_by == same_report]
    # A report that came before adds nothing. A fresh report of one turn may be the customer saying it again, though.
    if brought and (may_be_old or len(theirs) > 1):
        return Comparison([], brought[-1])
    run = _last_shared_run(ours, theirs)
    if run is None:
        return Comparison(_new_without_overlap(report, theirs, is_first=not ours), None)
    last_known, last_reported = ours[run.in_known].position, theirs[run.in_report].position
    if not may_be_old and _is_said_again(run, ours, theirs):
        return Comparison(_new_without_overlap(report, theirs, is_first=False), last_known)
    lags = run.in_known < len(ours) - 1 and run.in_report == len(theirs) - 1
    if lags:
        return Comparison([], last_known)
    return Comparison(_new_after(known[last_known + 1 :], report, last_reported + 1), last_known)


def fingerprint(report: Sequence[Turn]) -> str:
    """Give the digest by which a report is recognised if it comes again."""
    return digest([[turn.is_customer, turn.text, turn.id] for turn in report[-MOST_TURNS:]])


def _customers_turns(history: Sequence[Turn]) -> list[_CustomerTurn]:
    asked = []
    since: set[str] = set()
    for position in range(max(len(history) - MOST_TURNS, 0), len(history)):
        turn = history[position]
        if turn.is_customer:
            asked.append(_CustomerTurn(position, _words(turn), turn.id, frozenset(since)))
            since = set()
        else:
            since.add(_words(turn))
    return asked


def _words(turn: Turn) -> str:
    """Formats differ in how they join the parts of a message, so spacing does not count."""
    return "".join(turn.text.split())


def _last_shared_run(ours: list[_CustomerTurn], theirs: list[_CustomerTurn]) -> _Run | None:
    """Find the last run of turns that both histories hold.

    It takes the best run, and then the best of what follows that in both, since either may hold turns of its own.
    """
    every = [run for run in _runs(ours, theirs) if run.score > 0]
    runs = every
    last = None
    while runs:
        # Of equal runs, take the one that is latest in what we know and leaves most of the report new.
        last = max(runs, key=lambda run: (run.score, run.in_known, -run.in_report))
        runs = [run for run in runs if run.in_known > last.in_known and run.in_report > last.in_report]
    if last is None:
        return None
    return _run_before_insertion(last, every, ours, theirs) or last


def _run_before_insertion(
    last: _Run, runs: list[_Run], ours: list[_CustomerTurn], theirs: list[_CustomerTurn]
) -> _Run | None:
    """Find the run that ends where new turns were put in before the `last` run, if any were.

    Some agents end every request with the same reminder. What the customer says then comes in before the reminder,
    between two turns that were neighbours, and all is new from there on.
    """
    before_ours, before_theirs = last.in_known - last.length, last.in_report - last.length
    if last.in_known != len(ours) - 1:
        return None
    earlier = [run for run in runs if run.in_known == before_ours and run.in_report < before_theirs]
    known_words = {turn.words for turn in ours}
    for run in sorted(earlier, key=lambda run: -run.in_report):
        if any(turn.words not in known_words for turn in theirs[run.in_report + 1 : before_theirs + 1]):
            return run
    return None


def _runs(ours: list[_CustomerTurn], theirs: list[_CustomerTurn]) -> list[_Run]:
    """Find every stretch of turns that follow each other in both histories, and score it."""
    candidates = defaultdict(list)
    for index, turn in enumerate(ours):
        candidates["words", turn.words].append(index)
        if turn.id:
            candidates["id", turn.id].append(index)
    # Some frameworks make up new ids for every report, so ids decide only if one of them is known.
    ids_are_stable = any(("id", turn.id) in candidates for turn in theirs)
    runs: dict[tuple[int, int], _Run] = {}
    for in_report, turn in enumerate(theirs):
        for in_known in {*candidates.get(("words", turn.words), ()), *candidates.get(("id", turn.id), ())}:
            score = _likeness(
                ours[in_known], turn, ids_are_stable=ids_are_stable, is_latest=in_report == len(theirs) - 1
            )
            if score is not None:
                so_far = runs.pop((in_known - 1, in_report - 1), _Run(0, 0, 0, 0))
                runs[in_known, in_report] = _Run(so_far.score + score, in_known, in_report, so_far.length + 1)
    return list(runs.values())


def _likeness(ours: _CustomerTurn, theirs: _CustomerTurn, *, ids_are_stable: bool, is_latest: bool) -> int | None:
    """Score the evidence that two turns are one. None means that they cannot be."""
    if ours.id and ours.id == theirs.id:
        was_edited = is_latest and ours.words != theirs.words  # An approver must read what the customer now says.
        return None if was_edited else _SAME_ID
    ids_differ = bool(ours.id and theirs.id)
    if ids_differ and ids_are_stable:
        return None
    score = 0 if ids_differ else 1
    if ours.after and theirs.after:
        score += -1 if ours.after.isdisjoint(theirs.after) else 1
    return score


def _is_said_again(run: _Run, ours: list[_CustomerTurn], theirs: list[_CustomerTurn]) -> bool:
    """A fresh report of one turn, which matches only some words from the middle, is the customer repeating them."""
    return len(theirs) == 1 and run.score == 1 and 0 < run.in_known < len(ours) - 1


def _new_without_overlap(report: Sequence[Turn], theirs: list[_CustomerTurn], *, is_first: bool) -> list[int]:
    """Choose what is new in a report that shares no turn with what is known.

    A first report is kept whole. Of a later one, only the customer's last turn is new, with the question before it.
    """
    if not theirs:
        return []
    if is_first or len(theirs) == 1:
        return list(range(max(len(report) - MOST_TURNS, 0), len(report)))
    return list(range(theirs[-2].position + 1, len(report)))


def _new_after(known_since: Sequence[Turn], report: Sequence[Turn], start: int) -> list[int]:
    """List the positions from `start` on, less the model's replies to the last shared turn that are known already."""
    replies = {_words(turn) for turn in known_since if not turn.is_customer}
    new = []
    for position in range(start, len(report)):
        if report[position].is_customer:
            replies = set()
        if _words(report[position]) not in replies:
            new.append(position)
    return new


class Setting(NamedTuple):
    """What a request to the model was set up to do, as digests. `tools` is empty if it offers none."""

    instructions: str
    tools: str


def setting_of(instructions: str, tools: Iterable[str]) -> Setting:
    """Instructions often hold the date or the time, so their digits are left out."""
    names = sorted(tools)
    return Setting(digest(_DIGITS.sub("", instructions))[:16], digest(names)[:16] if names else "")


def is_side_request(request: Setting, main: Setting, *, shares_a_turn: bool, reaches_a_write: bool) -> bool:
    """Whether a recorded request is one on the side, such as for a title or by a sub-agent. Its prompt is no message.

    `main` is the setting of the conversation's own requests. A request that may be one of those counts as one.
    """
    if request == main or (request.tools and request.tools == main.tools):
        return False
    if shares_a_turn:  # After a handover the tools are others, but a request for a title has none.
        return bool(main.tools) and not request.tools and request.instructions != main.instructions
    return not reaches_a_write
