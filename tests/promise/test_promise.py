"""The promise, checked by a state machine. `model.py` states it, and `day.py` has the moves.

`make faults` sets PROMISE_STORIES, the number of stories for each way in, which turns on the long runs.
"""

import ast
import inspect
import os
import sys

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.promise import model, stories
from tests.promise.controls import CONTROLS
from tests.promise.machine import SupportDay, check_same_payments
from tests.promise.model import LARGE, MEDIUM, SMALL, Broken
from tests.promise.shop import email, refund
from tests.promise.ways import WAYS

LONG = int(os.environ.get("PROMISE_STORIES", 0))
SEED = os.environ.get("PROMISE_SEED", "1")


def run(stage, way, *, stories, steps, **options):
    seeded = seed(f"{SEED} {way} {steps}")(lambda: SupportDay(stage, way))
    chosen = settings(max_examples=stories, stateful_step_count=steps, report_multiple_bugs=False, **options)
    run_state_machine_as_test(seeded, settings=chosen)


def tell(stage, story, way):
    """By one way in, and then again in our own loop."""
    story(day := stage.new_day(way))
    if way != "loop":
        check_same_payments(day, stage.new_day("loop"))


@pytest.mark.parametrize("way", WAYS)
def test_a_short_run(stage, way):
    run(stage, way, stories=2, steps=6)
    assert stage.met["propose"]


@pytest.mark.slow
def test_a_longer_run_of_our_own_loop(stage):
    run(stage, "loop", stories=12, steps=10)


@pytest.mark.slow
@pytest.mark.parametrize("guard", CONTROLS)
def test_without_each_guard_its_story_breaks_the_promise(stage, guard):
    control = CONTROLS[guard]
    tell(stage, control.story, control.way)
    with control.removal(), pytest.raises(Broken, match=control.complaint):
        tell(stage, control.story, control.way)


@pytest.mark.slow
def test_a_message_between_any_two_commits_comes_before_the_dispatch_or_after_it(stage):
    paid = set()
    for commits in range(8):
        day = stage.new_day("loop")
        day.propose(refund("A-1", MEDIUM))
        day.customer_writes_amid_the_next_work(commits)
        day.approve("sue")
        paid.add(len(day.payments()))
    assert paid == {0, 1}


# The model only forbids. These say what must get through, so that safe does not mean tiresome.


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_a_refund_and_its_emails_ask_one_person_once(stage, way):
    day = stage.new_day(way)
    day.propose(refund("A-1", MEDIUM), email("We have refunded you."))
    day.approve("sue")
    day.customer_writes()
    day.propose(email("You are welcome."), refund("B-2", SMALL))
    assert [fate for _, fate in day.payments()] == ["paid"] * 4


def test_asking_a_question_bars_nobody_and_a_manager_stands_in_after_an_hour(stage):
    day = stage.new_day("loop")
    day.propose(refund("A-1", LARGE))
    day.send_back("sue")
    day.propose(refund("A-1", LARGE), refund("B-2", MEDIUM))
    day.approve("sue", "fin")
    day.approve("max")
    assert len(day.payments()) == 1
    day.time_passes(model.ESCALATES_AFTER)
    day.approve("max")
    assert len(day.payments()) == 2


def test_the_model_imports_only_the_standard_library():
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(model))) if "Import" in type(node).__name__]
    names = {getattr(node, "module", None) or alias.name for node in imports for alias in node.names}
    assert names <= sys.stdlib_module_names


if LONG:

    def test_a_long_run(stage):
        for way in WAYS:
            run(stage, way, stories=LONG, steps=12)
        print(f"\nWith the seed {SEED}, the stories met:", dict(sorted(stage.met.items())))
        by_policy = [f"{tool} by policy" for tool in ("refund", "credit", "payout", "email")]
        by_people = [f"{amount} by people" for amount in (SMALL, MEDIUM, LARGE)]
        ends = [*model.FALLEN, "succeeded", "bounced", "lost", "an erasure", "put_the_backup_back", "withdraw", "edit"]
        assert [each for each in [*by_policy, *by_people, *ends, "moves compared"] if not stage.met[each]] == []

    @pytest.mark.parametrize("way", WAYS)
    def test_every_stored_story_by_every_way_in(stage, way):
        for name, story in inspect.getmembers(stories, inspect.isfunction):
            if story.__module__ == stories.__name__:
                print(name)
                story(day := stage.new_day(way))
                day.end()

    @pytest.mark.parametrize("guard", CONTROLS)
    def test_the_machine_finds_by_itself_that_a_guard_is_gone(stage, guard):
        with CONTROLS[guard].removal(), pytest.raises(Broken):
            run(stage, CONTROLS[guard].way, stories=10 * LONG, steps=12, phases=[Phase.generate])
        print(f"\n{guard}: found in story {stage.met['stories'] + 1}")
