"""The pure rules: declarations, quorum and allowance arithmetic."""

import decimal
from decimal import Decimal
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops import Allowance, Approvers
from loops.policy import allowances
from loops.policy.declarations import Ruling
from loops.policy.quorum import Quorum, dump_needs, escalation_name, load_needs, same_needs

groups = st.lists(st.sampled_from("abc"), max_size=2, unique=True)
needs = st.lists(st.builds(lambda g, n: Approvers(*g, count=n), groups, st.integers(1, 2)), min_size=1, max_size=3)


def most_seats_filled(needs, people):
    """By trying every seating."""
    seats = [need for need in needs for _ in range(need.count)]
    padded = [*seats, *[None] * (len(people) - len(seats))]

    def fits(held, seat):
        return seat is not None and (not seat.groups or not set(held).isdisjoint(seat.groups))

    return max(sum(map(fits, people, order)) for order in permutations(padded, len(people)))


@given(needs, st.lists(groups, max_size=3), groups)
def test_places_are_filled_as_well_as_they_can_be_in_any_order(needs, people, newcomer):
    quorum = Quorum(tuple(needs), (), {f"p{i}": held for i, held in enumerate(people)})
    filled = most_seats_filled(needs, people)
    assert quorum.missing == sum(need.count for need in needs) - filled
    assert quorum.has_seat_for(newcomer) == (most_seats_filled(needs, [*people, newcomer]) > filled)


def test_who_is_still_needed_is_said_in_words():
    quorum = Quorum((Approvers("supervisors"), Approvers("finance")))
    assert quorum.still_needed == "1 from supervisors and 1 from finance"
    assert quorum.filled_by({"sue": ["supervisors"]}).still_needed == "1 from finance"
    assert quorum.filled_by({"bo": ["finance", "supervisors"]}).still_needed == "1 from supervisors or finance"
    need = Approvers("supervisors", escalate_to="managers", escalate_after=1)
    assert Quorum((need,), [escalation_name(need)]).still_needed == "1 from supervisors or managers"


def test_needs_are_stored_whole_and_compared_without_their_order():
    first = (Approvers("a", "b", count=2, escalate_to=["c", "d"], escalate_after=5), Approvers())
    assert load_needs(dump_needs(first)) == first
    assert same_needs(first, (Approvers(), Approvers("b", "a", count=2, escalate_to=["d", "c"], escalate_after=5)))
    assert not same_needs(first, first[:1])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Approvers(["a", "b"]), "a group's name"),
        (lambda: Approvers("first line"), "a group's name"),
        (lambda: Approvers("a", count=0), "count"),
        (lambda: Approvers("a", escalate_to="b"), "both"),
        (lambda: Approvers("a", escalate_after=5), "both"),
        (lambda: Approvers("a", escalate_to="b", escalate_after=-1), "escalate_after"),
        (lambda: Approvers(escalate_to="b", escalate_after=1), "no group"),
        (lambda: Allowance("", spend=1, limit=1), "a name"),
        (lambda: Allowance("a", spend=-1, limit=1), "spend"),
        (lambda: Allowance("a", spend=float("nan"), limit=1), "spend"),
        (lambda: Allowance("a", spend="1", limit=1), "spend"),
        (lambda: Allowance("a", spend=True, limit=1), "spend"),
        (lambda: Allowance("a", spend=1, limit=float("inf")), "limit"),
        (lambda: Allowance("a", spend=1, limit=1, seconds=0), "seconds"),
        (lambda: Allowance("a", spend=1, limit=1, key=object()), "key"),
        (lambda: Allowance("a", spend=1, limit=1, otherwise=0), "otherwise"),
        (lambda: Allowance("a", spend=1, limit=1, otherwise=Allowance("b", spend=1, limit=1)), "otherwise"),
        *[(lambda it=it: Ruling.of(it), "must be") for it in (None, True, False, -1, 1.0, "finance", [], [1])],
        (lambda: Ruling.of(2**31), "at most"),
    ],
)
def test_what_makes_no_sense_is_refused_with_its_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_sums_are_exact_under_any_decimal_context():
    with decimal.localcontext(prec=2):
        assert allowances.shortfall(Allowance("a", spend=0.1, limit=0.3), Decimal("0.2")) is None
        assert "200 of 200" in allowances.shortfall(Allowance("a", spend=Decimal("1e-30"), limit=200), Decimal(200))
