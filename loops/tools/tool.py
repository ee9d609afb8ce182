"""Tools, and the decorators that declare them.

A tool is a user's function with a *signature*, which holds the JSON Schema that the model is shown and validates what
the model sends. The signature comes from the function's types (`signature.py`) or from a given schema
(`schema_signature.py`). `bind` turns a call's text into arguments, and `enter` runs the function on them.

A `ReadTool` runs at once. A `WriteTool` waits for approval, and may have hooks that preview it, say who must approve
it, and find out how it ended. All that can be checked is checked when the tool is declared, so that a mistake stops the
program from starting, and does not wait until a person has approved a call.
"""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar, overload

import docstring_parser

from loops.core import schemas
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.checks import require_count, require_seconds
from loops.core.completion import ToolSpec
from loops.core.digests import digest
from loops.core.schemas import Schema
from loops.tools.contract import Context, ToolError
from loops.tools.schema_signature import SchemaSignature, for_the_wire
from loops.tools.signature import Arguments, FunctionSignature, Signature, context_parameter

P = ParamSpec("P")
R = TypeVar("R")
HookT = TypeVar("HookT", bound=Callable[..., Any])
UNAVAILABLE = "The tool is unavailable for now, because its server cannot be used."
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Bound:
    """A user's function, which is passed the Context only if it has a parameter for it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.context_parameter = context_parameter(function)

    def __call__(self, context: Context, keywords: dict[str, Any]) -> Any:
        if self.context_parameter:
            return self.function(**keywords, **{self.context_parameter: context})
        return self.function(**keywords)


class BoundToJson(Bound):
    """A function behind a JSON Schema gets its values as `json.loads` would give them."""

    def __call__(self, context: Context, keywords: dict[str, Any]) -> Any:
        return super().__call__(context, for_the_wire(keywords))


class Tool(Generic[P, R]):
    kind: ClassVar[str]
    do_not_call_in_templates = True  # Django calls whatever a template names, and that would run the tool.
    # Why the tool cannot be used: its MCP server was down at the start, so its schema is not known. This is empty
    # otherwise, and once it is empty it stays so.
    unavailable = ""
    started_unavailable = False

    def __init__(
        self,
        function: Callable[P, R],
        signature: Signature | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Schema | None = None,
        timeout: float = 30,
        version: str = "1",
        sensitive: Iterable[str] = (),
    ) -> None:
        """With a `signature` or `schema`, the function's types are not read, and its docstring is taken as it is."""
        if not (inspect.isroutine(function) or (isinstance(function, functools.partial) and name and schema)):
            raise TypeError(f"A tool is made from a function, not from {function!r}")
        functools.update_wrapper(self, function)
        self.name = getattr(function, "__name__", "") if name is None else name
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"Tool {self.name!r} must return its result, not yield it")
        if not (isinstance(self.name, str) and _NAME.fullmatch(self.name)):
            raise ValueError(f"Tool {self.name!r}: a name is 1 to 64 ASCII letters, digits, '_' or '-'")
        require_seconds(f"Tool {self.name!r}: timeout", timeout)
        self.timeout = float(timeout)
        self.version = str(version)
        self.sensitive = frozenset([sensitive] if isinstance(sensitive, str) else sensitive)
        self.description = inspect.getdoc(getattr(function, "func", function)) or ""
        self.enter = Bound(function) if schema is None else BoundToJson(function)
        if schema is None:
            self.signature = signature or self._read_signature(function)
        else:
            self.signature = self._read_schema(schema)
            self._require_arguments(self.enter, "function")
        if description is not None:
            self.description = str(description)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.enter.function(*args, **kwargs)

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.signature.schema)

    @property
    def fingerprint(self) -> str:
        """A digest that changes when an approval would no longer mean the same. Descriptions do not count."""
        return digest([self.name, self.version, schemas.without(self.signature.schema, "description")])

    def bind(self, text: str) -> Arguments:
        """Parse and validate the argument text of a call. Raises ArgumentError."""
        return self._validated(parse_arguments(text))

    def fresh(self, arguments: Arguments) -> dict[str, Any]:
        """Build the arguments' values anew. Each hook gets its own, so that none can change what another is shown."""
        return self._validated(copy.deepcopy(arguments.final)).keywords

    def _validated(self, given: dict[str, Any]) -> Arguments:
        if self.unavailable:
            raise ArgumentError(("", f"they cannot be checked. {UNAVAILABLE}"))
        try:
            return self.signature.bind(given)
        except ArgumentError:
            raise
        except ToolError as error:
            raise ArgumentError(("", error.message)) from None
        except Exception as error:
            raise ArgumentError(("", "the tool's own validation failed on them")) from error

    def _read_signature(self, function: Callable[..., Any]) -> Signature:
        docstring = docstring_parser.parse(self.description)
        if docstring.params:
            self.description = (docstring.description or "").strip()
        try:
            return FunctionSignature(function, {p.arg_name: p.description or "" for p in docstring.params})
        except TypeError as error:
            raise TypeError(f"Tool {self.name!r}: {error}") from None

    def _read_schema(self, schema: Schema) -> Signature:
        try:
            return SchemaSignature(schema)
        except ValueError as error:
            raise ValueError(f"Tool {self.name!r}: {error}") from None

    def _require_arguments(self, bound: Bound, what: str) -> None:
        """Check that a function can take the tool's arguments, so that it fails now and not after an approval."""
        names = list(self.signature.schema.get("properties", {}))
        parameters = inspect.signature(bound.function)
        if bound.context_parameter in names:
            raise TypeError(f"Tool {self.name!r}: {bound.context_parameter!r} is both an argument and the Context")
        if bound.context_parameter:
            names.append(bound.context_parameter)
        try:
            parameters.bind(**dict.fromkeys(names))
        except TypeError as error:
            raise TypeError(f"Tool {self.name!r}: its {what} must take the tool's arguments: {error}") from None
        if isinstance(self.signature, SchemaSignature):
            for name in self.signature.optional & parameters.parameters.keys():
                if parameters.parameters[name].default is inspect.Parameter.empty:
                    raise TypeError(f"Tool {self.name!r}: its {what} needs a default for optional {name!r}")


