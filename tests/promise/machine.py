"""The state machine: Hypothesis makes up stories from the moves of a `Day`, and shrinks one that breaks the promise."""

from hypothesis import note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.promise import shop
from tests.promise.day import Day, Move
from tests.promise.model import DAY, HOUR, LARGE, MEDIUM, MINUTE, SMALL, TOO_MUCH, require
from tests.promise.ways import WAYS
from tests.promise.world import STAFF

one_of = st.sampled_from
people, picks, commits = one_of(list(STAFF)), st.integers(0, 2), st.integers(0, 9)
crowds = st.lists(people, min_size=1, max_size=3, unique=True) | st.just(["bo", "sue"])
tickets = one_of([0, 0, 0, 1, 2])
amounts = one_of([SMALL, SMALL, SMALL, SMALL, MEDIUM, MEDIUM, LARGE, TOO_MUCH])
orders = one_of(["A-1", "B-2", " a-1", "C-3", "D-4"])
calls = st.one_of(
    st.builds(shop.refund, orders, amounts),
    st.builds(shop.credit, orders, amounts),
    st.builds(shop.payout, one_of(["Ada", "Ben"]), amounts),
    st.builds(shop.email, one_of(["We have refunded you.", "We are on it.", "Sorry."])),
)
replies = st.lists(calls, min_size=1, max_size=2)


def does(name, *arguments, **options):
    """A strategy for one move."""
    return st.builds(Move, st.just(name), st.tuples(*arguments), st.fixed_dictionaries(options))


def does_with_each(name, lists, **options):
    """The same, for a move that takes any number of calls or people."""
    return st.builds(Move, st.just(name), lists.map(tuple), st.fixed_dictionaries(options))


proposals = does_with_each("propose", replies, ticket=tickets)
requests_to_people = does("propose", st.builds(shop.refund, orders, one_of([MEDIUM, LARGE])), ticket=tickets)
approvals = does_with_each("approve", crowds, which=picks)
objections = st.one_of(
    does("reject", people, which=picks),
    does("send_back", people, which=picks),
    does("edit", people, one_of([SMALL, MEDIUM, LARGE]), which=picks),
    does("withdraw", which=picks),
    does("cancel", ticket=tickets),
)
messages = st.one_of(
    does("customer_writes", ticket=tickets),
    does("customer_writes", ticket=tickets, late=st.booleans()),
    does("customer_writes_past_a_limit", ticket=tickets),
    does_with_each("propose_as_the_customer_writes", replies, ticket=tickets),
    does("customer_interrupts", ticket=tickets),
    does("staff_writes", people | st.just(shop.STRANGER), ticket=tickets),
)
waits = does("time_passes", one_of([MINUTE, 11 * MINUTE, HOUR + MINUTE, DAY + HOUR, 31 * DAY]))
outcomes = st.one_of(
    does("settle", people, which=picks),
    does("a_transfer_ends", one_of(["arrived", "bounced"]), which=picks),
    does("a_stalled_write_ends"),
)
mishaps = st.one_of(
    does("the_next_worker_dies", commits, before=st.booleans()),
    does("customer_writes_amid_the_next_work", commits, ticket=tickets),
    does("the_next_worker_is_late"),
)
changes = st.one_of(does("leave_groups", people), does("the_fee_changes"))
callers = st.one_of(does("caller_goes_away"), does("caller_catches_up"), does("caller_withdraws", which=picks))
work = proposals | approvals  # The two moves after which a write may be sent.


class SupportDay(RuleBasedStateMachine):
    """Any one move seldom matters by itself, so most rules make a few in a row: the trouble, and then some work."""

    def __init__(self, stage, way):
        super().__init__()
        self.stage, self.day, self.is_broken = stage, stage.new_day(way), False

    def play(self, *moves):
        self.is_broken = True
        for move in moves:
            note(f"    {move}")
            move.play(self.day)
        self.is_broken = False

    @initialize(first=proposals, other_way=one_of(list(WAYS)))
    def the_day_begins(self, first, other_way):
        self.other_way = other_way
        self.play(first)

    @rule(move=proposals | does("answer", ticket=tickets) | proposals)
    def the_model_replies(self, move):
        self.play(move)

    @rule(move=approvals | does_with_each("approve_from_an_old_screen", crowds, which=picks), then=work)
    def people_approve(self, move, then):
        self.play(move, then)

    @rule(move=objections, then=proposals, at_last=approvals)
    def somebody_objects(self, move, then, at_last):
        self.play(move, then, at_last)

    @rule(asked=requests_to_people, move=objections, then=proposals, at_last=approvals)
    def a_request_is_turned_down(self, asked, move, then, at_last):
        self.play(asked, move, then, at_last)

    @rule(move=messages, then=work)
    def somebody_writes(self, move, then):
        self.play(move, then)

    @rule(
        delay=does("pause") | does("the_next_worker_is_late"),
        first=work,
        news=st.one_of(messages, objections, changes, proposals, waits),
    )
    def news_comes_before_an_approved_write_is_sent(self, delay, first, news):
        self.play(delay, first, news, Move("resume"))

    @rule(mood=does("the_bank_next", one_of(shop.Bank.MOODS)), first=work, wait=waits, then=outcomes | proposals)
    def the_bank_misbehaves(self, mood, first, wait, then):
        self.play(mood, first, wait, then)

    @rule(move=outcomes, then=work)
    def an_outcome_is_learnt(self, move, then):
        self.play(move, then)

    @rule(mishap=mishaps, first=work, wait=waits)
    def a_worker_is_unlucky(self, mishap, first, wait):
        self.play(mishap, first, wait)

    @rule(move=callers, then=work)
    def the_caller_is_unreliable(self, move, then):
        self.play(move, then)

    @rule(move=waits | changes, then=work)
    def the_world_moves_on(self, move, then):
        self.play(move, then)

    @rule(move=does("erase", ticket=tickets), then=proposals)
    def an_admin_erases(self, move, then):
        self.play(move, then)

    @rule(lost=st.lists(work, min_size=1, max_size=2))
    def the_database_goes_back_in_time(self, lost):
        self.play(Move("back_up"), *lost, Move("put_the_backup_back"))

    def teardown(self):
        if self.day.story and not self.is_broken:
            self.day.end()
            self.stage.met.update(self.day.met, stories=1, moves=len(self.day.story))
            check_same_payments(self.day, self.stage.new_day(self.other_way))
            self.stage.met["moves compared"] += len(self.stage.day.comparable)


def check_same_payments(first: Day, second: Day):
    """Check 4. Tell the first day's story by another way in, for as long as both ways carry the same facts."""
    for move, paid in zip(first.story, first.comparable, strict=False):
        move.play(second)
        if second.have_ways_parted:
            return
        ways = f"{first.way.__name__} paid {paid}, and {second.way.__name__} paid {second.payments()}"
        require(second.payments() == paid, f"after {move}, {ways}")
