"""Assemble the steps of a trace into one conversation.

A trace records most things several times. A call appears in the reply that made it, in the span of the tool that ran
it, and in the history of every later request. The transcript must hold it once. So the steps are taken in order of
time, and a `_Thread`, one for the main agent and one for each run of a sub-agent, remembers what it already holds:

- A *request* adds what is new in its history, and then its reply. A call is recognised by its id, or else by its tool
  and arguments. A text is recognised by its role and words, and is counted, since the same words may be said twice.
- A tool's *run* is matched to a call that has not yet run, and gives it its result and times. If no reply made such a
  call, the call is added.

Any record may lack ids or content, so each fills the gaps that the earlier ones left. Where a tool's span and a later
history differ on a result, the history wins, since it is what the model was told.
"""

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


def assemble(format_name: str, steps: list[Step]) -> Transcript:
    """Make one transcript of steps that are in order of time."""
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
        message.index = index
        message.misread_before = False
        message.started_by = run_calls.pop(message.thread, None)
        for each in message.calls_and_results:
            each.needs_id = False
            each.message_index = index
    number_rounds(messages, merge_adjacent=False)
    asked = [step for step in working if step.kind != "tool"]
    transcript = Transcript(format_name, messages, _request(asked), {"steps": [step.raw for step in steps]})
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
    """Words for up to three unread parts of steps that hold a call which the transcript lacks.

    The steps around the requests mostly repeat their calls, but may hold the only record of one.
    """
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
                if not call.arguments:  # They were not recorded, so lint must not ask that they be JSON.
                    call.free_form = True
    return messages


def _words(text: str) -> str:
    """A text without its white space, since tracers join a message's parts in different ways."""
    return "".join(text.split())


def _keep_only_results(message: Message) -> None:
    message.role = "tool"
    message.text = message.reasoning = ""
    message.calls = ()


def _may_be_one(repeated: Call, own: Call) -> bool:
    """Whether the ids of two calls with the same tool and arguments allow one to be a repeat of the other."""
    if not repeated.call_id or own.call_id in (None, repeated.call_id):
        return True
    # A Responses call has two ids, and OpenLLMetry writes the item's in one place and the call's in another.
    return repeated.call_id.startswith("fc_") != (own.call_id or "").startswith("fc_")


