import argparse
import logging
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.db import connection
from django.urls import reverse
from django.utils import timezone
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from console.management import base
from console.management.terminal import printable
from console.templatetags.ui import duration, money
from loops.actions import evals, suites, trials
from loops.actions.errors import Refusal
from loops.core import jsontext
from loops.evals import files, results, spending
from loops.evals.models import Case, Run, Suite
from loops.evals.verdicts import Verdict
from loops.models import SYSTEM, Task
from loops.runner import tasks, worker
from loops.runner.scheduling import sweeper
from loops.tools.agent import Agent

FAILED, UNDECIDED = 1, 2
_GLANCE_SECONDS = 0.05


class Command(base.Command):
    help = (
        "Test an agent against what people approved, edited and rejected. "
        "No write runs. Exits 0 if all cases passed, 1 if any failed, and else 2."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("agent", help="the agent to test")
        source = parser.add_mutually_exclusive_group(required=True)
        source.add_argument("--task", action="append", metavar="ID", help="the cases of this task; it repeats")
        source.add_argument("--last", type=_count, metavar="N", help="those of the newest N tasks that hold any")
        source.add_argument("--suite", metavar="NAME", help="a suite that was made in the console")
        source.add_argument("--file", type=Path, metavar="CASES.jsonl", help="an exported suite; it needs no database")
        parser.add_argument("--of", metavar="AGENT", help="with --last: whose tasks; default: the agent's own")
        parser.add_argument("--repeat", type=_count, default=1, metavar="K", help="a case passes if all K tries do")
        parser.add_argument("--live-reads", action="store_true", help="run reads, in place of their recorded results")
        parser.add_argument("--max-cost", type=_amount, metavar="X", help="ask no more once this much is spent")
        parser.add_argument("--junit", type=Path, metavar="FILE", help="also write a JUnit XML report")
        parser.add_argument("--json", action="store_true", dest="as_json", help="print the report as JSON")
        parser.add_argument("--demo", action="store_true", help="use the agents and data of 'serve --demo'")

    def execute(self, *args: Any, **options: Any) -> str | None:
        """Exit with 2 on any error. To CI, 1 says that the agent has regressed, so nothing else may exit with it."""
        try:
            return super().execute(*args, **options)
        except CommandError as error:
            error.returncode = UNDECIDED
            raise
        except Exception:
            traceback.print_exc()
            raise SystemExit(UNDECIDED) from None

    def handle(self, *, agent: str, junit: Path | None, as_json: bool, **options: Any) -> None:
        if options["of"] and not options["last"]:
            raise CommandError("--of goes with --last.")
        sys.stdout = sys.stderr  # What the agents file and its tools print is not part of our output.
        tested = base.named_agent(agent)
        _write(junit, b"")  # Before anything is spent, and so that no earlier report is taken for this one.
        if not options["file"]:
            base.require_installation()
        base.migrate()
        logging.getLogger("loops").setLevel(logging.WARNING)
        source = _source(agent, options, self._name_left_out)
        has_cases = source.cases.exists() if isinstance(source, Suite) else bool(source)
        run = None
        if has_cases:
            run = evals.start(
                SYSTEM,
                agent,
                source,
                runs_on=tasks.THIS_PROCESS,
                repeat=options["repeat"],
                live_reads=options["live_reads"],
                max_cost=options["max_cost"],
            )
            _carry_out(run, tested)
        else:
            self.stderr.write("There is no case to run. A turn is a case once it has ended, with every write decided.")
        found = results.results_of(run) if run else []
        _write(junit, results.as_junit(found, agent, run.seconds if run else 0))
        if as_json:
            self.stdout.write(jsontext.dumps(results.as_json(found), indent=2))
        elif run:
            self._print(run, found, is_kept=not options["file"])
        verdicts = {result.verdict for result in found}
        if verdicts != {Verdict.PASSED}:
            raise SystemExit(FAILED if Verdict.FAILED in verdicts else UNDECIDED)

    def _name_left_out(self, task_id: str) -> None:
        self.stderr.write(f"{task_id} holds no case, and is left out.")

    def _print(self, run: Run, found: list[results.Result], is_kept: bool) -> None:
        for result in sorted(found, key=lambda result: result.verdict):
            if result.verdict != Verdict.PASSED:
                tries = f", passed {result.tries_passed} of {run.repeat} tries" if run.repeat > 1 else ""
                said = " ".join(result.case.mask.text(result.case.message.text).split())[:100]
                unreviewed = " (unreviewed)" if result.case.unreviewed else ""
                lines = [f"{result.verdict.upper()} {result.case}{tries}{unreviewed}"]
                lines += [f"  > {said}", *(f"  {results.in_words(each)}" for each in result.differences)]
                self.stdout.write("\n".join(map(printable, lines)) + "\n\n")
        counts = Counter(result.verdict for result in found)
        facts = [", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict)]
        if run.repeat > 1:
            passed = sum(result.tries_passed for result in found)
            made = len(found) * run.repeat
            facts.append(f"{passed:,} of {made:,} tries passed ({passed * 100 // made}%)")
        facts += filter(None, [f"{run.tokens:,} tokens" if run.tokens else "", money(run.cost), duration(run.seconds)])
        self.stdout.write(" · ".join(facts))
        if is_kept:
            self.stdout.write(f"{settings.PUBLIC_URL}{reverse('eval_run', args=[run.pk])}")


def _source(agent: str, options: dict[str, Any], left_out: Callable[[str], None]) -> Suite | list[Case]:
    if options["suite"] is not None:
        return suites.named(SYSTEM, options["suite"])
    if options["task"]:
        return evals.cases_in(SYSTEM, options["task"], left_out)
    if options["last"]:
        return evals.latest_cases(SYSTEM, options["of"] or agent, options["last"])
    try:
        with options["file"].open("rb") as file:
            return suites.import_cases(file.read(files.MAX_BYTES + 1))
    except (OSError, Refusal) as error:
        raise CommandError(f"{options['file']}: {error.strerror if isinstance(error, OSError) else error}") from error


def _carry_out(run: Run, agent: Agent) -> None:
    """Work on the run until it ends, with a progress bar.

    No other process may help, because a server on the same database may have another version of the agent.
    """
    guess = spending.estimate(Case.objects.filter(pk__in=run.trials.values("case")), agent, run.repeat)
    console = Console(stderr=True, highlight=False)
    console.print(f"About {guess.requests:,} requests and {money(guess.cost) or f'{guess.tokens:,} tokens'}.")
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    threads: dict[str, threading.Thread] = {}
    done = threading.Event()
    threading.Thread(target=_keep_in_hand, args=[run, done], daemon=True).start()
    try:
        with Progress(*columns, console=console, redirect_stdout=False) as progress:
            bar = progress.add_task(agent.name, total=run.trials.count())
            while not run.ended_at:
                trials.tend(run, agent)
                threads = _work_on_due(threads)
                progress.update(bar, completed=run.trials.exclude(verdict="").count())
                time.sleep(_GLANCE_SECONDS)
    except KeyboardInterrupt:
        trials.give_up(run, agent, "The command was interrupted.")
        raise
    finally:
        done.set()


def _work_on_due(threads: dict[str, threading.Thread]) -> dict[str, threading.Thread]:
    """Start a thread for each of this process's tasks that is due. Returns the live threads, by task id."""
    ours = Task.objects.filter(runs_on=tasks.THIS_PROCESS)
    sweeper.recover_tasks(list(ours.filter(lease_until__lte=timezone.now()).values_list("pk", "lease_until")))
    threads = {task_id: thread for task_id, thread in threads.items() if thread.is_alive()}
    for task_id in ours.filter(due_at__lte=timezone.now(), holder="").values_list("pk", flat=True):
        if task_id not in threads:
            threads[task_id] = threading.Thread(target=_work, args=[task_id], daemon=True)
            threads[task_id].start()
    return threads


def _work(task_id: str) -> None:
    worker.work(task_id)
    connection.close()


def _keep_in_hand(run: Run, done: threading.Event) -> None:
    while not done.wait(settings.LEASE_SECONDS / 4):
        trials.keep_in_hand(run)
        connection.close()


def _write(path: Path | None, report: bytes) -> None:
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(report)
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from error


def _count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 10**9):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _amount(text: str) -> Decimal:
    try:
        return Decimal(text.removeprefix("$"))
    except InvalidOperation:
        raise argparse.ArgumentTypeError(f"{text!r} is not an amount, such as 2.50") from None
