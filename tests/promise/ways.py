"""The five ways in. Each plays the model of one ticket, and whatever program stands between it and Countersign.

A way tells the promise what it proposed, which messages have reached Countersign, and what the model was told. Where
it cannot do as the others would, it calls `day.ways_part()`, and check 4 compares no further.
"""

import asyncio
import json
import re
from itertools import count

import httpx
from django.utils import timezone

from console.server.asgi import application
from loops import Accepted, Agent, Budget, ExternalAgent, ToolError
from loops.actions import claims, recording
from loops.actions.errors import Conflict
from loops.ingest.proxy.bodies import Ending
from loops.models import Task
from loops.providers import scripted
from tests.promise import shop
from tests.promise.model import Conversation, Write, require, tick

CONTEXT = {"iban": shop.IBAN}
_numbers = count(1)


class Ticket:
    """One customer's conversation. All that is written in it holds its `word`, which an erasure must remove."""

    by_caller = False

    def __init__(self, day, agent, on_behalf_of):
        self.day, self.promise, self.agent, self.on_behalf_of = day, day.promise, agent, on_behalf_of
        self.number = next(_numbers)
        self.name, self.word = f"ticket-{self.number}", f"zebulon{self.number}x"
        self.conversation = Conversation(agent, authors={on_behalf_of})
        self.task = None
        self.writes = {}  # By call id.
        self.said = 0

    def next_message(self):
        self.said += 1
        return f"Message {self.said} from {self.word}. My card is {shop.CARD} and my account is {shop.IBAN}."

    def new_call_id(self):
        return f"call_{next(_numbers)}"

    def propose_unaware(self, calls):
        """The customer writes while the model thinks. A call with no messages counts as having seen that."""
        self.write()
        self.propose(calls)

    def catch_up(self):
        """Do what a caller does by itself. True if that may have given the workers something to do."""
        return False

    def report_what_is_late(self):
        """Whatever was held back reaches Countersign."""


class OwnLoop(Ticket):
    """Our loop asks the model whenever it can. Until the story gives it a reply, the model says that it is busy."""

    @staticmethod
    def declare(name, day, **options):
        def ask(request):
            return next(ticket for ticket in day.every_ticket if ticket.word in json.dumps(request)).reply_to(request)

        patient = Budget(requests=1000, calls=1000, retries=1000, seconds=10**7)
        return Agent(name, model=scripted.ScriptedModel(ask), budget=patient, **options)

    def open(self):
        self.next_reply, self.requests, self.last_request = None, [], ""
        body = {"agent": self.agent, "prompt": self.next_message(), "context": CONTEXT, "reference": self.name}
        self.task = self.day.ask("service", "tasks", body | {"on_behalf_of": self.on_behalf_of})["id"]
        self.promise.message_arrives(self.conversation, self.said)
        self.propose([])

    def propose_unaware(self, calls):
        self.propose(calls, meanwhile=self.write)

    def propose(self, calls, meanwhile=lambda: None):
        def reply(has_seen):
            meanwhile()
            now, made = tick(), []
            for call in calls:
                made.append(scripted.call(call.tool, shop.arguments_of(call), call_id=self.new_call_id()))
                self.writes[made[-1]["id"]] = Write(self.conversation, call, has_seen, now, is_fetched=True)
            return scripted.propose(*made, scripted.call("get_customer", {}))

        # The gate is sent a reply's calls one by one, so it cannot know that the first has a twin.
        subjects = [call.subject for call in calls if call.subject]
        if len({call.tool for call in calls}) < len(calls) or len(set(subjects)) < len(subjects):
            self.day.ways_part()
        self._give(reply)

    def answer(self):
        self._give(lambda _: scripted.answer(f"Goodbye, {self.word}. We have {shop.IBAN} on file."))

    def _give(self, reply):
        self.next_reply = reply
        Task.objects.filter(pk=self.task, due_at__isnull=False).update(due_at=timezone.now())
        self.day.work()
        if self.next_reply:  # The task has ended, or waits for its calls.
            self.day.ways_part()
        self.next_reply = None

    def reply_to(self, request):
        self.requests.append(request)
        reply, self.next_reply = self.next_reply, None
        return reply(len(_messages_in(request))) if reply else httpx.Response(503)

    def catch_up(self):
        while self.requests:
            request = self.requests.pop(0)
            heard = _messages_in(request)
            require(heard == list(range(1, len(heard) + 1)), f"the model was sent the messages {heard}")
            for message in request["messages"]:
                if message.get("tool_call_id") in self.writes:
                    self.promise.tell(self.writes[message["tool_call_id"]], json.loads(message["content"]))
            self.last_request = request
        return False

    def write(self, *, late=False, by="service", **options):
        """False if the message was refused."""
        if not self.day.tries(by, f"tasks/{self.task}/messages", {"content": self.next_message(), **options}):
            self.said -= 1
            if by == "service":  # Nobody can read what was refused, and it may have said "Do not refund".
                for write in self.writes.values():
                    write.ask_again()
            return False
        self.promise.message_arrives(self.conversation, self.said, from_customer=options.get("role") != "staff")
        return True

    def check_all_was_heard(self):
        """One last message brings along all that still wait, and the news of each transfer that came back."""
        self.write()
        self.propose([])
        require(len(_messages_in(self.last_request)) == self.said, "the model never got a message")
        bounced = [write for write in self.writes.values() if write.entry and write.entry.fate == "bounced"]
        told = json.dumps(self.last_request).count("accepted earlier has failed")
        require(told == len(bounced), f"{len(bounced)} transfers came back, and the model was told of {told}")


