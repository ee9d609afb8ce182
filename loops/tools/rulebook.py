"""Write down the rules that a set of agents stands for, as text that an auditor can read and compare.

The same agents must give the same text in every process, so nothing here depends on an address in memory, on the order
of a set, or on where a file lies. Of the values that a hook names, only numbers and approvers are written down, because
a text may well be a key.
"""

import ast
import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

from loops.policy.declarations import Allowance, Approvers
from loops.tools.agent import BaseAgent
from loops.tools.tool import Tool, WriteTool

_NUMBERS = (int, float, Decimal, Fraction, timedelta, Approvers)
_MOST_ITEMS = 300  # A table of limits by currency fits. Anything larger is data, and no rule.
_DEEPEST = 3


def describe_hooks(agents: Iterable[BaseAgent]) -> dict[tuple[str, str], str]:
    """Describe each `approvals` hook. The keys are the names of the agent and the tool."""
    return {
        (agent.name, tool.name): _describe_hook(tool.hooks["approvals"].function)
        for agent in agents
        for tool in agent.tools.values()
        if isinstance(tool, WriteTool) and "approvals" in tool.hooks
    }


def describe(agents: Iterable[BaseAgent], hooks: dict[tuple[str, str], str], file_digest: str) -> str:
    lines = []
    for agent in sorted(agents, key=lambda agent: agent.name):
        lines += [f"agent {agent.name}", f"  team: {agent.team or '(none)'}"]
        for name in sorted(agent.tools):
            described = _describe_tool(agent.tools[name], hooks.get((agent.name, name), ""))
            lines += [f"  {line}".rstrip() for line in described]
        lines.append("")
    lines.append(f"SHA-256 of the agents file: {file_digest or '(no file)'}")
    return "\n".join(lines)


def _describe_hook(hook: Callable[..., Any]) -> str:
    """Write out a hook's source, that of the functions of its module which it calls, and the numbers they name."""
    numbers: dict[str, str] = {}
    supplied = {}
    if isinstance(hook, functools.partial):
        supplied = {**hook.keywords, "(arguments)": hook.args}
        hook = hook.func
    if not inspect.isroutine(hook):
        hook = hook.__call__  # type: ignore[operator]
    functions = [hook]
    sources = []
    for function in functions:  # The list grows as the functions that these call are found.
        source = _source_of(function)
        named = _values_named(function, source)
        sources.append(source)
        numbers |= _numbers_among(named)
        for value in named.values():
            if _is_own_function(value, hook) and value not in functions:
                functions.append(value)
    numbers |= _numbers_among(supplied)
    return "\n".join([*sources, *(f"# {name} = {numbers[name]}" for name in sorted(numbers))])


def _describe_tool(tool: Tool[..., Any], hook: str) -> Iterator[str]:
    yield f"{tool.kind} {tool.name}"
    if not isinstance(tool, WriteTool):
        return
    for option in tool.OPTIONS:
        value = getattr(tool, option)
        yield f"  {option}: {sorted(value) if isinstance(value, frozenset) else value}"
    yield "  approvals:" if hook else "  approvals: 1, since it has no hook"
    yield from textwrap.indent(hook, "    ").splitlines()


def _source_of(function: Callable[..., Any]) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function)).rstrip()
    except (OSError, TypeError):
        return f"# The source of {getattr(function, '__qualname__', type(function).__qualname__)} is not available."


def _is_own_function(value: object, hook: object) -> bool:
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        return False
    return value.__module__ == getattr(hook, "__module__", None)


def _values_named(function: Callable[..., Any], source: str) -> dict[str, Any]:
    """Find what the names in a function stand for outside it, also such as `limits.REFUND` and `CONFIG["limit"]`."""
    owner = getattr(function, "__self__", None)
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(function):
        return {}
    code = function.__code__
    scope = {name: value for name, value in function.__globals__.items() if name not in code.co_varnames}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value.
            scope[name] = cell.cell_contents
    if owner is not None and code.co_argcount:
        scope[code.co_varnames[0]] = owner
    found = {ast.unparse(node): _value_of(node, scope) for node in _names_in(source, code.co_names)}
    parameters = inspect.signature(function).parameters.values()
    return found | {parameter.name: parameter.default for parameter in parameters}


def _names_in(source: str, compiled_names: Iterable[str]) -> list[ast.AST]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # The lines of a lambda need not be a whole statement.
        nodes = []
    # Where a hook takes one entry of a table by its key, the other entries are none of its rules.
    tables = {lookup[0] for lookup in map(_as_lookup, nodes) if lookup}
    kinds = ast.Name | ast.Attribute | ast.Subscript
    names = [node for node in nodes if (isinstance(node, kinds) or _as_lookup(node)) and node not in tables]
    return names or [ast.Name(name) for name in compiled_names]


def _as_lookup(node: ast.AST) -> tuple[ast.AST, Any] | None:
    """Give the table and the key of `TABLE["key"]` or `TABLE.get("key")`, and None for any other node."""
    match node:
        case ast.Subscript(table, ast.Constant(key)) | ast.Call(ast.Attribute(table, "get"), [ast.Constant(key), *_]):
            return table, key
    return None


def _value_of(node: ast.AST, scope: dict[str, Any]) -> object:
    """Give the value of an expression if it is known without running the hook, and otherwise None."""
    if lookup := _as_lookup(node):
        table, key = lookup
        held = _value_of(table, scope)
        with suppress(Exception):  # The key may be absent, and the hook may allow for that.
            if isinstance(held, Mapping):
                return held.get(key)
            if isinstance(held, list | tuple):
                return held[key]
    match node:
        case ast.Name(name):
            return scope.get(name)
        case ast.Attribute(owner, name):
            with suppress(Exception):  # A property may need a database, and no process may fail to start for that.
                return getattr(_value_of(owner, scope), name, None)
    return None


def _numbers_among(values: Mapping[str, Any]) -> dict[str, str]:
    spelled = {name: _spell(value) for name, value in values.items()}
    return {name: text for name, text in spelled.items() if text}


def _spell(value: object, depth: int = 0) -> str:
    """Write out a number, or a small table with `...` for each entry that is no number. Anything else gives ""."""
    if isinstance(value, _NUMBERS):
        return repr(value)
    if isinstance(value, Allowance):
        return f"Allowance({value.name!r}, limit={value.limit}, seconds={value.seconds}, otherwise={value.otherwise})"
    if depth and dataclasses.is_dataclass(value):  # A row of a table.
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if not isinstance(value, Mapping | list | tuple | set | frozenset):
        return ""
    if depth == _DEEPEST or not 0 < len(value) <= _MOST_ITEMS:
        return ""
    items = [_spell(item, depth + 1) for item in (value.values() if isinstance(value, Mapping) else value)]
    if not any(items):
        return ""
    items = [item or "..." for item in items]
    if isinstance(value, Mapping):
        if not all(isinstance(key, (str, *_NUMBERS)) for key in value):
            return ""
        items = [f"{key!r}: {item}" for key, item in zip(value, items, strict=True)]
    if isinstance(value, list | tuple):
        return f"[{', '.join(items)}]"
    return f"{{{', '.join(sorted(items))}}}"
