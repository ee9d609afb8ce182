"""The loop: answer every call of the last round, then ask the model again."""

from loops.core.budget import Stop
from loops.models import AgentSnapshot, Task
from loops.models.transcript import result_of
from loops.runner import messages, reads, signals
from loops.runner.loop.ask import ask
from loops.runner.loop.batch import answer_calls
from loops.runner.loop.copies import load_history
from loops.runner.loop.history import History
from loops.runner.run import Run


def drive(run: Run) -> None:
    if last := run.task.rounds.order_by("number").last():
        answer_calls(run, last)
    setup = AgentSnapshot.of(run.agent)
    history = History(run.agent, run.task, load_history(run.task), is_sent=True)
    while True:
        run.yield_if_interrupted()
        run.wait_for_turn()
        if run.task.has_waiting_messages:
            _hear_messages(run, history)
        if run.task.is_eval:
            _stop_if_its_eval_has(run)
        if round_ := ask(run, history, setup):
            reads.run_reads(run, reads.next_reads(round_.proposed), reads.first_wave(run, round_.proposed))
            if not all(map(result_of, round_.proposed)):
                answer_calls(run, round_)
            history.add(round_)


def _hear_messages(run: Run, history: History) -> None:
    with run.progress():
        run.store_results()
        delivered = messages.deliver(run.task)
    run.restart_clock()
    for message in delivered:
        history.add(message)


def _stop_if_its_eval_has(run: Run) -> None:
    for _, why in signals.eval_asking.send(Task, task=run.task):
        if isinstance(why, Stop):
            run.stop(why)