def _messages_in(request):
    return [int(number) for number in re.findall(r"Message (\d+) from", json.dumps(request))]


class Gate(Ticket):
    """An outside agent, which sends its history with each call and repeats its last call when the customer writes."""

    unseen = 0  # How many messages its model is behind.

    @classmethod
    def declare(cls, name, day, **options):
        return ExternalAgent(name, upstream="http://127.0.0.1:9/never-asked", **options)

    def open(self):
        self.history = [{"role": "user", "content": self.next_message()}]
        self.ids = {}  # The gate's own id for each write.
        self.send("get_customer", {}, self.new_call_id())
        self.day.work()

    def propose(self, calls, call_ids=None):
        for call, call_id in zip(calls, call_ids or [self.new_call_id() for _ in calls], strict=True):
            self.make(call, call_id)
            self.day.work()

    def propose_unaware(self, calls):
        before = list(self.history)
        self.write()
        after, self.history, self.unseen = self.history, before, 1
        self.propose(calls)
        self.history, self.unseen = after, 0

    def make(self, call, call_id):
        made = self.send(call.tool, shop.arguments_of(call), call_id)
        if made:
            self.writes[call_id] = write = Write(self.conversation, call, self.said - self.unseen, tick())
            self.ids[write] = made["id"]

    def send(self, tool, arguments, call_id):
        body = {"session": self.name, "call_id": call_id, "tool": tool, "arguments": json.dumps(arguments)}
        body |= {"context": CONTEXT, "on_behalf_of": self.on_behalf_of, "messages": self.messages()}
        made = self.day.tries("service", f"agents/{self.agent}/calls", body)
        if not made:  # The session is being cancelled.
            self.day.ways_part()
            return None
        self.task, self.last_call = made["task"], (tool, arguments, call_id)
        if body["messages"] and self.said > self.conversation.messages:
            self.promise.message_arrives(self.conversation, self.said)
        if call_id in self.writes:
            self.hear(self.writes[call_id], made["result"])
        return made

    def messages(self):
        return self.history

    def hear(self, write, result):
        if result is not None:
            self.promise.tell(write, result)

    def untold(self):
        return [write for write in self.ids if write.told is None]

    def may_have_news(self):
        return [write for write in self.untold() if write.state != "pending"]

    def catch_up(self):
        for write in self.may_have_news():
            self.hear(write, self.day.ask("service", f"calls/{self.ids[write]}")["result"])
        return False

    def write(self, *, late=False):
        self.history.append({"role": "assistant", "content": f"I have read message {self.said}."})
        self.history.append({"role": "user", "content": self.next_message()})
        if not late:
            self.report_what_is_late()

    def report_what_is_late(self):
        self.send(*self.last_call)

    def withdraw(self, write):
        self.hear(write, self.day.ask("service", f"calls/{self.ids[write]}/cancel", {})["result"])


class ByCaller(Gate):
    """It runs the tools itself, and sends only the end of its history."""

    by_caller = True

    def messages(self):
        return self.history[-3:]

    def catch_up(self):
        for write in self.may_have_news():
            call = self.day.ask("service", f"calls/{self.ids[write]}")
            self.hear(write, call["result"])
            if call["claimable"] and self._claim_and_run(write):
                return True
        return False

    def _claim_and_run(self, write):
        """The route would wait for a worker, so this takes its two steps with the worker's turn between them."""
        try:
            claim = claims.claim(self.day.engine.actor("service"), self.ids[write])
            self.day.let_workers_work()
            operation = claims.outcome(claim)
        except Conflict:
            return False
        if self.day.bank.mood == "stalls":  # Nobody can know that a caller's function still runs, so this one dies.
            self.day.bank.mood = "pays"
            self.day.ways_part()
            return False
        try:
            done = self.day.bank.enter(operation.pk, shop.call_of(operation.tool, json.loads(operation.exact_request)))
            report = {"ok": True, "data": done}
            if isinstance(done, Accepted):
                report = {"accepted": {"reference": done.reference}}
        except ToolError as error:
            report = {"ok": False, "error": {"code": error.code, "message": error.message}}
        except ConnectionError:
            report = {"unknown": True}
        self.report(write, report)
        return True

    def report(self, write, report):
        self.hear(write, self.day.ask("service", f"calls/{self.ids[write]}/report", report)["result"])


