"""Tell whether a tool's exception leaves its request on its way: a timeout or a lost connection does."""

import re
from asyncio import CancelledError
from collections.abc import Iterator
from http.client import IncompleteRead
from ssl import SSLError

from loops.tools.contract import LostContact

_KINDS = (LostContact, TimeoutError, ConnectionError, EOFError, CancelledError, IncompleteRead, SSLError)
# Client libraries share no base class for these, but they do share words. A false match only makes a person wait.
_NAMES = re.compile(
    "time_?d?out|deadline|connect|transport|network|socket|protocol|incomplete|chunked|payload|broken|closed"
    "|unavailable|gateway|rpcerror|urlerror|operationalerror|interfaceerror|maxretry|endofstream",
    re.IGNORECASE,
)
# A proxy gave up waiting, or lost its own connection. The service behind it may still be at work.
_STATUSES = (408, 502, 503, 504, 520, 522, 524)


def may_be_on_its_way(error: BaseException) -> bool:
    return any(map(_is_lost_contact, _causes(error, set())))


def _causes(error: object, met: set[int]) -> Iterator[BaseException]:
    """Yield the error and all behind it, even those hidden with `from None`, grouped, or passed as an argument."""
    if not isinstance(error, BaseException) or id(error) in met:
        return
    met.add(id(error))
    yield error
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for cause in (error.__cause__, error.__context__, *grouped, *error.args, *vars(error).values()):
        yield from _causes(cause, met)


def _is_lost_contact(error: BaseException) -> bool:
    if isinstance(error, _KINDS) or (type(error) is OSError and error.errno is not None):
        return True
    holders = (error, vars(error).get("response"))
    statuses = [getattr(it, name, None) for it in holders for name in ("status_code", "status", "http_status", "code")]
    for status in statuses:
        if isinstance(status, int) and 400 <= status < 600:
            return status in _STATUSES
    return any(_NAMES.search(kind.__name__) for kind in type(error).__mro__)
