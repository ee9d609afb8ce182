"""LangSmith's runs: a list, a tree, or the `post` and `patch` lines that its client sends."""

from collections.abc import Iterator
from typing import Any

from loops.transcripts.readers import read_entry
from loops.transcripts.readers.facts import moment, usage_of
from loops.transcripts.readers.parts import first, first_item, listed, mapping, string
from loops.transcripts.traces.step import Kind, Step

Json = dict[str, Any]
_KINDS: dict[str, Kind] = {"llm": "model", "tool": "tool"}


def holds(value: Json) -> bool:
    sample = mapping(first_item(value.get("runs"), default=value))
    return "run_type" in sample or (sample.get("operation") == "patch" and "id" in sample)


def steps(documents: list[Json]) -> list[Step]:
    runs: dict[str, Json] = {}
    for number, run in enumerate(run for document in documents for run in _runs(document, {})):
        # A run may come in pieces, as a `post` and then a `patch`. Later values win, but the first `extra` is kept.
        whole = runs.setdefault(string(first(run, "id", "run_id")) or f"{number:09}", {})
        for key, value in run.items():
            if value and key != "operation" and not (key == "extra" and key in whole):
                whole[key] = value
    found = [_step(own, run) for own, run in runs.items()]
    detailed = {step.trace for step in found if step.kind != "other"}
    for step in found:
        if step.trace not in detailed and not step.parent:
            _read_root(step)
    return found


def _read_root(step: Step) -> None:
    """Read an export that holds only the root run. A graph's state, as that run left it, is the whole conversation."""
    given = listed(mapping(step.beside["inputs"]).get("messages"))
    state = listed(mapping(step.beside["outputs"]).get("messages"))
    if not (given or state):
        return
    # A chain gives back only what it added, which starts with the model's reply.
    is_whole = bool(state) and read_entry(state[0])[1].role in ("user", "system")
    step.kind = "model"
    step.inputs = state if is_whole else given + state
    step.beside = {}


def _runs(value: Json, inherited: Json) -> Iterator[Json]:
    """Flatten a tree of runs. Each inherits the ids of its trace and its parent, unless it gives its own."""
    below = inherited
    if "runs" not in value:
        run = {key: item for key, item in value.items() if key != "child_runs" and item is not None}
        yield inherited | run
        below = {"trace_id": (inherited | run).get("trace_id") or run.get("id"), "parent_run_id": run.get("id")}
    for child in listed(first(value, "runs", "child_runs")):
        yield from _runs(mapping(child), below)


def _step(own: str, run: Json) -> Step:
    extra = mapping(run.get("extra"))
    metadata = mapping(extra.get("metadata"))
    settings = mapping(extra.get("invocation_params"))
    parent = string(run.get("parent_run_id"))
    step = Step(string(run.get("trace_id")) or parent or own, own, parent, run, name=string(run.get("name")))
    step.kind = _KINDS.get(string(run.get("run_type")), "other")
    step.error = string(run.get("error"))
    step.started_at = moment(run.get("start_time"))
    step.at = moment(run.get("end_time"))
    step.conversation = string(first(metadata, "thread_id", "session_id", "conversation_id"))
    outputs: Any = run.get("outputs")
    if mapping(outputs).keys() == {"output"}:
        outputs = outputs["output"]
    if step.kind == "tool":
        step.call_id = string(extra.get("tool_call_id"))
        step.take_run(run.get("inputs", {}), outputs)
    elif step.kind == "model":
        step.model = string(metadata.get("ls_model_name") or settings.get("model"))
        step.usage = usage_of(run)
        step.take_request(run.get("inputs"))
        step.take_reply(outputs)
        if tools := listed(settings.get("tools")):
            step.tools = tools
            step.has_all_tools = True
    else:
        step.beside = {"inputs": run.get("inputs"), "outputs": outputs}
    return step
