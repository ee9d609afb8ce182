"""Find what an account may see, and check what it may do."""

from dataclasses import replace

from django.db.models import QuerySet

from loops.actions.errors import Forbidden, Invalid, NotFound
from loops.audit import log as audit
from loops.models import Account, Actor, AnyActor, Operation, Right, Task
from loops.models.db import writing
from loops.runner import agent_registry
from loops.tools.agent import Agent, AnyAgent, ExternalAgent


class OutOfTeam(NotFound):
    """The thing exists, but is another team's. The caller sees a plain NotFound, and the audit log a refusal."""


def require(actor: AnyActor, right: Right, team: str | None = None) -> None:
    """Refuse an actor who lacks this right, or is not in this team. The system has no account, and may do anything."""
    if actor.account is None:
        return
    if actor.only_agent:
        raise Forbidden(f"This token reaches only the routes of the agent {actor.only_agent!r}.")
    if not actor.account.may(right):
        raise Forbidden(f"To {right.words} you need the role {' or '.join(right.roles)}.")
    if not actor.account.works_for(team):
        raise Forbidden(f"To {right.words} here you must be in the team {team}.")
    if right == Right.DECIDE and not actor.may_decide:
        raise Forbidden("This token was not made to decide. Make one with --may-decide.")


def require_caller(actor: Actor, agent_name: str, team: str | None = None) -> None:
    """Check access to the routes of an agent that runs elsewhere. Only here does a token for one agent get through."""
    if actor.only_agent == agent_name:
        actor = replace(actor, only_agent="")
    require(actor, Right.START, team)


def find_task(actor: Actor, task_id: str) -> Task:
    require(actor, Right.READ)
    with_id = Task.objects.filter(pk=task_id if task_id.isprintable() else "")
    if task := with_id.visible_to(actor.account).select_related("requester", "setup").first():
        return task
    raise _absent(with_id, "There is no such task.")


def find_operation(actor: Actor, operation_id: str) -> Operation:
    require(actor, Right.READ)
    with_id = Operation.objects.filter(pk=operation_id if operation_id.isprintable() else "")
    if operation := with_id.visible_to(actor.account).select_related("task__requester", "proposal").first():
        return operation
    raise _absent(with_id, "There is no such operation.")


def agents_for(account: Account) -> dict[str, AnyAgent]:
    return {name: agent for name, agent in agent_registry.agents().items() if account.works_for(agent.team)}


def model_agents_for(account: Account) -> dict[str, Agent]:
    return {name: agent for name, agent in agent_registry.model_agents().items() if account.works_for(agent.team)}


def find_agent(actor: AnyActor, name: str) -> Agent:
    """Find an agent whose loop runs here."""
    agent = _find_any_agent(actor, name)
    if isinstance(agent, Agent):
        return agent
    problem = f"The agent {name!r} runs elsewhere, and has no model here. It sends its calls to /agents/{name}/calls."
    raise Invalid(problem, fields={"agent": problem})


def find_external_agent(actor: Actor, name: str) -> ExternalAgent:
    """Find an agent that runs elsewhere. Each of its routes begins here."""
    require_caller(actor, name)
    agent = _find_any_agent(actor, name)
    if isinstance(agent, ExternalAgent):
        return agent
    raise NotFound(f"The agent {name!r} runs here. Only an ExternalAgent has this route.")


def record_refusal(actor: Actor, refusal: Exception, route: str, **ids: str) -> None:
    """Log a refusal of access, once the refused action's own transaction has rolled back."""
    if isinstance(refusal, Forbidden | OutOfTeam):
        with writing():
            audit.record("access.refused", actor, route=route, status=refusal.status, **ids)


def _absent(with_id: QuerySet, detail: str) -> NotFound:
    return OutOfTeam(detail) if with_id.exists() else NotFound(detail)


def _find_any_agent(actor: AnyActor, name: str) -> AnyAgent:
    visible = agents_for(actor.account) if actor.account else agent_registry.agents()
    if name in visible:
        return visible[name]
    refusal = OutOfTeam if name in agent_registry.agents() else NotFound
    raise refusal(f"There is no agent called {name[:80]!r}.")


def own_team(actor: AnyActor, where_to_name_one: str) -> str:
    """Return the team for what an account brings in without naming one. If the account has none, it is everyone's."""
    teams = actor.account.teams if actor.account else []
    if len(teams) > 1:
        raise Forbidden(f"You are in several teams, so name one {where_to_name_one}: {', '.join(teams)}.")
    return teams[0] if teams else ""