class _Thread:
    """The conversation of the main agent, or of one run of a sub-agent."""

    def __init__(self, first: Step, messages: list[Message], threads: dict[str, "_Thread"]) -> None:
        self.name = first.thread
        self.sub_agent = first.sub_agent
        self.messages = messages  # The transcript's, which all threads share.
        self.threads = threads
        self.texts: Counter[tuple[str, str]] = Counter()  # How often the thread holds each role and words.
        self.unanswered: Counter[tuple[str, str]] = Counter()  # What was said since the model last replied.
        self.by_id: dict[tuple[str, str], list[Call]] = defaultdict(list)  # By id and tool.
        self.by_arguments: dict[tuple[str, str], list[Call]] = defaultdict(list)  # By tool and arguments.
        self.not_run: dict[str, deque[Call]] = defaultdict(deque)  # By tool: calls that no run has been matched to.
        self.makers: dict[Call, Message] = {}  # The message that made each call.
        self.from_runs: set[Result] = set()  # Results that the model has not yet been seen to get.
        self.main: tuple[Step, list[Message]] | None = None  # The latest request that was not on the side.
        self.blank: Message | None = None  # The latest reply, if its content was not recorded.
        self.repeated = Stretch()

    def add_request(self, step: Step) -> None:
        """Add what is new in a request's history, and then its reply."""
        history, seen = self._read_history(step.inputs)
        replies = _read(step.outputs)
        self._mark_if_on_the_side(step, history, replies)
        self._add_history(history, seen, step)
        if step.error:  # Some tracers give a failed request an empty reply.
            replies = [reply for reply in replies if reply.text or reply.calls or reply.reasoning or reply.unread]
        if not replies:
            had_no_reply = step.error or (step.inputs and not step.usage)
            if had_no_reply and not step.cut:
                return
            replies = [Message("assistant", raw={})]  # A blank, which a later history may fill.
        for message in replies:
            message.model = step.model or message.model
            if step.kind == "model":  # An agent's own span holds many replies, and the times of none.
                message.reply_id = f"{step.trace} {step.id}"
                message.started_at = step.started_at
                message.at = step.at
            self._append(message)
        pair(replies)
        replies[-1].usage = step.usage or replies[-1].usage
        texts = [message.text for message in replies if message.text]
        if len(texts) > 1:  # A later history may give them as one message.
            self.texts["assistant", _words("".join(texts))] += 1
        self.blank = None if step.outputs else replies[0]

    def _read_history(self, entries: list[Any]) -> tuple[list[Message], Seen]:
        """Read a request's messages, less the stretch that earlier requests brought. Also give what that one holds."""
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
        """Mark the prompts of a side request, such as one for a title. Unlike a sub-agent, it has no span to say so."""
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
        """Give a tool's run to the call that asked for it, which is added if no reply made one. Returns that call."""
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
        self._fill_id(call, step.call_id)
        if not call.arguments and step.arguments:
            call.arguments = step.arguments
        if call.result is None:
            call.result = Result(call.call_id, call.tool, step.result or step.error, call=call)
            self.makers[call].results += (call.result,)
            self.from_runs.add(call.result)
        call.result.started_at = step.started_at
        call.result.at = step.at
        call.result.is_error = call.result.is_error or bool(step.error)
        return call

    def _call_of_run(self, step: Step) -> Call | None:
        """Find the call that a run answers, and note that it has run."""
        waiting = self.not_run[step.name]
        same_id = self.by_id.get((step.call_id, step.name)) if step.call_id else None
        if same_id:
            for call in reversed(same_id):
                if call in waiting:
                    waiting.remove(call)
                    return call
            return same_id[-1]  # The same run, tried again or recorded twice.
        # With no id to go by, prefer a call without a result, then one with the same arguments, then the oldest.
        fitting = [call for call in waiting if not (call.call_id and step.call_id)]
        fitting = [call for call in fitting if call.result is None] or fitting
        if not fitting:
            return None
        found = fitting[0]
        wanted = sorted_text(step.arguments or "") if len(fitting) > 1 else None
        if wanted:
            found = next((call for call in fitting if sorted_text(call.arguments) == wanted), found)
        waiting.remove(found)
        return found

    def _add_history(self, history: list[Message], seen: Seen, step: Step) -> None:
        """Add the messages of a history that the thread does not hold yet.

        They can only stand after the last reply that is recognised. The exception is a result, which is added wherever
        it stands if its call has none.
        """
        pair(history)
        known, last_known = self._recognise(history, seen)
        last_reply = max((at for at, message in enumerate(history) if message.role == "assistant"), default=-1)
        # Some tracers leave the replies out of a history. Its results then show that a known prompt is no new turn.
        omits_replies = last_reply < 0 and any(message.role == "tool" for message in history)
        pending = Counter(self.unanswered)
        for at, message in enumerate(history):
            may_be_new = at > last_known
            message.results = tuple(each for each in message.results if self._take_result(each, known, may_be_new))
            is_prompt = message.role == "user" and at > last_reply  # It is what the model is now to answer.
            if message.role in ("user", "system") and not message.results:
                key = message.role, _words(message.text)
                seen.texts[key] += 1
                if is_prompt:  # The same words may be said again in a later turn, so only the unanswered ones count.
                    pending[key] -= 1
                    is_new = may_be_new and pending[key] < 0 and not (omits_replies and self.texts[key])
                else:
                    is_new = may_be_new and seen.texts[key] > self.texts[key]
            elif may_be_new:
                is_new = message.role != "tool" or bool(message.results)
            else:
                is_new = bool(message.results)
                if is_new:
                    _keep_only_results(message)
            if is_new and message.role == "assistant" and self.blank:
                self._fill_blank(self.blank, message)
            elif is_new:
                message.at = step.started_at if is_prompt and message.role == "user" else None
                self._append(message)

    def _recognise(self, history: list[Message], seen: Seen) -> tuple[dict[Call, Call], int]:
        """Map each call that the history repeats to the thread's own, and find the last reply that the thread holds."""
        known: dict[Call, Call] = {}
        last = -1
        for at, message in enumerate(history):
            for call in message.calls:
                if own := self._own_call(call, seen.calls):
                    known[call] = own
                    last = at
                    seen.calls.add(own)
                    self._fill_id(own, call.call_id)
                    if own.call_id and own.call_id.startswith("fc_") and call.call_id != own.call_id:
                        self._replace_id(own, call.call_id)
            if message.role == "assistant" and message.text:
                key = "assistant", _words(message.text)
                seen.texts[key] += 1
                if seen.texts[key] <= self.texts[key] and not message.calls:
                    last = at
        return known, last

    def _own_call(self, call: Call, taken: set[Call]) -> Call | None:
        """The call that a history's call repeats, among those that the history has not yet `taken`."""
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

    def _take_result(self, result: Result, known: dict[Call, Call], is_new: bool) -> bool:
        """Give a result of the history to the thread's own call. Returns whether it needs a message of its own."""
        own = known.get(result.call) if result.call else None
        if result.call is None and not result.repeats:  # The provider holds the earlier history.
            own = next((calls[-1] for (call_id, _), calls in self.by_id.items() if call_id == result.call_id), None)
        if own is None:
            return is_new
        if own.result is None:
            own.result = result
            result.call = own
            return True
        if own.result in self.from_runs:  # What the model was told counts for more than what the tool returned.
            self.from_runs.remove(own.result)
            own.result.text = result.text or own.result.text
            own.result.is_error = own.result.is_error or result.is_error
        return False

    def _fill_blank(self, blank: Message, message: Message) -> None:
        """Give a reply whose content was not recorded the content that a later history shows."""
        blank.text = message.text
        blank.reasoning = message.reasoning
        blank.raw = message.raw
        blank.calls += message.calls
        blank.results += message.results
        self.blank = None
        self.texts["assistant", _words(message.text)] += 1
        for call in message.calls:
            self._register(call, blank)

    def _append(self, message: Message) -> None:
        message.thread = self.name
        message.sub_agent = self.sub_agent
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

    def _replace_id(self, call: Call, call_id: str | None) -> None:
        """Replace the id of a Responses item, which the reply gave, by the id that results will give."""
        if call_id:
            call.call_id = None
            self._fill_id(call, call_id)

    def _fill_id(self, call: Call, call_id: str | None) -> None:
        """Give a call an id if it has none. Some tracers leave it off the reply, and give it later."""
        if call_id and not call.call_id:
            call.call_id = call_id
            self.by_id[call_id, call.tool].append(call)
