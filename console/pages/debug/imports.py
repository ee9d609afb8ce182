"""Paste or drop transcripts, and read an import's own entries."""

import io
from dataclasses import dataclass
from typing import IO, Any

from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from console.pages.debug.common import about, whole_number
from console.pages.guard import page
from loops import masks
from loops.actions import forks, imports
from loops.actions.errors import Invalid, NotFound, TooLarge
from loops.core import jsontext
from loops.ingest.files import importing
from loops.ingest.files.importing import Stored
from loops.insight.models import Finding, Import
from loops.models import Actor, Right, Task

_LISTED = 100
_ENTRIES_A_PAGE = 50
_EXAMPLE = {
    "model": "deepseek-flash",
    "messages": [
        {"role": "user", "content": "Is the lamp in stock, and what does it weigh?"},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [
                {"id": "call_1", "type": "function", "function": {"name": "stock", "arguments": '{"sku": "LAMP"}'}},
                {"id": "call_2", "type": "function", "function": {"name": "weight", "arguments": '{"sku": "LAMP"}'}},
            ],
        },
        {"role": "tool", "tool_call_id": "call_1", "content": '{"in_stock": 4}'},
        {"role": "user", "content": "Hello?"},
    ],
}


@dataclass
class _Upload:
    name: str
    file: IO[bytes]


@page(Right.DEBUG, methods=("GET", "POST"))
def import_transcripts(request: HttpRequest, actor: Actor) -> HttpResponse:
    teams = actor.account.teams
    if request.method != "POST":
        pasted = jsontext.dumps(_EXAMPLE, indent=2) if "example" in request.GET else ""
        return render(
            request, "debug/import.html", {"pasted": pasted, "teams": teams, "team": teams[0] if teams else ""}
        )
    pasted = request.POST.get("text", "")
    team = request.POST.get("team", "")
    reference = request.POST.get("reference", "").strip()
    if long_text := request.FILES.get("long_text"):  # The page's script sends as a file what a field cannot hold.
        pasted = long_text.read().decode(errors="replace")
    uploads = [_Upload(file.name or "upload", file.file) for file in request.FILES.getlist("files") if file.file]
    if pasted.strip():
        uploads.insert(0, _Upload("Pasted text", io.BytesIO(pasted.encode())))
    stored: list[Stored] = []
    problems = [] if uploads else ["Paste a transcript, or choose a file."]
    for upload in uploads:
        try:
            stored += imports.import_file(actor, upload.file, upload.name, team=team, reference=reference)
        except (Invalid, TooLarge) as refusal:
            problems.append(refusal.detail)
    if len(stored) == 1 and not problems:
        return _to_the_fault(request, stored[0])
    shown = {
        "pasted": pasted if problems else "",
        "teams": teams,
        "team": team,
        "reference": reference,
        "problems": problems,
    }
    return render(request, "debug/import.html", shown | _listing(stored), status=422 if problems else 200)


def _to_the_fault(request: HttpRequest, stored: Stored) -> HttpResponse:
    """Redirect to an imported task, at its gravest finding if it has one."""
    findings = Finding.objects.filter(task_id=stored.task_id)
    gravest = (
        findings.filter(is_refused=True).first()
        or findings.filter(severity="error").first()
        or findings.filter(severity="warning").first()
        or findings.filter(rule="open_call").first()
    )
    if stored.is_extended:
        messages.info(request, "This log was imported before and has grown since, so its task was extended.")
    if not stored.is_new:
        messages.info(request, "This transcript was imported before, so nothing was added.")
    url = reverse("task", args=[stored.task_id])
    if gravest:
        url += f"?at=finding-{gravest.pk}#finding-{gravest.pk}"
    return redirect(url)


@masks.showing()
def _listing(stored: list[Stored]) -> dict[str, Any]:
    ids = list(dict.fromkeys(each.task_id for each in stored))
    tasks = Task.objects.filter(pk__in=ids[:_LISTED]).select_related("imported").defer("imported__envelope")
    counts = {name: Count("findings", filter=Q(findings__severity=name)) for name in ("error", "warning")}
    counts["unread"] = Count("findings", filter=Q(findings__rule="unread_content"))
    found = {row["pk"]: row for row in Task.objects.filter(pk__in=ids[:_LISTED]).values("pk").annotate(**counts)}
    added = len({each.task_id for each in stored if each.is_new})
    rows = [
        about(task) | found[task.pk] | {"source": task.imported.source}
        for task in tasks.filter(imported__isnull=False).order_by("pk")
    ]
    return {"rows": rows, "added": added, "known": len(stored) - added, "unlisted": len(ids) - len(rows)}


@page(Right.DEBUG)
def source(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    task = forks.find_material(actor, task_id)
    imported = None if task.is_recording else Import.objects.filter(task=task).first()
    if imported is None:
        raise NotFound("This task was not imported, so it has no source file.")
    start = whole_number(request, "start") or 0
    entries = importing.raw_entries(task, start, start + _ENTRIES_A_PAGE + 1)
    shown = {
        "imported": imported,
        "source": imported.source,
        "envelope": imported.envelope if imported.envelope != "{}" and not start else "",
        "entries": list(enumerate(map(masks.mask_of(task).json, entries[:_ENTRIES_A_PAGE]), start)),
        "previous": max(start - _ENTRIES_A_PAGE, 0) if start else None,
        "next": start + _ENTRIES_A_PAGE if len(entries) > _ENTRIES_A_PAGE else None,
    }
    return render(request, "debug/source.html", about(task) | shown)
