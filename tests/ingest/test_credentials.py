"""What stands beside a conversation is not stored, and what a reply made at the provider is its account's."""

import base64
import io
import json

import pytest
from PIL import Image

from loops.ingest import credentials
from loops.models import Task
from tests.ingest.support import Trace, as_request, assemble, call_part, everything_stored, settle, text_part, user
from tests.providers import loopback
from tests.support.transcripts import calls, import_bytes, result, says

KEY = "0a1b2c3d4e5f-never-stored"
SETTINGS = {
    "key": {"api_key": KEY},
    "headers": {"extra_headers": {"X-Gateway": KEY, "content-type": "application/json"}},
    "pairs": {"http": {"sent": [{"name": "Authorization", "value": f"Bearer {KEY}"}]}},
    "nested": {"litellm_params": {"azure_ad_token": KEY, "aws_secret_access_key": KEY}},
    "hosted tool": {"tools": [{"type": "mcp", "server_url": f"https://pay.example/?key={KEY}", "authorization": KEY}]},
    "address": {"base_url": f"https://dana:{KEY}@gateway.example/v1"},
    "json in text": {"config": json.dumps({"model": "m", "apiKey": KEY})},
    "python in text": {"config": str({"model": "m", "api_key": KEY, "headers": {"X-Gateway": KEY}})},
    "error": {"response": {"error": {"message": f"Incorrect API key provided: sk-proj-{KEY}"}}},
    "printed object": {"llm": f"ChatOpenAI(model='m', api_key='{KEY}')"},
    "a client's arguments": {"client_args": {"api_key": KEY}},
    "bearer": {"note": f"401 for the header Authorization: Bearer {KEY}"},
    "known shape": {"note": f"Incorrect key: sk-proj-{KEY}"},
}
HISTORY = [
    user("Log me in."),
    calls(("c1", "log_in", {"password": "open-sesame"})),
    result("c1", "token=t-77"),
    says("Done."),
]


def photo_with_a_place():
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x8825] = {1: "N", 2: (52.0, 31.0, 12.0), 3: "E", 4: (13.0, 24.0, 18.0)}
    Image.new("RGB", (8, 8)).save(file, "JPEG", exif=exif)
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_an_import_keeps_no_credential_and_all_of_the_conversation(engine, settings):
    import_bytes(json.dumps({"messages": HISTORY, **settings}).encode())
    import_bytes(json.dumps([user("Hi.") | settings, {"type": "session_meta", "payload": settings}]).encode())
    assert KEY not in everything_stored()
    call = Task.objects.first().proposals.get()
    assert (call.arguments, call.result.text) == ('{"password": "open-sesame"}', "token=t-77")


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_a_span_keeps_no_credential_and_all_of_the_conversation(dana, settings):
    trace = Trace()
    step = trace.model([text_part("user", "Log me in.")], call_part("log_in", "c1", password="open-sesame"))
    beside = {"llm.invocation_parameters": json.dumps(settings), "http.request.header.x-gateway": KEY}
    step["attributes"] += [{"key": name, "value": {"stringValue": value}} for name, value in beside.items()]
    assert dana.export(trace.spans).status_code == 200
    assert KEY not in everything_stored()
    assemble()
    import_bytes(json.dumps(as_request(trace.spans)).encode())
    assert KEY not in everything_stored()
    assert {task.proposals.get().arguments for task in Task.objects.all()} == {'{"password": "open-sesame"}'}


def test_a_request_that_cannot_be_read_keeps_no_credential(dana):
    dana.post("chat/completions", f'{{"api_key": "{KEY}", "messages": [{{"role": "user", "content": "Cut'.encode(), {})
    settle()
    assert KEY not in everything_stored() and "Cut" in everything_stored()


