"""Why a task stopped, and what to try, in a sentence each."""

import re
from typing import NamedTuple

from loops.core.vocabulary import StopReason as Why
from loops.providers.credentials import MISSING_CREDENTIAL
from loops.providers.profiles import REFUSED_REGION


class Explanation(NamedTuple):
    happened: str
    advice: str = ""


EXPLANATIONS: dict[str, Explanation] = {
    Why.FINAL_ANSWER: Explanation("The model answered and asked for nothing more."),
    Why.REQUEST_BUDGET: Explanation(
        "The model was still calling tools on its last permitted request.",
        "Look for a call that repeats. If the work was sound, follow up or raise the budget’s requests.",
    ),
    Why.CALL_BUDGET: Explanation(
        "The model proposed more calls than one message may use.",
        "Follow up with a narrower question, or raise the budget’s calls.",
    ),
    Why.BATCH_LIMIT: Explanation(
        "One reply held too many calls, so none of them ran.",
        "Offer a tool that takes a list, or raise the budget’s batch.",
    ),
    Why.ARGUMENT_LIMIT: Explanation(
        "One call’s arguments were too long, so nothing in this reply ran.",
        "Have the tool take an id in place of the content, or raise the budget’s argument_bytes.",
    ),
    Why.HISTORY_LIMIT: Explanation(
        "The conversation grew too large to send.",
        "Start a new task. Have tools return less, or raise the budget’s history_bytes.",
    ),
    Why.TOKEN_BUDGET: Explanation(
        "The task has used all its tokens.", "Start a new task, or raise the budget’s tokens."
    ),
    Why.COST_BUDGET: Explanation(
        "The task has cost as much as it may.", "Start a new task, or raise the budget’s cost."
    ),
    Why.DEADLINE: Explanation(
        "The working time for this message ran out.",
        "See in the timeline where it went. Follow up to go on, or raise the budget’s seconds.",
    ),
    Why.TRUNCATED: Explanation(
        "The reply was cut off at the token limit, so none of it was used.",
        "Ask for less, or raise the model’s max_tokens.",
    ),
    Why.CONTENT_FILTER: Explanation(
        "The provider’s content filter stopped the reply.",
        "Reword the message, and look at what the tools returned.",
    ),
    Why.EMPTY_ANSWER: Explanation(
        "The model finished with no text and no call.", "Follow up and ask for the answer again."
    ),
    Why.INCONSISTENT_COMPLETION: Explanation(
        "The reply does not fit its finish reason or the request, so none of it was used.",
        "Check that the model’s profile suits this server.",
    ),
    Why.MALFORMED_CALL: Explanation(
        "A call was not well formed, so nothing in this reply ran.",
        "Follow up to try again. If this server leaves out ids, use the generic profile.",
    ),
    Why.DUPLICATE_CALL_ID: Explanation(
        "Two calls shared an id, so nothing in this reply ran.",
        "Follow up to try again. If this server repeats ids, use the generic profile.",
    ),
    Why.CALL_ID_CONFLICT: Explanation(
        "An earlier call’s id came back on a different call, so nothing in this reply ran.",
        "Follow up to try again. If this server reuses ids, use the generic profile.",
    ),
    Why.MARKUP_IN_ANSWER: Explanation(
        "The model wrote a tool call as text. It did not run, and it is no answer.",
        "Follow up to try again. On your own server, check its chat template and tool parser.",
    ),
    Why.PROVIDER_UNAVAILABLE: Explanation(
        "The provider gave no usable reply in any attempt.", "Retry once it is back. No tool runs again."
    ),
    Why.PROVIDER_AUTH: Explanation(
        "The provider refused the API key, or does not let it make this request.",
        "Read its message. Correct the key in the workers’ environment, restart them and retry.",
    ),
    Why.PROVIDER_BALANCE: Explanation("The account at the provider is out of credit.", "Top it up, then retry."),
    Why.PROVIDER_REJECTED: Explanation(
        "The provider refused the request.", "Read its message, correct the model’s settings and retry."
    ),
    Why.SESSION_IDLE: Explanation(
        "The outside agent made no call for 30 minutes.", "Have it call again, which continues the session."
    ),
    Why.CANCELLED: Explanation(
        "A person cancelled the task. Writes not yet sent were dropped.", "Follow up if it should go on after all."
    ),
    Why.AGENT_UNAVAILABLE: Explanation(
        "No worker served this agent in time.", "Start a worker whose COUNTERSIGN_AGENTS holds it, then follow up."
    ),
    Why.ANSWER_REJECTED: Explanation(
        "The agent’s own check rejected the answer.", "Follow up and say what is missing."
    ),
    Why.INTERNAL_ERROR: Explanation(
        "Countersign itself failed, or a tool or a hook crashed the process that worked on this task.",
        "Retry to go on. A developer can read the traceback here, if there is one, and report it.",
    ),
}
_NO_KEY = Explanation(
    "Nothing was sent, because the worker has no API key or header to send with it.",
    "Set that variable in the workers’ environment, restart them and retry.",
)
_REFUSED_REGION = Explanation(
    "The provider does not serve the region that the request came from.",
    "Another key will not help. Run the workers in a region that it serves, or use another provider, then retry.",
)


def explain(stop_reason: str, detail: str | None) -> Explanation | None:
    """Some causes share a stop reason and need different remedies. The stop's detail tells them apart."""
    detail = detail or ""
    if stop_reason == Why.PROVIDER_AUTH and detail.startswith(MISSING_CREDENTIAL):
        return _NO_KEY
    if stop_reason in (Why.PROVIDER_AUTH, Why.PROVIDER_REJECTED) and re.search(REFUSED_REGION, detail, re.IGNORECASE):
        return _REFUSED_REGION
    return EXPLANATIONS.get(stop_reason)
