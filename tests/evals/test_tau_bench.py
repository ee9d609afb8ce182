import random

import pytest

from loops.actions import evals
from loops.evals.cases import turns_of
from loops.evals.results import results_of
from loops.runner import agent_registry
from tests.evals import tau_bench
from tests.support import shared
from tests.support.transcripts import import_bytes

DATA = shared.DATA / "transcripts"
pytestmark = [pytest.mark.slow, shared.needs_shared]


@pytest.mark.parametrize(("domain", "file"), [("airline", tau_bench.AIRLINE), ("retail", tau_bench.RETAIL)])
def test_played_back_all_pass_and_with_a_write_altered_exactly_those_fail(lab, provider, domain, file):
    agent_registry.agents().update({agent.name: agent for agent in tau_bench.agents(DATA, provider.url)})
    provider.fallback = model = tau_bench.Playback(tau_bench.conversations(DATA)[domain])
    ids = [stored.task_id for stored in import_bytes((DATA / file).read_bytes())]

    def failures():
        results = results_of(lab.run(evals.cases_in(lab.developer, ids), agent=domain))
        assert len(results) == sum(map(bool, model.turns.values()))
        print(domain, len(results), "cases,", len(model.writing()), "with writes,", len(model.altered), "altered")
        return {
            tuple(turn.message.text for turn in turns_of(result.case.task)[: result.case.turn]): (
                result.verdict,
                [difference.kind for difference in result.differences],
            )
            for result in results
            if result.verdict != "passed"
        }

    assert (failures(), model.differing_results) == ({}, [])
    model.altered = set(random.Random(0).sample(model.writing(), sum(map(bool, model.turns.values())) // 10))
    assert failures() == dict.fromkeys(model.altered, ("failed", ["different"]))
