"""The faults. They strike only processes and servers that the campaign itself started.

A worker is struck together with its children, as its container would be.
"""

import random
import signal
import threading
import time
from collections import Counter

from tests.faults.pace import LEASE, OUTAGE, STUCK_SECONDS, WRITE_TIMEOUT
from tests.faults.world import CHECKING, PAID, UNPAID
from tests.support.product import eventually

MOMENTS = (PAID, UNPAID, CHECKING, "anywhere")
_RUNNING_UNTIL = "SELECT running_until FROM loops_operation WHERE id = %s AND running_until IS NOT NULL"


class Chaos:
    def __init__(self, installation, bank, records, known, *, tempt, cause_payment, seed, workers):
        """`tempt(operation)` asks the product to conclude that a write did not happen.

        `cause_payment()` starts a task that pays at once, for the rare faults that must not find the bank idle.
        """
        self.installation, self.postgres, self.redis = installation, installation.postgres, installation.redis
        self.bank, self.records, self.known = bank, records, known
        self._tempt, self._cause_payment = tempt, cause_payment
        self.random, self.done = random.Random(seed), Counter()
        self.exits = []  # Of workers that ended by themselves.
        self._how_many_workers, self._frozen = workers, set()
        self.start_processes()

    def start_processes(self):
        self.workers = [self.installation.start_worker() for _ in range(self._how_many_workers)]
        self.server = self.installation.start_server()

    def stop_workers(self):
        self.known.wait_until_stored()
        while self.workers:
            self.workers.pop().kill()

    def stop_processes(self):
        self.stop_workers()
        self.server.kill()

    def supervise(self):
        """As a container's restart policy would: a worker that starts while a server is down exits."""
        for place, worker in enumerate(self.workers):
            if worker.poll() is not None:
                self.exits.append(worker.returncode)
                self.workers[place] = self.installation.start_worker()

    def schedule(self, count):
        """Every quick kind comes up in the first eight. Each hundred has one long outage and one slow tool."""
        weights = {self.kill: 10, self.freeze: 11, self.cut_connections: 9, self.flush_redis: 11}
        weights |= {self.restart_redis: 5, self.restart_postgres: 3, self.kill_server: 1}
        faults = self.random.sample(list(weights), len(weights))
        faults += self.random.choices(list(weights), list(weights.values()), k=count)
        outages = self.lose_both, self.lose_postgres, self.lose_redis
        for hundreds in range(count // 100 + 1):
            faults.insert(100 * hundreds + 1, outages[hundreds % len(outages)])
            faults.insert(100 * hundreds + 50, self.slow_tool)
        return faults[:count]

    def kill(self):
        candidates = self._awake()
        self.known.wait_until_stored(candidates)
        worker = self._at_any_moment("SIGKILL", lambda worker: worker.send_signal(signal.SIGKILL), candidates)
        self.replace(worker.pid)

    def replace(self, pid):
        """Kill this worker, if it still lives, and start another."""
        [worker] = [worker for worker in self.workers if worker.pid == pid]
        worker.kill()
        self.known.note_kill(pid)
        self.workers[self.workers.index(worker)] = self.installation.start_worker()

    def freeze(self):
        """Past its lease. Further faults strike meanwhile."""
        seconds = LEASE * self.random.uniform(1.3, 3)
        worker = self._at_any_moment("freeze", lambda worker: worker.send_signal(signal.SIGSTOP), self._awake())
        self._frozen.add(worker)
        threading.Timer(seconds, self._thaw, [worker]).start()

    def kill_server(self):
        self.server.kill()
        self.server = self.installation.start_server()
        self.done["web server killed"] += 1

    def cut_connections(self):
        self._at_any_moment("PostgreSQL connections cut", lambda _: self.installation.cut_connections(), self._awake())

    def flush_redis(self):
        self.redis.flush()
        self.done["Redis flushed"] += 1

    def restart_redis(self):
        self._without_redis("Redis restarted", self.random.uniform(0, 1))

    def lose_redis(self):
        self._without_redis(f"Redis away for {OUTAGE} s", OUTAGE)

    def restart_postgres(self):
        self._crash_postgres("PostgreSQL crashed", patience=1.5)
        time.sleep(self.random.uniform(0, 1))
        self.postgres.start()

    def lose_postgres(self):
        self._cause_payment()
        self._crash_postgres(f"PostgreSQL away for {OUTAGE} s", patience=10)
        time.sleep(OUTAGE)
        self.postgres.start()

    def lose_both(self):
        self._cause_payment()
        self._crash_postgres(f"PostgreSQL and Redis away for {OUTAGE} s", patience=10)
        self.redis.stop()
        time.sleep(OUTAGE)
        self.postgres.start()
        self.redis.start()

    def slow_tool(self):
        """Stall the next payment.

        No worker may be frozen: it could not say that its tool still runs, and the product then cannot know.
        """
        self.wait_for_thaw()
        with self.bank.holding(UNPAID, self._awake()) as hold:
            self._cause_payment()
            is_stalled = hold.reached.wait(15) and self.stall(hold)
        self.done["slow tool, " + ("paid long after its timeout" if is_stalled else "missed")] += 1

    def stall(self, hold):
        """Keep a payment until its time is long past, tempt the product to call it failed, and then let it through.

        The bank lets it through only while the worker's word stands that the tool still runs. Return False if the
        worker was too slow to give its word.
        """
        operation, given_up_at = hold.payment["operation"], hold.payment["deadline"] + WRITE_TIMEOUT
        eventually(lambda: time.time() > given_up_at or self.records.rows(_RUNNING_UNTIL, operation))
        rows = self.records.rows(_RUNNING_UNTIL, operation)
        if time.time() > given_up_at or not rows:
            return False
        time.sleep(max(given_up_at + 0.2 - time.time(), 0))
        self._tempt(operation)
        hold.deadline = rows[0]["running_until"].timestamp() - WRITE_TIMEOUT
        return time.time() < hold.deadline

    def wait_for_thaw(self):
        eventually(lambda: not self._frozen, STUCK_SECONDS)

    def _thaw(self, worker):
        worker.send_signal(signal.SIGCONT)
        self._frozen.discard(worker)

    def _without_redis(self, name, seconds):
        self.redis.stop()
        time.sleep(seconds)
        self.redis.start()
        self.done[name] += 1

    def _crash_postgres(self, name, patience):
        """As a payment is made, so that only one worker's memory holds its result."""
        crash = self.postgres.process.send_signal
        self._strike(name, PAID, patience, lambda _: crash(self.postgres.STOP), self._awake())
        self.postgres.stop()

    def _awake(self):
        """The workers that may be struck, by process id.

        All but one must have started. On a slow machine, workers could otherwise be killed faster than they start.
        """

        def awake():
            self.supervise()
            names = self.records.ids("SELECT name AS id FROM loops_workersign")
            pids = {int(name.rpartition(":")[2]) for name in names}
            started = [worker for worker in self.workers if worker.pid in pids]
            if len(started) < len(self.workers) - 1:
                return {}
            return {worker.pid: worker for worker in started if worker not in self._frozen}

        return eventually(awake, STUCK_SECONDS)

    def _at_any_moment(self, name, harm, candidates):
        moment = self.random.choice(MOMENTS)
        return self._strike(name, moment, 0 if moment == "anywhere" else 1.5, harm, candidates)

    def _strike(self, name, moment, patience, harm, candidates):
        """The bank strikes from inside a request, since a fault at a random time would seldom meet a write."""
        victims, struck, turn = [], threading.Event(), threading.Lock()
        bystander = list(candidates.values())[int(self.random.random() * len(candidates))]

        def strike(now, worker):
            with turn:
                if worker and not victims:
                    harm(worker)
                    victims.append(worker)
                    self.done[f"{name}, {now}"] += 1
                    struck.set()

        self.bank.on_visit = lambda now, pid: now == moment and strike(now, candidates.get(pid))
        struck.wait(patience)
        strike("anywhere", bystander)
        return victims[0]
