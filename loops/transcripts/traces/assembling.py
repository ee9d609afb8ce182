"""Steps become one conversation. Each request repeats the history, and only what is new in it is added."""

from collections import Counter, defaultdict, deque
from itertools import islice
from typing import Any

from loops.core.histories import Aside, Setting, is_side_request, setting_of
from loops.core.sameness import sorted_text
from loops.transcripts.pairing import number_rounds, pair
from loops.transcripts.readers import read_entry
from loops.transcripts.request import add_tools
from loops.transcripts.traces.repeats import Seen, Stretch, first_reply_in
from loops.transcripts.traces.step import Step
from loops.transcripts.traces.tree import arrange
from loops.transcripts.transcript import Call, Message, Request, Result, Transcript
from loops.transcripts.unread import Known


def weave(format_name: str, steps: list[Step]) -> Transcript:
    """The steps are in order."""
    working = arrange(steps)
    messages: list[Message] = []
    threads: dict[str, _Thread] = {}
    run_calls: dict[str, Call] = {}  # By the id of the step in which each ran, which names any thread inside it.
    for step in working:
        if step.thread not in threads:
            threads[step.thread] = _Thread(step, messages, threads)
        if step.kind == "tool":
            run_calls[step.id] = threads[step.thread].add_run(step)
        else:
            threads[step.thread].add_request(step)
    for index, message in enumerate(messages):
        message.index, message.misread_before = index, False
        message.started_by = run_calls.pop(message.thread, None)
        for each in message.calls_and_results:
            each.needs_id, each.message_index = False, index
    number_rounds(messages, merge_adjacent=False)
    asked = [step for step in working if step.kind != "tool"]
    transcript = Transcript(format_name, messages, _request(asked), {"steps": [step.raw for step in steps]})
    transcript.conversation = next((step.conversation for step in steps if step.conversation), "")
    transcript.service = next((step.service for step in steps if step.service), "")
    transcript.refusal = asked[-1].error if asked else ""
    transcript.unread = _unread(steps, messages)
    cut = Counter(name for step in working for name in step.cut)
    transcript.cut_attributes = tuple(
        f"the attribute {name} of {count} span{'' if count == 1 else 's'}" for name, count in cut.items()
    )
    if working and not cut and not any(_has_content(message) for message in messages):
        transcript.capture_hint = working[0].capture_hint or "Turn on the recording of inputs and outputs."
    return transcript


def _unread(steps: list[Step], messages: list[Message]) -> tuple[str, ...]:
    """The steps around the requests mostly repeat their calls, but may hold the only record of one."""
    known = Known(messages)
    found = (
        f"the key {key} of the step {step.id}"
        for step in steps
        for key, value in step.beside.items()
        if not known.covers(key, value)
    )
    return tuple(islice(found, 3))


def _has_content(message: Message) -> bool:
    return bool(message.text or any(call.arguments not in ("", "{}") for call in message.calls))


def _request(asked: list[Step]) -> Request:
    request = Request(next((step.model for step in asked if step.model and not step.thread), ""))
    add_tools(request, [tool for step in asked for tool in step.tools], [])
    request.has_more_tools |= not all(step.has_all_tools for step in asked)
    return request


def _setting_of(step: Step, history: list[Message]) -> Setting:
    instructions = "".join(message.text for message in history if message.role == "system")
    return setting_of(instructions, map(str, step.tools))


def _read(entries: list[Any]) -> list[Message]:
    messages = []
    for entry in entries:
        _, message = read_entry(entry)
        for each in (message, *message.then):
            each.raw = entry
            messages.append(each)
            for call in each.calls:
                call.free_form = call.free_form or not call.arguments  # They were not recorded.
    return messages


def _words(text: str) -> str:
    """Tracers join a message's parts in different ways."""
    return "".join(text.split())


def _may_be_one(repeated: Call, own: Call) -> bool:
    """Of two calls with the same tool and arguments: whether their ids allow one to be a repeat of the other."""
    if not repeated.call_id or own.call_id in (None, repeated.call_id):
        return True
    # A Responses call has two ids, and OpenLLMetry writes the item's in one place and the call's in another.
    return repeated.call_id.startswith("fc_") != (own.call_id or "").startswith("fc_")