def test_settings_that_are_no_credentials_stay():
    schema = {"type": "object", "properties": {"headers": {"type": "object"}, "password": {"type": "string"}}}
    settings = {
        "max_tokens": 5,
        "prompt_cache_key": "a",
        "logprobs": [{"token": "Hi"}],
        "tools": [{"parameters": schema}],
    }
    assert credentials.without_credentials(settings) == settings
    made = {"ai.response.toolCalls": json.dumps([{"toolName": "log_in", "input": json.dumps({"password": "p"})}])}
    assert credentials.attributes_without_credentials(made, is_tool=False) == made
    given = {"input.value": json.dumps({"password": "p"})}
    assert credentials.attributes_without_credentials(given, is_tool=True) == given


def test_a_picture_inside_a_file_or_a_span_is_left_out_if_it_gives_its_location(dana):
    located, file = photo_with_a_place(), io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG")
    plain = base64.b64encode(file.getvalue()).decode()
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{each}"}} for each in (located, plain)]
    import_bytes(json.dumps({"messages": [user(parts)]}).encode())
    trace = Trace()
    trace.model([{"role": "user", "parts": [{"type": "blob", "content": located}]}], text_part("assistant", "A crack."))
    dana.export(trace.spans)
    assert located[:200] not in everything_stored() and plain in everything_stored()


def test_a_picture_in_the_base64_that_google_writes_is_left_out_too(engine):
    located = photo_with_a_place().replace("+", "-").replace("/", "_")
    parts = [{"text": "See."}, {"inline_data": {"mime_type": "image/jpeg", "data": located}}]
    import_bytes(json.dumps({"contents": [{"role": "user", "parts": parts}]}).encode())
    assert located[:200] not in everything_stored() and "See." in everything_stored()


def responded(*output):
    return {"id": "resp_1", "object": "response", "status": "completed", "output": list(output)}


def cited(kind, **ids):
    text = {"type": "output_text", "text": "See.", "annotations": [{"type": kind, **ids}]}
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}


def claude_ran_code():
    wrote = {"type": "code_execution_result", "content": [{"type": "code_execution_output", "file_id": "file_made"}]}
    blocks = [
        {"type": "code_execution_tool_result", "tool_use_id": "s1", "content": wrote},
        {"type": "tool_use", "id": "t1", "name": "open", "input": {"file_id": "file_shared"}},
    ]
    return {"type": "message", "role": "assistant", "content": blocks, "container": {"id": "cntr_made"}}


def naming(file_id, container):
    """Each place in which an API takes one of them."""
    asked = {"messages": [user("Hi.")]}
    document = {"type": "document", "source": {"type": "file", "file_id": file_id}}
    return [
        ("responses", {"input": "Hi.", "tools": [{"type": "code_interpreter", "container": container}]}),
        ("responses", {"input": "Hi.", "tools": [{"type": "code_interpreter", "container": {"file_ids": [file_id]}}]}),
        ("responses", {"input": [user([{"type": "input_file", "file_id": file_id}])]}),
        ("chat/completions", {"messages": [user([{"type": "file", "file": {"file_id": file_id}}])]}),
        ("messages", asked | {"container": container}),
        ("messages", asked | {"container": {"id": container}}),
        ("messages", json.dumps(asked | {"container": container}).replace("container", "c\\u006fntainer").encode()),
        ("messages/count_tokens", {"messages": [user([document])]}),
    ]


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_a_file_or_container_that_a_reply_made_is_that_accounts_and_others_stay_shared(dana, outsider, api):
    if api == "responses":
        ran = {"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_shared", "code": "1"}
        made = cited("container_file_citation", container_id="cntr_made", file_id="file_made")
        reply = responded(ran, made, cited("file_citation", file_id="file_shared"))
        dana.post(
            api, {"input": "Plot it.", "tools": [{"type": "code_interpreter", "container": "cntr_shared"}]}, reply
        )
    else:
        dana.post(api, {"messages": [user("Plot it.")]}, claude_ran_code())
    settle()
    otto, anything = outsider("otto"), loopback.whole({}, 200, Content_Type="application/json")
    for path, body in naming("file_made", "cntr_made"):
        assert otto.post(path, body).status_code == 404, (path, body)
        assert dana.post(path, body, anything).status_code == 200
    for path, body in naming("file_shared", "cntr_shared"):
        assert otto.post(path, body, anything).status_code == 200, (path, body)
