"""tau-bench's recorded conversations as an agents file, with a model that plays their replies back.

The retail tools' schemas come from a file of the data. None holds the airline's, so those are inferred from the calls.
"""

import json
from collections import defaultdict

from loops import Agent, Budget, Model, read_tool, write_tool
from tests.support.provider import answer, call, completion

WRITES = ("book_", "cancel_", "exchange_", "modify_", "return_", "send_", "update_")
AIRLINE, RETAIL = "chat/tau-bench-airline-gpt4o-first20.json", "tau2/retail-leaderboard-first10.json"
TYPES = {str: "string", int: "number", float: "number", list: "array", dict: "object", bool: "boolean"}


def conversations(data):
    airline = [record["traj"] for record in json.loads((data / AIRLINE).read_text())]
    retail = [run["messages"] for run in json.loads((data / RETAIL).read_text())["simulations"]]
    return {"airline": airline, "retail": retail}


def calls_in(message):
    """Each call's name and arguments. tau2's calls are flat, and their arguments are objects."""
    functions = (each.get("function", each) for each in message.get("tool_calls") or [])
    return [
        (f["name"], json.loads(f["arguments"]) if isinstance(f["arguments"], str) else f["arguments"])
        for f in functions
    ]


def agents(data, url):
    listed = json.loads((data / "chat/finetune-retail-support.jsonl").read_text().split("\n")[0])["tools"]
    schemas = {"retail": {tool["function"]["name"]: tool["function"]["parameters"] for tool in listed}}
    schemas["airline"] = defaultdict(lambda: {"type": "object", "properties": {}})
    for name, arguments in (
        c for talk in conversations(data)["airline"] for message in talk for c in calls_in(message)
    ):
        schemas["airline"][name]["properties"] |= {
            key: {"type": TYPES[type(value)]} for key, value in arguments.items()
        }
    model = Model("replay", profile="generic", base_url=url)
    for domain, by_name in schemas.items():
        declare = {name: write_tool if name.startswith(WRITES) else read_tool for name in by_name}
        tools = [declare[name](name=name, description=name, schema=by_name[name])(_never) for name in by_name]
        yield Agent(domain, model=model, tools=tools, budget=Budget(requests=30))


def _never(**arguments):
    raise SystemExit("An eval entered a tool.")


class Playback:
    """Finds the recorded conversation by what the user has said, and gives the reply that came next."""

    def __init__(self, talks):
        self.turns, self.altered, self.differing_results = {}, set(), []
        for talk in talks:
            said = ()
            for message in talk:
                if message["role"] == "user":
                    said += (message["content"],)
                    self.turns[said] = []
                elif said:
                    self.turns[said].append(message)

    def writing(self):
        return [
            said for said, turn in self.turns.items() if any(n.startswith(WRITES) for m in turn for n, _ in calls_in(m))
        ]

    def __call__(self, request):
        messages = request["messages"]
        said = tuple(message["content"] for message in messages if message["role"] == "user")
        since = messages[max(at for at, message in enumerate(messages) if message["role"] == "user") + 1 :]
        recorded = self.turns[said]
        if said not in self.altered and since and since[-1]["content"] != recorded[len(since) - 1]["content"]:
            self.differing_results.append((said, since[-1]["content"]))
        if len(since) == len(recorded):
            return answer("The recording ends here.")
        made = calls_in(recorded[len(since)])
        is_first_write = not any(name.startswith(WRITES) for m in recorded[: len(since)] for name, _ in calls_in(m))
        for name, arguments in made if said in self.altered and is_first_write else ():
            if name.startswith(WRITES):
                key = next(key for key, value in arguments.items() if key.endswith("_id"))
                made[made.index((name, arguments))] = name, arguments | {key: f"{arguments[key]}0"}
                break
        return completion("tool_calls" if made else "stop", recorded[len(since)]["content"], [call(*c) for c in made])