class ReadTool(Tool[P, R]):
    kind = "read"

    def __init__(
        self, function: Callable[P, R], signature: Signature | None = None, *, retries: int = 0, **options: Any
    ) -> None:
        super().__init__(function, signature, **options)
        require_count(f"Tool {self.name!r}: retries", retries, 0)
        self.retries = retries


class WriteTool(Tool[P, R]):
    kind = "write"
    # The options that the history of the rules records.
    OPTIONS = (
        *("version", "subject", "self_approval", "expires", "timeout", "by_caller", "sensitive", "free_text"),
        *("service_reference", "repeatable"),
    )

    def __init__(
        self,
        function: Callable[P, R],
        signature: Signature | None = None,
        *,
        subject: str | None = None,
        expires: float = 86400,
        self_approval: bool = False,
        repeatable: bool = False,
        by_caller: bool = False,
        free_text: Iterable[str] = (),
        service_reference: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(function, signature, **options)
        require_seconds(f"Tool {self.name!r}: expires", expires)
        for option, value in {"self_approval": self_approval, "repeatable": repeatable, "by_caller": by_caller}.items():
            if not isinstance(value, bool):
                raise ValueError(f"Tool {self.name!r}: {option} must be True or False, not {value!r}")
        self.subject = subject
        self.expires = float(expires)
        self.self_approval = self_approval
        self.repeatable = repeatable  # A conversation rightly has many of these, as it has of emails and tags.
        self.by_caller = by_caller  # The outside agent runs it, and this function is never entered.
        self.free_text = frozenset([free_text] if isinstance(free_text, str) else free_text)
        if service_reference is not None and not (isinstance(service_reference, str) and service_reference):
            raise ValueError(f"Tool {self.name!r}: service_reference must be the name of a field of its result")
        self.service_reference = service_reference
        self.hooks: dict[str, Bound] = {}
        self.check_declaration()

    def check_declaration(self) -> None:
        """Check that the options and hooks fit the tool's arguments. An unavailable tool is checked later."""
        if self.unavailable:
            return
        arguments = self.signature.schema.get("properties", {})
        if self.subject is not None and self.subject not in arguments:
            raise ValueError(f"Tool {self.name!r}: the subject {self.subject!r} is not one of its arguments")
        if unknown := self.free_text - arguments.keys():
            raise ValueError(f"Tool {self.name!r}: free_text names {min(unknown)!r}, which is not one of its arguments")
        for name, hook in self.hooks.copy().items():
            self._require_arguments(hook, f"{name} hook")

    def bind(self, text: str) -> Arguments:
        """Parse and validate a call's text, and build the values from its final form, with the defaults filled in.

        The final form is what is approved and stored, so it must be what runs. A default that is no valid input, as in
        `note: str = None`, cannot be written into it, and stays implied.
        """
        given = parse_arguments(text)
        final = self._validated(given).final
        while True:
            try:
                return Arguments(self._validated(final).keywords, final)
            except ArgumentError as error:
                misfits = {field.partition(".")[0] for field, _ in error.problems}
                reduced = _without_defaults(final, given, misfits)
                if reduced == final:
                    raise
                final = reduced

    @property
    def fingerprint(self) -> str:
        parts = [super().fingerprint, self.subject]
        if self.by_caller:
            parts.append("by_caller")
        return digest(parts)

    def preview(self, hook: HookT) -> HookT:
        """Declare what an approver reads: the hook returns a Preview, or raises ToolError to refuse the call."""
        return self._attach("preview", hook)

    def approvals(self, hook: HookT) -> HookT:
        """Declare how many people must approve: the hook returns a whole number from 0 up."""
        return self._attach("approvals", hook)

    def reconcile(self, hook: HookT) -> HookT:
        """Declare how to learn an unknown outcome: the hook returns the result, raises ToolError, or returns None."""
        return self._attach("reconcile", hook)

    def _attach(self, name: str, hook: HookT) -> HookT:
        if name in self.hooks:
            raise ValueError(f"Tool {self.name!r} has two {name} hooks")
        bound = Bound(hook)
        if not self.unavailable:
            self._require_arguments(bound, f"{name} hook")
        self.hooks[name] = bound
        return hook


def _without_defaults(final: dict[str, Any], given: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """Put the named arguments back as they were given, and leave out those of them that were not given."""
    reduced = {}
    for name, value in final.items():
        if name not in names:
            reduced[name] = value
        elif name in given:
            reduced[name] = given[name]
    return reduced


@overload
def read_tool(function: Callable[P, R], /) -> ReadTool[P, R]: ...
@overload
def read_tool(
    *,
    name: str = ...,
    description: str = ...,
    schema: Schema = ...,
    timeout: float = ...,
    version: str = ...,
    sensitive: Iterable[str] = ...,
    retries: int = ...,
) -> Callable[[Callable[P, R]], ReadTool[P, R]]: ...
def read_tool(function: Any = None, /, **options: Any) -> Any:
    """Declare a tool that changes nothing. It runs without approval, and may run again after a crash."""
    return functools.partial(ReadTool, **options) if function is None else ReadTool(function, **options)


@overload
def write_tool(function: Callable[P, R], /) -> WriteTool[P, R]: ...
@overload
def write_tool(
    *,
    name: str = ...,
    description: str = ...,
    schema: Schema = ...,
    timeout: float = ...,
    version: str = ...,
    sensitive: Iterable[str] = ...,
    subject: str | None = ...,
    expires: float = ...,
    self_approval: bool = ...,
    repeatable: bool = ...,
    by_caller: bool = ...,
    free_text: Iterable[str] = ...,
    service_reference: str | None = ...,
) -> Callable[[Callable[P, R]], WriteTool[P, R]]: ...
def write_tool(function: Any = None, /, **options: Any) -> Any:
    """Declare a tool that changes something. It waits for approval, and is entered at most once."""
    return functools.partial(WriteTool, **options) if function is None else WriteTool(function, **options)
