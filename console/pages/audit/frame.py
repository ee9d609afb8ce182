"""What all the auditor's tabs have: the last verification, and the filters."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.audit import forms
from loops.audit.models import Head, Verification
from loops.models import Account

PAGE_SIZE = 25


def tab(request: HttpRequest, name: str, shown: dict[str, Any], form: forms.Filters | None = None) -> HttpResponse:
    verification, passed_since = Verification.standing()
    length = Head.objects.values_list("length", flat=True).first() or 0
    shown |= {
        "verification": verification,
        "passed_since": passed_since,
        "unverified": length - verification.length if verification else length,
        "scheduled": bool(settings.CHECKPOINT_FOLDER),
    }
    if form is None:
        return render(request, f"audit/{name}.html", shown)
    shown |= {
        "form": form,
        "in_sight": [field for field in form.visible_fields() if field.name not in form.folded],
        "folded": [form[name] for name in form.folded],
        "folded_in_use": sum(bool(request.GET.get(name)) for name in form.folded),
        "filtered": any(request.GET.get(field) for field in form.fields),
        "accounts": Account.objects.order_by("username").values_list("username", flat=True),
    }
    return render(request, f"audit/{name}.html", shown, status=422 if form.errors else 200)
