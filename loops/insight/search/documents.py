"""What search knows of a task: its context, messages, calls, previews, results and answers, masked.

Reasoning is never read here.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

from loops import masks
from loops.core.digests import digest
from loops.core.masking import Mask
from loops.insight.models import Document
from loops.insight.search.terms import terms_of
from loops.models import Message, Proposal, Revision, Round, Task

MAX_TERM_BYTES = 500_000  # PostgreSQL holds a megabyte of them in one value.
MAX_PASSAGE_LENGTH = 500_000
_SPEAKERS = {"user": "User", "staff": "Staff", "system": "System", "tool": "Result"}
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def build(task_ids: Collection[str]) -> dict[str, Document]:
    """An unsaved document for each task. Previews and messages come first, since the end of a vast task is left out."""
    texts: dict[str, list[tuple[str, str]]] = defaultdict(list)
    previews: dict[str, list[tuple[str, str]]] = defaultdict(list)
    revisions = Revision.objects.filter(operation__task_id__in=task_ids).order_by("pk")
    for task_id, summary, arguments, editor in revisions.values_list(
        "operation__task_id", "summary", "arguments", "editor"
    ):
        previews[task_id] += [("Preview", summary), ("Edited arguments", arguments if editor else "")]
    messages = Message.objects.filter(task_id__in=task_ids, role__in=_SPEAKERS).order_by("-role", "pk")
    for task_id, role, text in messages.values_list("task_id", "role", "text"):
        texts[task_id].append((_SPEAKERS[role], text))
    rounds = Round.objects.filter(task_id__in=task_ids).order_by("pk")
    for task_id, number, said in rounds.values_list("task_id", "number", "text"):
        texts[task_id].append((f"Round {number}, the model", said or ""))
    calls = Proposal.objects.filter(task_id__in=task_ids).order_by("pk")
    columns = ("task_id", "round__number", "tool", "call_id", "arguments", "result__text")
    for task_id, number, tool, call_id, arguments, result in calls.values_list(*columns):
        texts[task_id].append((f"Round {number}, call", f"{tool} {call_id or ''}"))
        texts[task_id] += [(f"Round {number}, arguments", arguments or ""), (f"Round {number}, result", result or "")]
    # The tasks are read last, because a worker may have widened a mask along with what was just read.
    tasks = list(Task.objects.filter(pk__in=task_ids))
    hiding = masks.build(tasks)
    documents = {}
    for task in tasks:
        about = [("Reference", task.reference), ("Context", "" if task.context == "{}" else task.context)]
        all_texts = [*about, *dict.fromkeys(previews[task.pk]), *texts[task.pk]]
        documents[task.pk] = _document(task.pk, hiding[task.pk], all_texts)
    return documents


def digest_of(mask: Mask) -> str:
    return digest(mask.dump())


def _document(task_id: str, mask: Mask, texts: Iterable[tuple[str, str]]) -> Document:
    passages = [(label, readable(text, mask)) for label, text in texts if text]
    terms = " ".join(terms_of("\n".join(text for _, text in passages))).encode()
    if len(terms) > MAX_TERM_BYTES:
        terms = terms[:MAX_TERM_BYTES].rpartition(b" ")[0]
    lines = "\n".join(f"{label}\t{text}" for label, text in passages)[:MAX_PASSAGE_LENGTH]
    return Document(task_id=task_id, mask_digest=digest_of(mask), terms=terms.decode(), passages=lines)


def readable(text: str, mask: Mask) -> str:
    """The text as one masked line, with JSON's escapes decoded. Decoding can reveal a secret, so it masks again."""
    shown = line = mask.shown(text)
    if line.startswith(("{", "[", '"')):
        line = _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), line)
    line = " ".join(unicodedata.normalize("NFC", _UNSTORABLE.sub(" ", line)).split())
    return mask.text(line) if mask.has_values and line != shown else line
