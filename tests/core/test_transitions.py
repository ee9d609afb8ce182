import pytest

from loops.core.transitions import MOVES, IllegalMove, Move, after
from loops.core.vocabulary import State


def reachable_from(state):
    found, frontier = set(), set(MOVES[state].values())
    while frontier:
        found |= frontier
        frontier = {target for source in frontier for target in MOVES[source].values()} - found
    return found


def test_nothing_that_was_dispatched_can_be_dispatched_again():
    assert reachable_from(State.DISPATCHED) == {State.SUCCEEDED, State.FAILED, State.UNKNOWN, State.ACCEPTED}


def test_only_what_is_approved_can_be_dispatched():
    assert [state for state in State if State.DISPATCHED in MOVES[state].values()] == [State.APPROVED]


def test_an_illegal_move_raises():
    with pytest.raises(IllegalMove, match="cannot cancel an operation that is dispatched"):
        after("dispatched", Move.CANCEL)
