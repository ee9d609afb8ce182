"""Check the writes against a service's statement. The file is never kept, and no operation is changed."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict

from loops.actions import access
from loops.actions.errors import Invalid, require_short, require_text
from loops.audit import log as audit
from loops.audit.statements import amounts, checking
from loops.audit.statements.checking import Options, Report
from loops.audit.statements.table import Table, Unreadable
from loops.models import AnyActor, Operation, Right
from loops.models.db import writing
from loops.runner import agent_registry
from loops.tools.tool import WriteTool

_LONGEST_OPTION = 200


def columns_of(actor: AnyActor, content: bytes) -> list[str]:
    access.require(actor, Right.AUDIT)
    try:
        return Table(content).names
    except Unreadable as error:
        raise Invalid(str(error)) from None


def check(actor: AnyActor, content: bytes, options: Options) -> Report:
    access.require(actor, Right.AUDIT)
    _check_options(options)
    try:
        report = checking.check(content, options)
    except Unreadable as error:
        raise Invalid(str(error)) from None
    logged = asdict(options) | {"since": options.since.isoformat(), "until": options.until.isoformat()}
    digest = hashlib.sha256(content).hexdigest()
    with writing():
        audit.record("audit.statement", actor, sha256=digest, options=logged, counts=report.counts)
    return report


def known_writes() -> list[str]:
    """Return the names of the write tools that are served, and of those that have operations."""
    used = Operation.objects.values_list("state", "tool").distinct()  # An index begins with these two.
    return sorted({*served_writes(), *(tool for _, tool in used)})


def served_writes() -> list[str]:
    tools = (tool for agent in agent_registry.agents().values() for tool in agent.tools.values())
    return sorted({tool.name for tool in tools if isinstance(tool, WriteTool)})


def _check_options(options: Options) -> None:
    if options.since > options.until:
        raise Invalid("The period ends before it starts.")
    if options.decimal and options.decimal not in amounts.MARKS:
        raise Invalid("The decimal mark is a dot or a comma.")
    require_text("id column", options.id_column, _LONGEST_OPTION)
    require_text("amount column", options.amount_column, _LONGEST_OPTION)
    require_short("currency column", options.currency_column, _LONGEST_OPTION)
    for column, value in options.only:
        require_text("column that selects rows", column, _LONGEST_OPTION)
        require_short("value that selects rows", value, _LONGEST_OPTION)
    _require_tools(options.tools)


def _require_tools(tools: Sequence[str]) -> None:
    """Refuse a name that no write has. Under a misspelt one no write could be missing, so the check might pass."""
    if not tools:
        raise Invalid("Name at least one tool.")
    for tool in tools:
        was_used = tool.isprintable() and Operation.objects.filter(tool=tool).exists()
        if not was_used and tool not in served_writes():
            raise Invalid(f"There is no write tool {tool[:64]!r}, and no operation of one.")
