"""During a deploy, workers have different versions of a tool. A write belongs to one that has the version approved."""

import os
import socket
from collections import defaultdict
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from loops.core.digests import digest
from loops.models import WorkerHeartbeat
from loops.runner import agent_registry
from loops.tools.tool import WriteTool

Fingerprints = dict[str, dict[str, str]]  # Of the write tools, by agent and then by tool.


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def heartbeat_seconds() -> float:
    return min(max(settings.LEASE_SECONDS / 3, 1), 5)


def heartbeat_lasts() -> timedelta:
    return timedelta(seconds=max(settings.LEASE_SECONDS, 15))


def fingerprints() -> Fingerprints:
    """Return the versions that this process started with, which name the queue that it reads.

    That of a tool which was unavailable then is empty, and stays so.
    """
    return {
        name: {
            tool.name: "" if tool.started_unavailable else tool.fingerprint
            for tool in agent.tools.values()
            if isinstance(tool, WriteTool)
        }
        for name, agent in agent_registry.agents().items()
    }


def queue_of(tools: Fingerprints) -> str:
    """Return the name of the queue that only workers with just these versions read."""
    return f"countersign-tools.{digest(tools)[:16]}"


def better_worker(agent: str, tool: str, fingerprint: str) -> WorkerHeartbeat | None:
    """Return a living worker that has this version of the tool, unless this process has it too."""
    own = agent_registry.agents()[agent].tools.get(tool)
    if isinstance(own, WriteTool) and not own.unavailable and own.fingerprint == fingerprint:
        return None
    # The write waits for that worker, so it must have missed fewer beats than the System page would let pass.
    if_it_beat_now = timezone.now() + heartbeat_lasts()
    margin = timedelta(seconds=max(settings.LEASE_SECONDS, 4 * heartbeat_seconds()))
    others = WorkerHeartbeat.objects.filter(alive_until__range=(if_it_beat_now - margin, if_it_beat_now + margin))
    for worker in others.exclude(pk=worker_name()):
        if worker.tools.get(agent, {}).get(tool) == fingerprint:
            return worker
    return None


def differences(workers: list[WorkerHeartbeat]) -> list[str]:
    """Return a warning for each write tool that workers of one agent have in different versions, or not at all."""
    by_agent = defaultdict(list)
    for worker in workers:
        for agent, tools in worker.tools.items():
            by_agent[agent].append(tools)
    return [
        f"Workers have different versions of the tool {tool} of the agent {agent}. An approved write goes to a worker "
        "that has its version, and is cancelled once there is none."
        for agent, declared in sorted(by_agent.items())
        for tool in sorted(set().union(*declared))
        if len({tools.get(tool) for tools in declared} - {""}) > 1
    ]
