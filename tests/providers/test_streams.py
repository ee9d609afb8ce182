import json
import threading
import time

import pytest

from loops.core.completion import Completion, Draft, Failure, ProposedCall
from loops.providers.limit import Cancellation
from tests.providers.loopback import DONE, chunked, data, delta, fragment, until_hung_up, whole

CALL = fragment(0, '{"n": 1}', "a", "echo")
FINISH = delta("tool_calls")


def streamed(server, *pieces, cut=False, **options):
    return server.exchange(chunked(pieces, cut=cut), stream=True, **options).outcome


ASSEMBLIES = {
    "a new id at one index": ([(0, "{}", "a", "x"), (0, "{", "b", "x"), (0, "}")], ["a x {}", "b x {}"]),
    "ids interleaved at one index": (
        [(0, "{", "a", "x"), (0, "[", "b", "y"), (0, "}", "a"), (0, "]", "b")],
        ["a x {}", "b y []"],
    ),
    "no index": (
        [(None, "{", "a", "x"), (None, "[", "b", "y"), (None, "]"), (None, "}", "a")],
        ["a x {}", "b y []"],
    ),
    "empty ids and names overwrite nothing": ([(0, "{", "a", "x"), (0, "}", "", "")], ["a x {}"]),
    "id and name repeated": ([(0, '{"a":', "a", "x"), (0, "{}", "a", "x"), (0, "}", "a", "x")], ['a x {"a":{}}']),
    "a late id": ([(0, "{", None, "x"), (0, "}", "a")], ["a x {}"]),
    "one id at two indexes": ([(0, "{", "a", "x"), (1, "[", "a", "x"), (0, "}", "a")], ["a x {}", "a x ["]),
    "whole calls with one id and index": ([(0, "{}", "a", "x"), (0, "{}", "a", "x")], ["a x {}", "a x {}"]),
    "whole calls with neither": ([(None, "{}", "", "x"), (None, "{}", "", "y")], [" x {}", " y {}"]),
    "a huge index": ([(10**8, "{}", "a", "x")], ["a x {}"]),
    "arguments as an object": ([(0, {"n": 1}, "a", "x")], ['a x {"n": 1}']),
    "a surrogate pair cut in two": ([(0, "\ud83d", "a", "x"), (0, "\ude00")], ["a x 😀"]),
}


@pytest.mark.parametrize("fragments, expected", ASSEMBLIES.values(), ids=ASSEMBLIES)
def test_fragments_find_their_call(server, fragments, expected):
    calls = streamed(server, *(fragment(*piece) for piece in fragments), FINISH).calls
    assert [f"{call.call_id} {call.name} {call.arguments}" for call in calls] == expected


@pytest.mark.parametrize("cut", [False, True])
def test_only_a_finish_reason_completes_a_stream(server, cut):
    assert isinstance(streamed(server, CALL, FINISH, cut=cut), Completion)
    assert isinstance(streamed(server, CALL, FINISH, b'data: {"usa', cut=cut), Completion)
    for pieces in ([CALL], [CALL, DONE], [CALL, DONE, FINISH]):
        failure = streamed(server, *pieces, cut=cut)
        assert (failure.stop_reason, failure.possibly_billed) == (None, True)


def test_done_ends_a_stream_that_the_server_keeps_open(server):
    cancelled = Cancellation()
    guard = threading.Timer(10, cancelled.set)
    guard.start()
    assert streamed(server, CALL, FINISH, DONE, until_hung_up, cancelled=cancelled).calls
    guard.cancel()
    assert not cancelled.is_set()


def test_an_error_after_the_finish_reason_wins(server):
    assert streamed(server, CALL, FINISH, data({"error": {"message": "Late"}}), DONE) == Failure("Late")


def test_a_later_chunk_cannot_undo_length(server):
    assert streamed(server, CALL, delta("length"), FINISH).finish_reason == "length"


def test_a_garbled_event_is_never_skipped(server):
    pieces = fragment(0, '{"n": 1', "a", "echo"), fragment(0, ".")[:-9] + b"\n\n", fragment(0, "00}"), FINISH
    assert "not JSON" in streamed(server, *pieces).message


def test_a_server_may_answer_a_stream_whole(server):
    body = b"\n\n" + json.dumps({"choices": [{"finish_reason": "stop", "message": {"content": "Hi"}}]}).encode()
    assert server.exchange(whole(body), stream=True).outcome.text == "Hi"


def test_opaque_fields_survive_a_stream(server):
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
    details = [text | {"text": "a"}, text | {"text": "b"}, text | {"signature": "s"}, sealed, sealed]
    pieces = [delta(reasoning_details=[detail]) for detail in details]
    signed = fragment(0, "{}", "a", "echo", extra_content={"sign": 1})
    message = json.loads(streamed(server, *pieces, delta(reasoning="ab"), signed, FINISH).message)
    assert message["reasoning_details"] == [text | {"text": "ab", "signature": "s"}, sealed, sealed]
    assert (message["reasoning"], message["tool_calls"][0]["extra_content"]) == ("ab", {"sign": 1})


FORMING = {
    "chat": [delta(reasoning_content="secret"), *[delta(content="x")] * 50, fragment(0, '{"n', "a", "echo")],
    "responses": [
        data({"type": "response.reasoning_text.delta", "delta": "secret"}),
        *[data({"type": "response.output_text.delta", "delta": "x"})] * 50,
        data({"type": "response.output_item.added", "item": {"type": "function_call", "call_id": "a", "name": "echo"}}),
        data({"type": "response.function_call_arguments.delta", "delta": '{"n'}),
    ],
}


@pytest.mark.parametrize("api", FORMING)
def test_drafts_are_few_and_catch_up_while_the_server_is_silent(server, api):
    drafts, threads, cancelled = [], set(), Cancellation()

    def on_draft(draft):
        drafts.append(draft)
        threads.add(threading.current_thread())
        if draft.calls and draft.calls[0].arguments:
            cancelled.set()

    started = time.monotonic()
    failure = streamed(server, *FORMING[api], until_hung_up, api=api, on_draft=on_draft, cancelled=cancelled)
    seconds = time.monotonic() - started
    forming = ProposedCall("a", "echo", '{"n', drafts[-1].calls[0].kind)
    assert drafts[-1] == Draft("x" * 50, (forming,), thinking=api == "chat")
    assert (failure.message, threads) == ("The request was cancelled.", {threading.current_thread()})
    assert len(drafts) <= 1 + seconds / 0.08  # However slowly the pieces come, drafts keep this far apart.


def test_what_on_draft_raises_reaches_the_caller(server):
    def on_draft(_):
        raise TimeoutError("the caller's own")

    with pytest.raises(TimeoutError, match="the caller's own"):
        streamed(server, CALL, until_hung_up, on_draft=on_draft)
