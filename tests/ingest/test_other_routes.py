"""The routes that the proxy passes on without recording them, and whose ids they take."""

import json

import pytest

from console.external import proxy
from console.external.incoming import Refused, expanded, zstd
from console.external.proxy_routes import find_route
from loops.actions.errors import TooLarge
from loops.models import Task
from tests.ingest.support import as_json, outline, task_of, user
from tests.support.provider import answer


@pytest.fixture(autouse=True)
def no_patience_with_unknown_ids(monkeypatch):
    monkeypatch.setattr(proxy, "_NEW_ID_SECONDS", 0)


def status(who, route, body=None, reply=None):
    """Send "METHOD PATH", and check that it reaches the provider unchanged, or else not at all."""
    method, path = route.split()
    who.upstream.seen.clear()
    who.upstream.replies[:] = [as_json(reply or {})]
    got = who.http.request(method, f"/agents/desk/v1/{path}", json=body)
    assert [seen.path for seen in who.upstream.seen] == [f"/up/{path}"] * got.is_success
    return got.status_code


def refers_to(item_id, field="input"):
    return {field: [{"type": "item_reference", "id": item_id}]}


def test_a_response_is_reached_only_by_the_account_that_made_it(dana, outsider):
    otto = outsider("otto")
    status(dana, "POST responses", {"input": "Hi", "background": True}, {"id": "resp_1", "output": []})
    for route in (
        "GET responses/ID",
        "DELETE responses/ID",
        "POST responses/ID/cancel",
        "GET responses/ID/input_items",
    ):
        own, unknown = route.replace("ID", "resp_1"), route.replace("ID", "resp_2")
        assert [status(otto, own), status(dana, unknown), status(dana, own)] == [404, 404, 200]
    assert status(dana, "POST responses/input_tokens", refers_to("msg_1")) == 404
    status(dana, "GET responses/resp_1", reply={"id": "resp_1", "output": [{"type": "message", "id": "msg_1"}]})
    assert [status(who, "POST responses/input_tokens", refers_to("msg_1")) for who in (otto, dana)] == [404, 200]


def test_a_compaction_gives_its_account_only_the_ids_that_it_made(dana):
    repeated = {"type": "message", "id": "msg_of_elsewhere", **user("Hi")}
    reply = {"id": "resp_c", "output": [repeated, {"type": "compaction", "id": "cmp_1"}]}
    assert status(dana, "POST responses/compact", {"input": [repeated]}, reply) == 200
    assert [status(dana, "POST responses/compact", refers_to(each)) for each in ("cmp_1", repeated["id"])] == [200, 404]
    assert not Task.objects.exists()


def test_a_conversation_belongs_to_the_account_that_made_it(dana, outsider):
    otto = outsider("otto")
    assert status(dana, "POST conversations", {}, {"id": "conv_1", "object": "conversation"}) == 200
    assert status(otto, "POST responses", {"input": "Hi", "conversation": "conv_1"}) == 404
    for route in ("GET ", "POST /items", "GET /items/msg_1", "DELETE /items/msg_1", "DELETE "):
        route = route.replace(" ", " conversations/conv_1")
        assert [status(who, route) for who in (otto, dana)] == [404, 200]
    assert status(dana, "GET responses/conv_1") == 404
    assert status(dana, "POST conversations", refers_to("msg_of_elsewhere", "items")) == 404


def test_routes_that_name_nothing_of_an_accounts_are_open_to_all(dana):
    for route in ("POST embeddings", "POST moderations", "GET models/ft:gpt-4o:shop::a1", "GET models/maker/model-1.5"):
        assert status(dana, route) == 200
    assert status(dana, f"GET models/{dana.token}") == 400


@pytest.mark.parametrize(
    "path", ["responses", "conversations", "models/..", "models/a/../b", "models/a?b", "models/a\n"]
)
def test_no_listing_and_no_odd_id_is_a_route(path):
    with pytest.raises(Refused, match="passes on only these"):
        find_route("GET", path)


def test_an_upstream_with_no_path_gets_v1_only_for_anthropics_api(dana, upstream):
    for base in (upstream.url, f"{upstream.url}/", f"{upstream.url}/v2"):
        upstream.serve(upstream=base)
        dana.post("messages/count_tokens", {}, as_json({}))
    upstream.serve(upstream=upstream.url)
    dana.post("embeddings", {}, as_json({}))
    paths = [seen.path.removesuffix("/messages/count_tokens") for seen in upstream.seen]
    assert paths == ["/v1", "/v1", "/v2", "/embeddings"]


def test_a_zstd_body_is_recorded_and_its_ids_are_checked(dana, upstream):
    packed = zstd.compress(json.dumps({"model": "m", "messages": [user("Hello")]}).encode())
    got = dana.post("chat/completions", packed, answer("Hi"), Content_Encoding="zstd")
    assert (outline(task_of(got))[0], upstream.seen[0].body) == ("user: Hello", packed)
    in_two_frames = zstd.compress(b'{"input": "Hi", "previous_') + zstd.compress(b'response_id": "resp_1"}')
    assert dana.post("responses", in_two_frames, Content_Encoding="zstd").status_code == 404


def test_a_chat_that_cannot_be_expanded_is_not_passed_on_with_its_files_unchecked(dana, upstream):
    in_many_frames = zstd.compress(b" ") * 100 + zstd.compress(b'{"messages": [{"file_id": "file_of_another"}]}')
    assert dana.post("chat/completions", in_many_frames, Content_Encoding="zstd").status_code == 400
    assert dana.post("chat/completions", b"packed", Content_Encoding="br").status_code == 415
    assert upstream.seen == []


def test_zstd_that_is_vast_cut_or_damaged_is_refused():
    packed = zstd.compress(b" " * 1_000_000)
    with pytest.raises(TooLarge):
        expanded(packed, "zstd", limit=10_000)
    for body in (packed[:-2], packed + b"more", b"plain"):
        with pytest.raises(Refused, match="not whole and sound zstd"):
            expanded(body, "zstd")
