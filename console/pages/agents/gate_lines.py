"""The lines that connect each kind of client to an external agent's tools, with this installation's address."""

import json
import shlex
from typing import NamedTuple

from loops.tools.agent import BaseAgent, ExternalAgent

_PYTHON = """\
import os
from loops.client import Client

gate = Client({url}, os.environ["COUNTERSIGN_TOKEN"], {agent})
tools = gate.tools()  # Give these to your model.

def run_tool(call, session, step):
    name, arguments = call.function.name, call.function.arguments
    return gate.call(name, arguments, session=session, call_id=f"{{step}}-{{call.id}}")"""
_CURL = """\
curl {url} \\
  -H "Authorization: Bearer $COUNTERSIGN_TOKEN" -H 'Content-Type: application/json' \\
  -d {body}"""


class Lines(NamedTuple):
    title: str
    sentence: str
    code: str


def gate_lines(agent: BaseAgent, url: str) -> list[Lines]:
    """Return an example for each kind of client. Each expects a token in COUNTERSIGN_TOKEN."""
    if not (isinstance(agent, ExternalAgent) and agent.tools):
        return []
    url = url.rstrip("/")
    headers = {"Authorization": "Bearer ${COUNTERSIGN_TOKEN}", "Countersign-Session": "ticket-7"}
    server = {"type": "http", "url": f"{url}/agents/{agent.name}/mcp", "headers": headers}
    tool = min(agent.tools.values(), key=lambda tool: tool.kind != "read")
    arguments = json.dumps(dict.fromkeys(tool.spec.parameters.get("required", ()), "..."))
    body = json.dumps({"session": "ticket-7", "call_id": "1", "tool": tool.name, "arguments": arguments})
    return [
        Lines(
            "Gate its calls from Python",
            "Use run_tool wherever your loop runs a call. It waits for approval, and a replayed step runs nothing "
            "again. The manual has recipes for LangGraph, the OpenAI Agents SDK and Pydantic AI.",
            _PYTHON.format(url=json.dumps(url), agent=json.dumps(agent.name)),
        ),
        Lines(
            "Or from an MCP client",
            "Give each conversation a session of its own. If the client expands no variables, write the token in.",
            json.dumps({"mcpServers": {agent.name: server}}, indent=2),
        ),
        Lines(
            "Or from any language",
            "Fill in the arguments. The same session and call_id always mean the same call, so it is safe to retry.",
            _CURL.format(url=shlex.quote(f"{url}/api/v1/agents/{agent.name}/calls?wait=30"), body=shlex.quote(body)),
        ),
    ]
