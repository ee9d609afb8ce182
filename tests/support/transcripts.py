"""Build Chat Completions transcripts, and import them."""

import io
import json

from loops.actions import imports
from loops.models import SYSTEM, Task


def user(text):
    return {"role": "user", "content": text}


def says(text, **more):
    return {"role": "assistant", "content": text, **more}


def calls(*made):
    """Each call is its id, tool and arguments."""
    listed = [
        {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        for call_id, tool, arguments in made
    ]
    return says(None, tool_calls=listed)


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def import_bytes(data, by=SYSTEM, **options):
    return list(imports.import_file(by, io.BytesIO(data), "file.json", **options))


def imported(*messages, by=SYSTEM, team="", **envelope):
    [stored] = import_bytes(json.dumps({"messages": messages, **envelope}).encode(), by, team=team)
    return Task.objects.get(pk=stored.task_id)


def log_line(kind, content, **fields):
    """A line of a Claude Code log."""
    return {"type": kind, "sessionId": "s", "message": {"role": kind, "content": content}, **fields}


def long_log(rounds, failing=()):
    lines = [log_line("user", "<environment_context>/repo</environment_context>"), log_line("user", "Fix the build")]
    for number in range(1, rounds + 1):
        made = {"type": "tool_use", "id": f"t{number}", "name": "Bash", "input": {"command": f"make {number}"}}
        told = {"type": "tool_result", "tool_use_id": f"t{number}", "content": f"Output {number}."}
        lines += [log_line("assistant", [made]), log_line("user", [told | {"is_error": number in failing}])]
    return lines
