"""A provider that keeps what it was sent, a client of the proxy, and spans to order."""

import json
import secrets

import httpx
from django.apps import apps

from console.external import recorder
from loops import ExternalAgent
from loops.actions import accounts
from loops.ingest.models import Spans
from loops.ingest.traces import assembling
from loops.ingest.traces.spans import text_in
from loops.models import SYSTEM, Message, Task
from loops.models.transcript import load_transcript, result_of
from loops.runner import agent_registry
from tests.providers import loopback
from tests.support.product import eventually

FIRST_SECOND = 1_750_000_000  # Of every trace, unless it says otherwise.
USAGE = {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}


class Upstream(loopback.Server):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Handler

    def serve(self, name="desk", **options):
        options = {"upstream": f"{self.url}/up", "api_key_env": "TEST_PROVIDER_KEY", **options}
        agent_registry.agents()[name] = ExternalAgent(name, **options)


class _Handler(loopback.Handler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(loopback.Seen(self.path, headers, body, self.client_address[1]))
        self.server.replies.pop(0)(self)

    def do_GET(self):
        self.do_POST()

    def do_DELETE(self):
        self.do_POST()


def as_json(body, status=200, **headers):
    return loopback.whole(body, status, Content_Type="application/json", **headers)


def user(text):
    return {"role": "user", "content": text}


def said(reply):
    return reply["choices"][0]["message"]


def result(call_id, text="ok"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


class Outsider:
    """An account that sends requests and spans."""

    def __init__(self, engine, upstream, url, name="dana", teams=(), only_agent="", role="operator"):
        self.upstream, self.url, self.actor = upstream, url, engine.actor(name, role, teams=teams)
        self.token = accounts.issue_token(SYSTEM, self.actor.account, may_decide=False, agent=only_agent)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60, verify=False)

    def post(self, path, body, reply=None, *, agent="desk", **headers):
        if reply is not None:
            self.upstream.replies.append(reply if callable(reply) else as_json({"usage": USAGE, **reply}))
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.post(f"/agents/{agent}/v1/{path}", content=content, headers=headers)

    def chat(self, messages, reply, session="", **fields):
        """Returns the task, once the reply is stored."""
        body = {"model": "m", "messages": messages, **fields}
        return task_of(self.post("chat/completions", body, reply, Countersign_Session=session))

    def export(self, spans, service="desk", **headers):
        body = as_request(spans, service)
        return self.http.post("/v1/traces", json=body, headers={k.replace("_", "-"): v for k, v in headers.items()})


def as_request(spans, service="desk"):
    resource = {"attributes": _pairs({"service.name": service})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}


def settle():
    eventually(lambda: not recorder._at_work)


def task_of(response):
    settle()
    return Task.objects.get(pk=response.headers["Countersign-Task"])


def assemble():
    """Assemble all that waits. A conversation that was slow to read would rest first, so any rest is skipped."""
    assembling._resting.clear()
    while assembling.take_batch():
        assembling._resting.clear()


def everything_stored():
    """Every row of every table as text, with the spans and the search passages unpacked."""
    rows = [list(model.objects.values()) for model in apps.get_models() if model._meta.managed]
    return repr([rows, *map(text_in, Spans.objects.all())])


def outline(task):
    """A line for each message, reply and call."""
    lines = []
    for entry in load_transcript(task):
        if isinstance(entry, Message):
            lines.append("mark" if entry.role == "mark" else f"{entry.role}: {entry.text}")
            continue
        lines += [f"model: {entry.text}"] if entry.text else []
        lines += [f"{each.tool} {each.call_id} -> {result_of(each) and each.result.text}" for each in entry.proposed]
    return lines


def _pairs(attributes):
    typed = {int: "intValue", str: "stringValue"}
    return [{"key": key, "value": {typed[type(value)]: value}} for key, value in attributes.items()]


class Trace:
    """Spans in the GenAI conventions, a second apart."""

    def __init__(self, second=0):
        self.id, self.spans, self.second = secrets.token_hex(16), [], second

    def span(self, attributes, parent=None, seconds=0.5, error=""):
        self.second += 1
        start = (FIRST_SECOND + self.second) * 10**9
        span = {"traceId": self.id, "spanId": f"{len(self.spans) + 1:016x}", "attributes": _pairs(attributes)}
        span |= {"name": "step", "startTimeUnixNano": str(start), "endTimeUnixNano": str(start + int(seconds * 1e9))}
        span |= {"parentSpanId": parent["spanId"]} if parent else {}
        self.spans.append(span | ({"status": {"code": 2, "message": error}} if error else {}))
        return self.spans[-1]

    def model(self, given, reply, conversation="", **options):
        fields = {"operation.name": "chat", "request.model": "m", "usage.input_tokens": 7, "usage.output_tokens": 3}
        fields |= {"input.messages": json.dumps(given), "conversation.id": conversation}
        fields |= {"output.messages": json.dumps([reply])} if reply else {}
        return self.span({f"gen_ai.{name}": value for name, value in fields.items()}, **options)

    def tool(self, name, call_id, told, **options):
        fields = {"operation.name": "execute_tool", "tool.name": name, "tool.call.id": call_id}
        return self.span({f"gen_ai.{k}": v for k, v in (fields | {"tool.call.result": told}).items()}, **options)

    def agent(self, name, **options):
        return self.span({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}, **options)


def text_part(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def call_part(name, call_id, **arguments):
    return {"role": "assistant", "parts": [{"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}]}


def result_part(call_id, told):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": told}]}


def parcel_trace(conversation="", told="at the depot"):
    trace, asked, used = Trace(), text_part("user", "Where is P-7?"), call_part("track", "c1", parcel="P-7")
    trace.model([asked], used, conversation)
    trace.tool("track", "c1", told)
    trace.model([asked, used, result_part("c1", told)], text_part("assistant", "At the depot."), conversation)
    return trace


PARCEL = ["user: Where is P-7?", "track c1 -> at the depot", "model: At the depot."]