class _Thread:
    """The conversation of the main agent, or of one run of a sub-agent."""

    def __init__(self, first: Step, messages: list[Message], threads: dict[str, "_Thread"]) -> None:
        self.name, self.sub_agent, self.messages, self.threads = first.thread, first.sub_agent, messages, threads
        self.texts: Counter[tuple[str, str]] = Counter()
        self.unanswered: Counter[tuple[str, str]] = Counter()  # What was said since the model last replied.
        self.by_id: dict[tuple[str, str], list[Call]] = defaultdict(list)
        self.by_arguments: dict[tuple[str, str], list[Call]] = defaultdict(list)
        self.not_run: dict[str, deque[Call]] = defaultdict(deque)  # By tool: calls that no run has been matched to.
        self.makers: dict[Call, Message] = {}
        self.from_runs: set[Result] = set()  # Results that the model has not yet been seen to get.
        self.main: tuple[Step, list[Message]] | None = None  # The latest request that was not on the side.
        self.blank: Message | None = None  # The latest reply, if its content was not recorded.
        self.repeated = Stretch()

    def add_request(self, step: Step) -> None:
        history, seen = self._read_history(step.inputs)
        replies = _read(step.outputs)
        self._mark_if_on_the_side(step, history, replies)
        self._add_history(history, seen, step)
        if step.error:  # Some tracers give a failed request an empty reply.
            replies = [reply for reply in replies if reply.text or reply.calls or reply.reasoning or reply.unread]
        if not replies and not step.cut and (step.error or (step.inputs and not step.usage)):
            return
        replies = replies or [Message("assistant", raw={})]
        for message in replies:
            message.model = step.model or message.model
            if step.kind == "model":  # An agent's own span holds many replies, and the times of none.
                message.reply_id, message.started_at, message.at = f"{step.trace} {step.id}", step.started_at, step.at
            self._append(message)
        pair(replies)
        replies[-1].usage = step.usage or replies[-1].usage
        if len(texts := [message.text for message in replies if message.text]) > 1:
            self.texts["assistant", _words("".join(texts))] += 1
        self.blank = None if step.outputs else replies[0]

    def _read_history(self, entries: list[Any]) -> tuple[list[Message], Seen]:
        """A request's messages but for the stretch that earlier requests have brought, and what that stretch holds."""
        start = first_reply_in(entries, _read)
        if start is None:
            return _read(entries), Seen()
        joining = self.repeated.extend(entries[start:], _read)
        self._recognise(joining, self.repeated.seen)
        for message in joining:
            if message.role in ("user", "system") and not message.results:
                self.repeated.seen.texts[message.role, _words(message.text)] += 1
        return _read(entries[:start] + self.repeated.rest), self.repeated.seen.copy()

    def _mark_if_on_the_side(self, step: Step, history: list[Message], replies: list[Message]) -> None:
        """A request for a title has no span around it to say so, as a sub-agent has."""
        prompts = [message for message in history if message.role == "user"]
        known = [self.texts["user", _words(message.text)] for message in prompts]
        if self.main and not all(known):
            has_calls = any(message.calls for message in (*history, *replies))
            own, main = _setting_of(step, history), _setting_of(*self.main)
            if is_side_request(own, main, shares_a_turn=any(known), reaches_a_write=has_calls):
                for message in prompts:
                    message.aside_as = Aside.SIDE_REQUEST
                return
        self.main = step, history

    def add_run(self, step: Step) -> Call:
        call = self._call_of_run(step)
        if call is None:
            arguments = step.arguments or ""
            call = Call(step.call_id or None, step.name, arguments, free_form=not arguments.startswith("{"))
            if self.blank is None:
                raw = {"tool": step.name, "call_id": step.call_id, "arguments": step.arguments, "result": step.result}
                self._append(Message("assistant", at=step.started_at, raw=raw))
            maker = self.blank or self.messages[-1]
            maker.calls += (call,)
            self._register(call, maker)
            self.not_run[call.tool].pop()
        self._name(call, step.call_id)
        if not call.arguments and step.arguments:
            call.arguments = step.arguments
        if call.result is None:
            call.result = Result(call.call_id, call.tool, step.result or step.error, call=call)
            self.makers[call].results += (call.result,)
            self.from_runs.add(call.result)
        call.result.started_at, call.result.at = step.started_at, step.at
        call.result.is_error = call.result.is_error or bool(step.error)
        return call

    def _call_of_run(self, step: Step) -> Call | None:
        waiting = self.not_run[step.name]
        if step.call_id and (same := self.by_id.get((step.call_id, step.name))):
            found: Call | None = next((call for call in reversed(same) if call in waiting), None)
            if found is None:  # The same run, tried again or recorded twice.
                return same[-1]
        else:
            fitting = [call for call in waiting if not (call.call_id and step.call_id)]
            fitting = [call for call in fitting if call.result is None] or fitting
            wanted = sorted_text(step.arguments or "") if len(fitting) > 1 else None
            found = next((call for call in fitting if wanted and sorted_text(call.arguments) == wanted), None)
            found = found or next(iter(fitting), None)
        if found:
            waiting.remove(found)
        return found

    def _add_history(self, history: list[Message], seen: Seen, step: Step) -> None:
        pair(history)
        known, last_known = self._recognise(history, seen)
        last_reply = max((at for at, message in enumerate(history) if message.role == "assistant"), default=-1)
        pending = Counter(self.unanswered)
        for at, message in enumerate(history):
            is_new = at > last_known
            message.results = tuple(result for result in message.results if self._is_news(result, known, is_new))
            if message.role in ("user", "system") and not message.results:
                key = message.role, _words(message.text)
                seen.texts[key] += 1
                if at > last_reply and message.role == "user":  # The same words may be said again, in a later turn.
                    pending[key] -= 1
                    is_new = is_new and pending[key] < 0 and not (last_reply < 0 and self._goes_on(key, history))
                else:
                    is_new = is_new and seen.texts[key] > self.texts[key]
            elif message.role == "tool" or not is_new:
                is_new = bool(message.results)
                if is_new and at <= last_known:
                    message.role, message.text, message.reasoning, message.calls = "tool", "", "", ()
            if is_new and message.role == "assistant" and self.blank:
                self._fill_blank(self.blank, message)
            elif is_new:
                message.at = step.started_at if message.role == "user" and at > last_reply else None
                self._append(message)

    def _goes_on(self, key: tuple[str, str], history: list[Message]) -> bool:
        """A request that repeats the prompt and then gives results has only left the model's replies out."""
        return bool(self.texts[key]) and any(message.role == "tool" for message in history)

    def _recognise(self, history: list[Message], seen: Seen) -> tuple[dict[Call, Call], int]:
        """The thread's own call for each that the history repeats, and where the last reply that we have stands."""
        known: dict[Call, Call] = {}
        last = -1
        for at, message in enumerate(history):
            for call in message.calls:
                if own := self._own(call, seen.calls):
                    known[call], last = own, at
                    seen.calls.add(own)
                    self._name(own, call.call_id)
                    if own.call_id and own.call_id.startswith("fc_") and call.call_id != own.call_id:
                        self._rename(own, call.call_id)
            if message.role == "assistant" and message.text:
                key = "assistant", _words(message.text)
                seen.texts[key] += 1
                last = at if seen.texts[key] <= self.texts[key] and not message.calls else last
        return known, last

    def _own(self, call: Call, taken: set[Call]) -> Call | None:
        same: list[Call] = []
        if call.call_id:
            key = call.call_id, call.tool
            # After a handover, the history holds another agent's calls.
            others = (each for thread in self.threads.values() for each in thread.by_id.get(key, ()))
            same = self.by_id.get(key) or [each for each in others if each.arguments == call.arguments]
        if len(same) != 1:  # It has no id that we know, or its server gives one id to many calls.
            alike = self.by_arguments.get((call.tool, sorted_text(call.arguments)), [])
            same = [each for each in alike if _may_be_one(call, each)] or same
        return next((each for each in same if each not in taken), None)

    def _is_news(self, result: Result, known: dict[Call, Call], is_new: bool) -> bool:
        """Give a result of the history to the thread's own call. Returns whether it needs a message of its own."""
        own = known.get(result.call) if result.call else None
        if result.call is None and not result.repeats:  # The provider holds the earlier history.
            own = next((calls[-1] for (call_id, _), calls in self.by_id.items() if call_id == result.call_id), None)
        if own is None:
            return is_new
        if own.result is None:
            own.result, result.call = result, own
            return True
        if own.result in self.from_runs:  # What the model was told counts for more than what the tool returned.
            self.from_runs.remove(own.result)
            own.result.text = result.text or own.result.text
            own.result.is_error = own.result.is_error or result.is_error
        return False

    def _fill_blank(self, blank: Message, message: Message) -> None:
        blank.text, blank.reasoning, blank.raw, self.blank = message.text, message.reasoning, message.raw, None
        blank.calls, blank.results = blank.calls + message.calls, blank.results + message.results
        self.texts["assistant", _words(message.text)] += 1
        for call in message.calls:
            self._register(call, blank)

    def _append(self, message: Message) -> None:
        message.thread, message.sub_agent = self.name, self.sub_agent
        self.messages.append(message)
        key = message.role, _words(message.text)
        self.texts[key] += 1
        if message.role == "assistant":
            self.unanswered.clear()
        else:
            self.unanswered[key] += 1
        for call in message.calls:
            self._register(call, message)

    def _register(self, call: Call, maker: Message) -> None:
        self.makers[call] = maker
        self.not_run[call.tool].append(call)
        self.by_arguments[call.tool, sorted_text(call.arguments)].append(call)
        if call.call_id:
            self.by_id[call.call_id, call.tool].append(call)

    def _rename(self, call: Call, call_id: str | None) -> None:
        """The reply gave the item's id, and results will give this one."""
        if call_id:
            call.call_id = None
            self._name(call, call_id)

    def _name(self, call: Call, call_id: str | None) -> None:
        """Some tracers leave the id off a reply, and give it later."""
        if call_id and not call.call_id:
            call.call_id = call_id
            self.by_id[call_id, call.tool].append(call)
