"""The tests' side of the agents in `hosted.py` and `hosted.mjs`: their processes, their model and their approver."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil

from tests.docs.pages import ROOT, blocks_of, cell_beside
from tests.frameworks.stage import FRAMEWORKS, PYTHON
from tests.support.product import eventually
from tests.support.provider import answer, call, propose

ADAPTERS = ("langgraph", "openai_agents", "pydantic_ai", "vercel_ai")
WAITING = "A colleague is looking at this."
_ARGUMENTS = {
    "refund": lambda order: {"order_id": order, "amount": 19.99},
    "ship": lambda order: {"order_id": order, "boxes": 1},
    "get_order": lambda order: {"order_id": order},
    "opening_hours": lambda order: {},
}


def model(request):
    """It reads "refund A1, ship A1" as two calls, and as a rule gives them the same ids in every reply.

    When it has results, it answers with all that it was given since its calls.
    """
    messages = request["messages"]
    replied = max((place for place, each in enumerate(messages) if each["role"] == "assistant"), default=-1)
    news = [each["content"] for each in messages[replied + 1 :]]
    offered = {tool["function"]["name"] for tool in request.get("tools", ())}
    if replied >= 0 and messages[replied].get("tool_calls"):
        made = answer(json.dumps(news))
    else:
        wanted = [words.split() for words in news[-1].split(", ")]
        prefix = f"call_{len(messages)}" if request["model"] == "numbering-model" else "call"
        calls = [call(tool, _ARGUMENTS[tool](order), call_id=f"{prefix}_{n}") for n, (tool, order) in enumerate(wanted)]
        made = propose(*calls) if offered.issuperset(tool for tool, _ in wanted) else answer("I cannot do that now.")
    made["choices"][0]["index"] = 0
    return {"id": "reply", "object": "chat.completion", "created": 1, "model": "some-model", **made}


def told(said):
    """What the model was given before it said this, with the results decoded."""
    assert isinstance(said, str) and said.startswith("["), said
    return [json.loads(each) if each.startswith("{") else each for each in json.loads(said)]


class Agent(ExitStack):
    """A Python framework's agent, whose process can be killed and started again. The framework loads only once."""

    def __init__(self, stage, name):
        super().__init__()
        self.name, self.pid, self._env = name, None, stage.agents_env
        self._folder = stage.folder / name
        self._folder.mkdir()
        self._prepare()

    def _prepare(self):
        self._spawn(PYTHON, "-m", "tests.frameworks.hosted", self.name)

    def _spawn(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": sys.__stderr__, "text": True}
        process = subprocess.Popen(command, cwd=self._folder, env=self._env, start_new_session=True, **pipes)
        self._process = self.enter_context(process)
        self.callback(os.killpg, process.pid, signal.SIGKILL)

    def _begin_a_life(self):
        if self.pid:
            self.kill()
            while self.read() != "ended":
                pass
        print(file=self._process.stdin, flush=True)

    def start(self, patience=60, recorded=False):
        self._begin_a_life()
        self.pid = self.read()
        assert self.do("start", patience, recorded) is None

    def kill(self):
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def has_died(self):
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def write(self, ticket, text, message_id=None):
        """The customer writes. Gives what they are sent."""
        return self.do("write", ticket, text, message_id)

    def do(self, *command):
        self.send(*command)
        return self.read()

    def send(self, *command):
        print(json.dumps(command), file=self._process.stdin, flush=True)

    def read(self):
        return json.loads(self._process.stdout.readline())


class NodeAgent(Agent):
    """Node cannot fork, so each life is a process of its own."""

    def _prepare(self):
        [lines] = blocks_of("docs/gate-guide.md", "js")
        more = f'"tickets", {cell_beside("docs/gate-guide.md", "Vercel AI SDK")}, ...more'
        (self._folder / "guide.mjs").write_text(lines.replace('"tickets"', more) + "export { desk };")
        (self._folder / "node_modules").symlink_to(FRAMEWORKS / "node_modules")
        shutil.copy(ROOT / "tests/frameworks/hosted.mjs", self._folder)

    def _begin_a_life(self):
        self.close()
        self._spawn(shutil.which("node"), "hosted.mjs")


def hosted(stage, name):
    return NodeAgent(stage, name) if name == "vercel_ai" else Agent(stage, name)


def tasks_of(stage, ticket):
    return stage.api.get("/tasks", params={"reference": ticket}).json()["items"]


def task_of(stage, ticket):
    """The ticket's gate session."""
    [task] = eventually(lambda: [each for each in tasks_of(stage, ticket) if each["status"] != "recorded"])
    return stage.api.get(f"/tasks/{task['id']}").json()


def requests_of(stage, ticket, state="pending"):
    query = {"task": task_of(stage, ticket)["id"], "state": state}
    return stage.api.get("/operations", params=query).json()["items"]


def decide(stage, ticket, decision="approve", **words):
    """Decide the ticket's oldest request, and give its id."""
    request = eventually(lambda: requests_of(stage, ticket))[0]
    decided = stage.api.post(f"/operations/{request['id']}/{decision}", json={"digest": request["digest"], **words})
    assert decided.is_success, decided.text
    return request["id"]


def wait_for(stage, request, state):
    eventually(lambda: stage.api.get(f"/operations/{request}").json()["state"] == state)