class Mcp(Gate):
    """An MCP client. Its calls have no ids and carry no messages, so the helpdesk reports those by their own route."""

    propose_unaware = Ticket.propose_unaware

    def open(self):
        self.history, self.ids = [{"role": "user", "content": self.next_message()}], {}
        self.day.alongside(lambda: self._call("get_customer", {}))  # A read is answered only once it has run.
        self.task = Task.objects.get(reference=self.name).pk
        self.report_what_is_late()

    def make(self, call, call_id):
        answer = self._call(call.tool, shop.arguments_of(call))
        if "joined" in answer:
            self.day.ways_part()
            self._hear_answer(next(write for write in self.untold() if write.proposed == call), answer)
        elif "request_id" in answer:
            self.writes[answer["request_id"]] = write = Write(self.conversation, call, self.said, tick())
            self.ids[write] = answer["request_id"]
        else:  # The session is being cancelled.
            self.day.ways_part()

    def catch_up(self):
        for write in self.may_have_news():
            self._hear_answer(write, self._call("check_request", {"request_id": self.ids[write]}))
        return False

    def _hear_answer(self, write, answer):
        answer.pop("joined", None)
        self.hear(write, answer if "ok" in answer else None)

    def write(self, *, late=False):
        super().write()

    def report_what_is_late(self):
        self.day.ask("service", f"agents/{self.agent}/messages", {"session": self.name, "messages": self.history})
        if self.said > self.conversation.messages:
            self.promise.message_arrives(self.conversation, self.said)

    def _call(self, tool, arguments):
        headers = {"Authorization": f"Bearer {self.day.token('service')}", "Countersign-Session": self.name}
        headers |= {"Countersign-Context": json.dumps(CONTEXT), "Countersign-On-Behalf-Of": self.on_behalf_of}
        headers |= {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}

        async def post():
            async with httpx.AsyncClient(transport=httpx.ASGITransport(application()), trust_env=False) as client:
                return await client.post(f"http://localhost/agents/{self.agent}/mcp?wait=0", json=body, headers=headers)

        event = re.findall(r"^data: (.+)$", asyncio.run(post()).raise_for_status().text, re.MULTILINE)[-1]
        return json.loads(json.loads(event)["result"]["content"][0]["text"])


class Recorded(Gate):
    """Its calls carry no messages. The conversation is known only from a recording, which may come late."""

    propose_unaware = Ticket.propose_unaware

    def open(self):
        self.history = [{"role": "user", "content": self.next_message()}]
        self.ids, self.unrecorded = {}, []
        call = scripted.call("get_customer", {}, call_id=self.new_call_id())
        self._ask_model(scripted.propose(call))
        self.send("get_customer", {}, call["id"])
        self.day.work()

    def messages(self):
        return None

    def propose(self, calls):
        made = [scripted.call(call.tool, shop.arguments_of(call), call_id=self.new_call_id()) for call in calls]
        self._ask_model(scripted.propose(*made), late=bool(self.unrecorded))
        super().propose(calls, [call["id"] for call in made])

    def write(self, *, late=False):
        self.history.append({"role": "user", "content": self.next_message()})
        self._ask_model(scripted.answer(f"I have read message {self.said}."), late=late)

    def _ask_model(self, reply, *, late=False):
        self.unrecorded.append((list(self.history), reply, self.said, timezone.now()))
        self.history.append(message := reply["choices"][0]["message"])
        for call in message.get("tool_calls", ()):
            self.history.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(CONTEXT)})
        if not late:
            self.report_what_is_late()

    def report_what_is_late(self):
        """What the proxy does with a request and its reply."""
        caller = recording.find_caller(self.day.engine.actor("service"), self.agent)
        while self.unrecorded:
            messages, reply, said, at = self.unrecorded.pop(0)
            body = json.dumps({"model": "m", "messages": messages}).encode()
            request = recording.read_request(caller, "chat/completions", body)
            begun = recording.begin(caller, request, self.name, at, patient=False)
            recording.finish(caller, request, begun, Ending(at, at, 200, json.dumps(reply).encode()))
            if said > self.conversation.messages:
                self.promise.message_arrives(self.conversation, said)


WAYS = {"loop": OwnLoop, "gate": Gate, "by_caller": ByCaller, "mcp": Mcp, "recorded": Recorded}
