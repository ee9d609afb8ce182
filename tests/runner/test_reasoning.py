"""Reasoning goes back to a model only where it is still valid, through deploys, rollbacks and forks."""

import hashlib
import importlib
import io
import json
import random
import secrets

import pytest
from django.apps import apps
from PIL import Image

from loops import Budget
from loops.actions import forks, tasks
from loops.actions.pictures import Upload
from loops.models import Round
from tests.support.bank import order_call, refund_call
from tests.support.provider import answer, http_error, propose

KEY = {"api_key_env": "DEEPSEEK_API_KEY"}
CLAUDE = KEY | {"profile": "anthropic", "thinking": True}


def signature(request, messages):
    return hashlib.sha256(json.dumps([request["system"], request["tools"], messages]).encode()).hexdigest()


def claude(request):
    """Signs its thinking over the request, and refuses a block whose prefix has changed. It refunds once."""
    history = request["messages"]
    for position, message in enumerate(history):
        for block in message["content"]:
            if block["type"] == "thinking" and block["signature"] != signature(request, history[:position]):
                return http_error(400, "The block is bound to a different conversation.")
    thought = {"type": "thinking", "thinking": "Hm.", "signature": signature(request, history)}
    if len(history) > 1:
        return {"stop_reason": "end_turn", "content": [thought, {"type": "text", "text": "Done."}]}
    refund = refund_call()["function"]
    use = {"type": "tool_use", "id": secrets.token_hex(4), "name": refund["name"]}
    return {"stop_reason": "tool_use", "content": [thought, use | {"input": json.loads(refund["arguments"])}]}


def thoughts_sent(provider):
    return json.dumps(provider.requests[-1]).count('"signature"')


def follow_up(engine, task):
    tasks.follow_up(engine.actor("operator"), task.pk, "And now?")
    return engine.work(task)


@pytest.fixture
def waiting(engine, provider, bank):
    provider.fallback = claude
    engine.serve(*bank.tools, model=CLAUDE)
    return engine.run()


@pytest.mark.parametrize(
    "change, kept",
    [
        ({}, 1),
        ({"budget": Budget(requests=30), "model": CLAUDE | {"max_tokens": 999, "reasoning_effort": "low"}}, 1),
        ({"instructions": "Be brief."}, 0),
        ({"model": CLAUDE | {"strict": True}}, 0),
    ],
    ids=["nothing", "settings", "instructions", "schemas"],
)
def test_a_deploy_while_a_refund_waits(engine, provider, bank, waiting, change, kept):
    engine.serve(*bank.tools, **{"model": CLAUDE} | change)
    engine.approve(waiting.operations.get())
    assert (engine.work(waiting).status, thoughts_sent(provider)) == ("completed", kept)
    assert (follow_up(engine, waiting).status, thoughts_sent(provider)) == ("completed", kept + 1)


def test_any_order_of_deploys_and_rollbacks_keeps_just_the_thinking_that_holds(engine, provider, bank, waiting):
    engine.approve(waiting.operations.get())
    chance, used = random.Random(3), ["", ""]
    for _ in range(10):
        instructions = chance.choice(["", "Be brief.", "Be kind."])
        engine.serve(*bank.tools, model=CLAUDE, instructions=instructions)
        assert (follow_up(engine, waiting).status, thoughts_sent(provider)) == ("completed", used.count(instructions))
        used.append(instructions)


@pytest.mark.parametrize("message, kept", [(None, 1), ("Something else.", 0)])
def test_a_fork_keeps_thinking_unless_it_changes_what_came_before(engine, provider, waiting, message, kept):
    engine.approve(waiting.operations.get())
    fork = forks.fork(engine.actor("developer"), waiting.pk, 2, "shop", forks.Changes(message=message))
    assert (engine.work(fork).status, thoughts_sent(provider)) == ("completed", kept)


def test_the_page_shows_the_request_with_the_thinking_that_was_sent(engine, provider, bank):
    provider.fallback = claude
    engine.serve(*bank.tools, model=CLAUDE | {"vision": True})
    photo = io.BytesIO()
    Image.new("RGB", (3000, 30)).save(photo, "PNG")
    task = engine.run(attachments=[Upload("a.png", photo.getvalue())])
    engine.approve(task.operations.get())
    thought = provider.requests[-1]["messages"][1]["content"][0]
    page = engine.client("developer").get(f"/tasks/{task.pk}/rounds/2/").text
    assert (thought["signature"] in page, "bytes, left out here" in page) == (True, True)


def thinking(reply):
    reply["choices"][0]["message"]["reasoning_content"] = "A private thought."
    return reply


def test_one_providers_reasoning_is_not_sent_to_another(engine, provider, bank):
    engine.serve(*bank.tools, model={"thinking": True})
    task = engine.run(thinking(propose(order_call())), answer("Done."))

    def sent_by(**options):
        engine.serve(*bank.tools, name="other", **options)
        engine.work(forks.fork(engine.actor("developer"), task.pk, 2, "other", forks.Changes()))
        return provider.requests[-1]["messages"][2]

    assert "private" not in json.dumps(sent_by(model={"profile": "generic"}))
    assert "private" in sent_by(model={"thinking": True}, instructions="Be brief.")["reasoning_content"]
    [call] = sent_by(model=KEY | {"profile": "gemini"})["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


def test_rounds_from_before_the_upgrade_keep_their_reasoning(engine, provider, bank):
    engine.serve(*bank.tools, model={"thinking": True})
    task = engine.run(thinking(propose(refund_call())))
    Round.objects.update(reasoning_scope="")
    migration = importlib.import_module("loops.migrations.0016_reasoning_scope_and_unseen_pictures")
    migration.give_rounds_their_scope(apps, None)
    engine.approve(task.operations.get())
    assert provider.requests[-1]["messages"][2]["reasoning_content"] == "A private thought."
