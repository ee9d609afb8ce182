"""Store how a write's tool ended. This needs no lease: what the tool said is true, whoever holds the task by now."""

from loops.models import Operation
from loops.runner import outages, tasks
from loops.runner.invoke import Crashed, Ending
from loops.runner.writes import operations, outcomes


def record_ending(operation: Operation, ending: Ending, limit: int) -> float:
    """Only this process knows the result, so it keeps trying for as long as it lives. Returns the seconds for which the
    database was away."""
    result = outcomes.result_of_ending(ending, limit)

    def store() -> None:
        with tasks.locked(operation.task_id) as task:
            current = operations.of_task(task, operation.pk)
            if isinstance(ending, Crashed) and ending.under_way:
                outcomes.lose_contact(current, ending.trace)
                tasks.resume(task)
            elif not current.tool_ended:
                outcomes.record_tool_result(current, result, ending.trace if isinstance(ending, Crashed) else "")
                tasks.resume(task)

    # The log names how it ended, in case the process is killed before the database is back.
    return outages.outlast(store, f"operation={operation.pk} tool={type(ending).__name__.lower()}")
