"""Drives the engine in the test's own process, so that a test decides what happens between any two steps."""

from datetime import timedelta

from django.test import Client
from django.utils import timezone

from loops import Agent, Model
from loops.actions import accounts, decisions, tasks
from loops.models import SYSTEM, Account, Actor, Operation, Task
from loops.models.review import Review
from loops.models.transcript import describe_call, load_transcript, rounds_of
from loops.runner import agent_registry, worker
from loops.runner.scheduling import sweeper
from loops.runner.writes import reconcile


class Engine:
    PASSWORD = "a-password-for-tests"

    def __init__(self, provider):
        self.provider = provider
        self._real_now, self._skipped = timezone.now, timedelta()

    def __enter__(self):
        timezone.now = lambda: self._real_now() + self._skipped
        return self

    def __exit__(self, *_):
        timezone.now = self._real_now
        agent_registry.agents().clear()

    def serve(self, *tools, name="shop", model=None, **options):
        """Serve an agent, in place of any other of its name. `model` holds options for its Model."""
        model = Model("deepseek-flash", base_url=self.provider.url, **(model or {}))
        agent_registry.agents()[name] = Agent(name, model=model, tools=tools, **options)
        return agent_registry.agents()[name]

    def actor(self, name, *roles, teams=(), groups=()):
        """The account is made on first use; without roles, its name is its role."""
        account = Account.objects.filter(username=name).first()
        return Actor(account or accounts.create(SYSTEM, name, self.PASSWORD, roles or [name], teams, groups))

    def client(self, name, *roles, **access):
        """A Django test client, signed in."""
        client = Client()
        client.force_login(self.actor(name, *roles, **access).account, "django.contrib.auth.backends.ModelBackend")
        return client

    def api(self, name, *roles, may_decide=True, **access):
        """A Django test client that sends a token."""
        token = accounts.issue_token(SYSTEM, self.actor(name, *roles, **access).account, may_decide=may_decide)
        return Client(headers={"Authorization": f"Bearer {token}"})

    def start(self, *replies, agent="shop", prompt="Please help.", by=None, **options):
        self.provider.script += replies
        return tasks.start(by or self.actor("operator"), agent, prompt, **options)

    def run(self, *replies, **options):
        """Start a task, and work until it ends or waits."""
        return self.work(self.start(*replies, **options))

    def work(self, task=None):
        """Do what is due now, as a worker would. Returns the task, refreshed."""
        sweeper.recover_tasks()
        sweeper.expire_operations()
        sweeper.wake_queued_writes()
        sweeper.escalate_operations()
        for accepted in reconcile.accepted_and_due():
            reconcile.check_accepted(accepted)
        due = Task.objects.filter(holder="", agent__in=agent_registry.agents()).order_by("due_at")
        while first := due.filter(due_at__lte=timezone.now()).first():
            worker.work(first.pk)
        if task:
            task.refresh_from_db()
        return task

    def pass_time(self, seconds):
        self._skipped += timedelta(seconds=seconds)

    def hurry(self, task):
        """Skip a back-off, and work."""
        task.operations.filter(retry_at__isnull=False).update(retry_at=timezone.now())
        Task.objects.filter(pk=task.pk, due_at__isnull=False).update(due_at=timezone.now())
        return self.work(task)

    def approve(self, operation, by="approver"):
        """Approve the operation as it was last read, beside today's warnings, and work. Returns it, refreshed."""
        seen = Review(Operation.objects.get(pk=operation.pk)).seen
        decisions.approve(self.actor(by, "approver"), operation.pk, operation.digest, seen=seen)
        self.work()
        operation.refresh_from_db()
        return operation

    def calls(self, task):
        """The task's calls, as the API gives them."""
        return [describe_call(p) for round_ in rounds_of(load_transcript(task)) for p in round_.proposed]
