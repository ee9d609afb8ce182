"""What the adapters share, with no framework. tests/frameworks/test_adapters.py has them in the real ones."""

import asyncio
from dataclasses import dataclass

import pytest

from countersign_client import AsyncClient
from countersign_client.adapters import Folder, Outcome, Unavailable, adapter
from countersign_client.adapters.gated_calls import Gate, calls_of, refuse_doubles
from countersign_client.adapters.stored import Step, StoredAdapter
from loops.models import Task
from tests.gate.support import Desk, Shop
from tests.support.bank import raises
from tests.support.product import free_port

ASKED = [{"role": "user", "content": "Please refund A1."}]


def test_a_write_that_the_customer_overtook_in_an_outage_is_not_proposed_afterwards(engine, live_server):
    Shop().serve()
    token = Desk(engine).token
    calls = calls_of(ASKED, [("refund", {"order_id": "A1", "amount": 10}, "call_0")])
    away = Gate(AsyncClient(f"http://127.0.0.1:{free_port()}", token, "desk"), patience=0)
    with pytest.raises(Unavailable):
        asyncio.run(away.results("ticket-7", calls, ASKED, []))

    back = Gate(AsyncClient(live_server.url, token, "desk"), patience=0)
    [told] = asyncio.run(back.results("ticket-7", calls, ASKED, [{"role": "user", "content": "Do not refund."}]))
    assert (told["error"]["code"], Task.objects.count()) == ("NOT_RUN", 0)


@pytest.mark.parametrize(
    ("hours_without_countersign", "hours_without_model", "expected"),
    [(0, 12, ["Refunded."]), (5, 1, ["Refunded."]), (0, 48, [])],
)
def test_a_resume_outlasts_outages_but_gives_up_on_the_model_after_a_day(
    monkeypatch, hours_without_countersign, hours_without_model, expected
):
    pauses, sent = [], []

    async def sleep(seconds):
        pauses.append(seconds)

    class Troubled(adapter.Adapter):
        async def _run(self, *_, keeps_answer):
            hours = sum(pauses) / 3600
            if hours < hours_without_countersign:
                raise Unavailable
            if hours < hours_without_countersign + hours_without_model:
                raise RuntimeError("The model is away.")
            return Outcome("Refunded.")

        async def _conversation_with(self, *_):
            return None

        async def _unsent(self, session):
            return []

        async def _keep_unsent(self, session, answers):
            pass

    monkeypatch.setattr(adapter.asyncio, "sleep", sleep)
    asyncio.run(Troubled(None, None, None)._resume("7", lambda _, answer: sent.append(answer), asyncio.Semaphore()))
    assert sent == expected


@dataclass
class Letter:
    text: str


class Answering(StoredAdapter):
    """Its agent answers with an object, and calls nothing."""

    def _as_message(self, text):
        return {"role": "user", "content": text}

    async def _step(self, session, saved, results, options):
        return Step(ASKED, [], answer=Letter("Refunded."))


@pytest.mark.parametrize(("restarts", "expected"), [(False, Letter("Refunded.")), (True, {"text": "Refunded."})])
def test_an_unsent_object_is_delivered_as_it_is_or_after_a_restart_as_its_data(tmp_path, restarts, expected):
    client, sent = AsyncClient(f"http://127.0.0.1:{free_port()}", "token", "desk"), []
    desk = Answering(client, None, store=tmp_path)
    with pytest.raises(ConnectionError):
        asyncio.run(desk.run("7", "Please refund A1.", deliver=raises(ConnectionError())))
    if restarts:
        desk = Answering(client, None, store=tmp_path)
    for _ in range(2):
        asyncio.run(desk.run("7", deliver=lambda _, answer: sent.append(answer)))
    assert sent == [expected]


def test_a_tool_cannot_be_both_gated_and_the_agents_own():
    refuse_doubles([{"name": "refund"}], ["opening_hours"])
    with pytest.raises(ValueError, match="refund is both gated"):
        refuse_doubles([{"name": "refund"}], ["opening_hours", "refund"])


def test_a_folder_keeps_any_session_inside_it_and_forgets_it(tmp_path):
    folder = Folder(tmp_path / "tickets")
    folder.set("../7", "Grüße")
    assert (folder.get("../7"), folder.get("7"), len(list(tmp_path.iterdir()))) == ("Grüße", None, 1)
    folder.delete("../7")
    assert list((tmp_path / "tickets").iterdir()) == []


def test_those_who_share_a_folder_take_turns_in_one_conversation_only(tmp_path):
    async def enter(session):
        async with Folder(tmp_path).lock(session):
            return session

    async def compete():
        async with Folder(tmp_path).lock("7"):
            rival = asyncio.create_task(enter("7"))
            assert await asyncio.create_task(enter("8")) == "8"  # By now the rival has tried.
            assert not rival.done()
        assert await rival == "7"

    asyncio.run(compete())
