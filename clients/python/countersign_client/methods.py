"""What a client can do. Each method is written once, as steps, which `Client` and `AsyncClient` both carry out."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from countersign_client import jsontext
from countersign_client.functions import report_of
from countersign_client.steps import Call, Calling, Request, Steps, asking


class Methods:
    def __init__(self, agent: str) -> None:
        self._agent = f"agents/{quote(agent, safe='')}"
        self._unreported: dict[str, str] = {}

    def tools(self) -> Steps[list[dict[str, Any]]]:
        """Fetch the agent's tools, as Chat Completions takes them."""
        return (yield from asking(Request(f"{self._agent}/tools")))["items"]

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str,
        *,
        session: str | int,
        call_id: str,
        run: Callable[..., Any] | None = None,
        context: Mapping[str, Any] | None = None,
        messages: Any = None,
        timeout: float | None = None,
        reference: str | None = None,
        url: str | None = None,
        on_behalf_of: str | None = None,
    ) -> Steps[dict[str, Any]]:
        """Wait for the call's result, through restarts of the server, and return what the model is to be told.

        The same `session` and `call_id` always mean the same call. `run` is the function of a `by_caller` tool.
        Raises Pending after `timeout` seconds, and GateError if the server refuses.
        """
        fields = {
            "session": session,
            "call_id": call_id,
            "tool": tool,
            "arguments": arguments if isinstance(arguments, str) else jsontext.dumps_arguments(arguments),
            "context": context,
            "messages": jsontext.plain_messages(messages),
            "reference": reference,
            "url": url,
            "on_behalf_of": on_behalf_of,
        }
        body = jsontext.dumps({name: value for name, value in fields.items() if value is not None})
        return Calling(run, timeout, self._unreported).steps(f"{self._agent}/calls", body)

    def resume(
        self, id: str, *, run: Callable[..., Any] | None = None, timeout: float | None = None
    ) -> Steps[dict[str, Any]]:
        """Go on as `call` does, with a call that the server has already. This can never propose a write."""
        return Calling(run, timeout, self._unreported).steps(_path_of(id), None)

    def get(self, id: str, wait: float = 0) -> Steps[Call]:
        """Fetch a call. `wait` holds the answer for so many seconds, until the call has a result or is claimable."""
        return asking(Request(_path_of(id), wait=wait))

    def cancel(self, id: str) -> Steps[Call]:
        """Withdraw a call unless it has been sent, and return it. Its `code` is NOT_RUN if it was withdrawn."""
        return asking(Request(f"{_path_of(id)}/cancel", "{}"))

    def ready(self, cursor: str | None = None, wait: float = 0) -> Steps[dict[str, Any]]:
        """List the writes that have become ready since `cursor`, as `{items, next}`. Keep `next` for the next time.

        `wait` holds the answer for so many seconds, until there is one.
        """
        return asking(Request(f"{self._agent}/calls", wait=wait, cursor=cursor))

    def add_messages(self, session: str | int, messages: Any) -> Steps[dict[str, Any]]:
        """Report the conversation with no call. A customer's new message takes back approvals of unsent writes.

        Returns `{task}`, which is None if there is no such session.
        """
        body = jsontext.dumps({"session": session, "messages": jsontext.plain_messages(messages)})
        return asking(Request(f"{self._agent}/messages", body))

    def report(self, id: str, ending: Any) -> Steps[Call]:
        """Say how a `by_caller` write ended, after its function returned `Accepted` or broke off. Returns the call.

        `ending` is what the function would have returned, or the ToolError that it would have raised.
        """
        return asking(Request(f"{_path_of(id)}/report", report_of(ending)))


def _path_of(id: str) -> str:
    return f"calls/{quote(id, safe='')}"
