"""Blank a version of the rules, whose text may hold something private that stood in a hook."""

from loops.actions import access
from loops.actions.errors import Invalid
from loops.audit import log as audit
from loops.audit.models import RulesVersion
from loops.models import Actor, Right
from loops.models.db import writing


def blank(actor: Actor, digest: str) -> None:
    """Empty this version's text. The log keeps its digest, and so still shows when the rules changed."""
    access.require(actor, Right.MANAGE)
    version = RulesVersion.objects.filter(pk=digest if digest.isalnum() else "")
    with writing():
        if not version.exists():
            raise Invalid("There is no such version of the rules.")
        if version.exclude(text="").update(text=""):
            audit.record("rules.blank", actor, digest=digest)
