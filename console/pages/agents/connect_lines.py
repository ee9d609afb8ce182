"""The lines that connect an agent that runs elsewhere. Each works as it is pasted, with this installation's address."""

import json
import shlex
from typing import Any, NamedTuple

from django.conf import settings

from console.pages.shell_commands import shell_command
from loops.tools.agent import ExternalAgent

_SESSION = "ticket-7"
_PYTHON = """\
import os
from countersign_client import Client

gate = Client({url}, os.environ["COUNTERSIGN_TOKEN"], {agent})
tools = gate.tools()  # Give these to your model.
messages = {messages}
print(gate.call({tool}, {arguments}, session={session}, call_id="python-1", messages=messages))"""
_TYPESCRIPT = """\
import {{ Client }} from "countersign-client";

const gate = new Client({url}, process.env.COUNTERSIGN_TOKEN ?? "", {agent});
const messages = {messages};
console.log(await gate.call({tool}, {arguments}, {{ session: {session}, callId: "node-1", messages }}));"""
_CURL = """\
curl {url} \\
  -H "Authorization: Bearer $COUNTERSIGN_TOKEN" -H 'Content-Type: application/json' \\
  -d {body}"""
_PROVIDERS_CLIENT = """\
import os
from {module} import {name}

client = {name}(
    base_url={url},
    api_key=os.environ["COUNTERSIGN_TOKEN"],
    default_headers={{"Countersign-Session": {session}}},
)"""
_TRACES = """\
export OTEL_SERVICE_NAME={service}
export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf
export OTEL_EXPORTER_OTLP_TRACES_ENDPOINT={url}
export OTEL_EXPORTER_OTLP_TRACES_HEADERS="Authorization=Bearer%20$COUNTERSIGN_TOKEN\""""


class Lines(NamedTuple):
    title: str
    sentence: str
    code: str


def lines_for(agent: ExternalAgent) -> list[Lines]:
    """Return the lines that make a token for this agent, and then an example for each way to use it."""
    token = _token(f"{agent.name}-service", agent)
    return [token, *_gating(agent), *_through_the_proxy(agent), _tracing(agent.name)]


def lines_for_a_new_agent() -> list[Lines]:
    """Return the lines that record an agent which is not in the agents file."""
    declaration = (
        'my_agent = ExternalAgent("my-agent", upstream="https://api.deepseek.com", api_key_env="DEEPSEEK_API_KEY")'
    )
    sentence = "Add this to your agents file, and start the server again. The Agents page then shows how to connect it."
    declaring = Lines("Or declare it", sentence, f"from loops import ExternalAgent\n\n{declaration}")
    return [_token("tracing-service"), _tracing("my-agent"), declaring]


def _token(account: str, agent: ExternalAgent | None = None) -> Lines:
    team = ["--team", agent.team] if agent and agent.team else []
    reach = ["--agent", agent.name] if agent else []
    make_account = shell_command("adduser", account, "--role", "operator", *team, "--no-password")
    make_token = shell_command("token", account, *reach)
    sentence = "Run this beside the server. A service’s account needs no password."
    if agent:
        sentence += " The token reaches only this agent."
    return Lines("Make a token", sentence, f"{make_account}\nexport COUNTERSIGN_TOKEN=$({make_token})")


def _gating(agent: ExternalAgent) -> list[Lines]:
    if not agent.tools:
        return []
    url = settings.PUBLIC_URL
    tool, arguments, words = _example_call(agent)
    messages = [{"role": "user", "content": words}]
    call = {"session": _SESSION, "tool": tool, "arguments": arguments, "messages": messages}
    literals = {name: json.dumps(value) for name, value in (call | {"url": url, "agent": agent.name}).items()}
    headers = {"Authorization": "Bearer ${COUNTERSIGN_TOKEN}", "Countersign-Session": _SESSION}
    server = {"type": "http", "url": f"{url}/agents/{agent.name}/mcp", "headers": headers}
    route = f"{url}/api/v1/agents/{agent.name}/calls?wait=30"
    return [
        Lines(
            "Gate its calls from Python",
            "Install clients/python from Countersign’s repository. Give each call an id of its own, and pass the "
            "conversation, which the approver reads. A write waits for its decision. The manual has adapters that "
            "pause LangGraph, the OpenAI Agents SDK and Pydantic AI instead.",
            _PYTHON.format(**literals),
        ),
        Lines(
            "Or from TypeScript",
            "The same client is in clients/typescript, with an adapter for the Vercel AI SDK.",
            _TYPESCRIPT.format(**literals),
        ),
        Lines(
            "Or from an MCP client",
            "Give each conversation a session of its own. If the client expands no variables, write the token in.",
            json.dumps({"mcpServers": {agent.name: server}}, indent=2),
        ),
        Lines(
            "Or from any language",
            "The same session and call_id always mean the same call, so it is safe to retry.",
            _CURL.format(url=shlex.quote(route), body=shlex.quote(json.dumps({"call_id": "curl-1", **call}))),
        ),
    ]


def _example_call(agent: ExternalAgent) -> tuple[str, dict[str, Any], str]:
    """Return a tool, its arguments and the customer's words. It is a read if there is one, since people will try it."""
    if settings.DEMO:
        return "get_order", {"order_id": "A-1003"}, "Where is order A-1003?"
    tool = min(agent.tools.values(), key=lambda tool: tool.kind != "read")
    return tool.name, dict.fromkeys(tool.spec.parameters.get("required", ()), "..."), "What the customer wrote."


def _through_the_proxy(agent: ExternalAgent) -> list[Lines]:
    def client(name: str, path: str) -> str:
        url = json.dumps(f"{settings.PUBLIC_URL}/agents/{agent.name}{path}")
        return _PROVIDERS_CLIENT.format(module=name.lower(), name=name, url=url, session=json.dumps(_SESSION))

    title = "Record its requests to the model"
    if not agent.upstream:
        return [Lines(title, "For that, declare it with upstream= and api_key_env=.", "")]
    if settings.DEMO:
        asking = 'messages = [{"role": "user", "content": "Where is order A-1003?"}]\n'
        asking += 'print(client.chat.completions.create(model="scripted", messages=messages).choices[0].message)'
        sentence = "In the demo, the scripted model answers Chat Completions at this address."
        return [Lines(title, sentence, f"{client('OpenAI', '/v1')}\n{asking}")]
    sentence = "Change the address, and give the token as the API key. Name the session as you do at the gate."
    return [
        Lines(title, sentence, client("OpenAI", "/v1")),
        Lines("Or with Anthropic’s SDK", "Its address has no /v1.", client("Anthropic", "")),
    ]


def _tracing(service: str) -> Lines:
    code = _TRACES.format(service=service, url=shlex.quote(f"{settings.PUBLIC_URL}/v1/traces"))
    return Lines("Record its traces", "If it uses OpenTelemetry, point the HTTP exporter here.", code)
