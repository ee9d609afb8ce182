"""A caller finishes a write that it had reported as accepted."""

import pytest

from loops.actions import settling

ACCEPTED = {"accepted": {"reference": "L1"}}
ARRIVED = {"ok": True, "data": {"signed_by": "Ann"}}
LOST = {"ok": False, "error": {"code": "LOST", "message": "It fell off the van."}}


@pytest.fixture
def call(desk):
    desk.claim(call := desk.approved_shipment())
    assert desk.report(call, **ACCEPTED).json()["settlement"] is None
    return call


@pytest.mark.parametrize(("end", "other", "state"), [(ARRIVED, LOST, "succeeded"), (LOST, ARRIVED, "failed")])
def test_the_end_is_told_beside_the_first_result_and_is_final(desk, call, end, other, state):
    told = desk.report(call, **end).json()
    assert (told["outcome"], told["result"]["pending"], told["settlement"]) == ("accepted", True, end)
    assert (desk.operation(call).state, desk.operation(call).failed_late) == (state, state == "failed")
    assert [desk.report(call, **report).status_code for report in (end, ACCEPTED, other)] == [200, 200, 409]
    assert desk.get(call) == told


def test_an_end_that_disagrees_with_a_person_is_a_contradiction(engine, desk, call):
    settling.settle(engine.actor("approver"), desk.operation(call).pk, False, "The depot has no trace of it.")
    assert desk.report(call, **ARRIVED).status_code == 200
    assert (desk.operation(call).state, desk.operation(call).contradicted) == ("failed", True)


def test_numbers_are_kept_as_they_were_written(desk):
    desk.claim(call := desk.approved_shipment())
    desk.post(f"calls/{call}/report", '{"accepted": {"reference": "L1", "data": [0.10], "within": 1.5}}')
    assert desk.post(f"calls/{call}/report", '{"ok": true, "data": 1e99999999999999999999}').status_code == 422
    told = desk.post(f"calls/{call}/report", '{"ok": true, "data": {"eth": 1.000000000000000001}}').text
    assert ('"data": [0.10]' in told, '"eth": 1.000000000000000001' in told) == (True, True)
