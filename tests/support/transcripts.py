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
