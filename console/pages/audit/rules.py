"""The rules' history: each version as a difference from the one before. An admin can blank a version's text."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from console.pages.audit import frame
from console.pages.guard import page
from loops.actions import rules as actions
from loops.audit.models import Entry, RulesVersion
from loops.models import Actor, Right

_PAGE_SIZE = 10
_LINES_AROUND = 3


class Line(NamedTuple):
    kind: str  # "added", "removed" or "same".
    text: str


class Hunk(NamedTuple):
    place: str  # The agent and the tool in which it starts.
    lines: list[Line]


@dataclass
class Version:
    entry: Entry
    digest: str
    text: str  # Empty if it was blanked.
    before: str | None  # The text of the version before. None if there is no such version.
    blanking: Entry | None

    @property
    def hunks(self) -> list[Hunk]:
        return differences(self.before, self.text) if self.before and self.text else []


@page(Right.AUDIT)
def history(request: HttpRequest, actor: Actor) -> HttpResponse:
    return frame.tab(request, "rules", _page_of_versions(request))


@page(Right.MANAGE, methods=("GET", "POST"))
def stored_texts(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        actions.blank(actor, request.POST.get("digest", ""))
        messages.success(request, "The text of that version was blanked.")
        return redirect(request.get_full_path())
    return render(request, "agents/rules.html", _page_of_versions(request) | {"may_blank": True})


def differences(before: str, after: str) -> list[Hunk]:
    old, new = before.splitlines(), after.splitlines()
    hunks = []
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_LINES_AROUND):
        lines = []
        for change, old_from, old_to, new_from, new_to in group:
            if change != "equal":
                lines += [Line("removed", text) for text in old[old_from:old_to]]
            lines += [Line("same" if change == "equal" else "added", text) for text in new[new_from:new_to]]
        first_change = next(new_from for change, _, _, new_from, _ in group if change != "equal")
        hunks.append(Hunk(_place_of(new[: first_change + 1]), lines))
    return hunks


def _place_of(lines: list[str]) -> str:
    """The agent and the tool to which the last of these lines belongs."""
    agent = tool = ""
    for line in lines:
        if not line.startswith(" ") and line:
            agent = line if line.startswith("agent ") else ""
            tool = ""
        elif line.startswith(("  read ", "  write ")):
            tool = line.strip()
    return " · ".join(filter(None, [agent, tool]))


def _page_of_versions(request: HttpRequest) -> dict[str, Any]:
    """Newest first. `before` is an entry's number, so a receipt can link to the version that it names."""
    changes = Entry.objects.filter(kind="rules.change").order_by("-number")
    before = request.GET.get("before", "")
    if before.isascii() and before.isdecimal() and len(before) < 18:
        changes = changes.filter(number__lt=int(before))
    entries = list(changes[: _PAGE_SIZE + 1])
    digests = [str(entry.said.get("digest")) for entry in entries]
    texts = dict(RulesVersion.objects.filter(pk__in=filter(str.isalnum, digests)).values_list("digest", "text"))
    blankings = {str(entry.said.get("digest")): entry for entry in Entry.objects.filter(kind="rules.blank")}
    versions = []
    for at, (entry, digest) in enumerate(zip(entries[:_PAGE_SIZE], digests, strict=False)):
        earlier = texts.get(digests[at + 1], "") if at + 1 < len(entries) else None
        versions.append(Version(entry, digest, texts.get(digest, ""), earlier, blankings.get(digest)))
    return {"versions": versions, "older": versions[-1].entry.number if len(entries) > _PAGE_SIZE else None}
