"""The faults. They strike only processes and servers that the campaign itself started."""

import math
import random
import signal
import threading
import time
from collections import Counter, defaultdict

from tests.support.product import eventually

PAID = "after the bank pays"
MOMENTS = (PAID, "before the bank pays", "while it checks", "anywhere")
TIME_TO_STORE = 10  # A worker that knows a result, and is left in peace for this long, must have stored it.
_CUT = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'db\\_%'"


class Chaos:
    def __init__(self, product, postgres, redis, bank, *, seed, lease, outage):
        self.product, self.postgres, self.redis, self.bank = product, postgres, redis, bank
        self.lease, self.outage, self.random, self.done = lease, outage, random.Random(seed), Counter()
        self.server = product.serve("--no-worker")
        self.workers = [product.spawn("worker") for _ in range(3)]
        self.exits = []  # Of workers that ended by themselves.
        self._troubles = defaultdict(list)  # From when to when, by the process id; under None, for all of them.

    def schedule(self, count):
        """Every kind comes up in the first nine. One fault in a hundred is a long outage."""
        weights = {self.kill: 10, self.freeze: 11, self.cut_connections: 9, self.flush_redis: 11}
        weights |= {self.restart_redis: 5, self.restart_postgres: 3, self.kill_server: 1}
        faults = self.random.sample(list(weights), len(weights))
        faults += self.random.choices(list(weights), list(weights.values()), k=count)
        for place in range(1, count, 200):
            faults.insert(place, self.lose_postgres)
        for place in range(8, count, 200):
            faults.insert(place, self.lose_redis)
        return faults[:count]

    def kill(self):
        worker = self._at_any_moment("SIGKILL", lambda worker: self._signal(worker, signal.SIGKILL, math.inf))
        worker.wait()
        self.workers[self.workers.index(worker)] = self.product.spawn("worker")

    def freeze(self):
        """Past its lease. Further faults strike meanwhile."""
        seconds = self.lease * self.random.uniform(1.3, 3)
        worker = self._at_any_moment("freeze", lambda worker: self._signal(worker, signal.SIGSTOP, seconds))
        threading.Timer(seconds, worker.send_signal, [signal.SIGCONT]).start()

    def kill_server(self):
        self.server.kill()
        self.server.wait()
        self.server = self.product.serve("--no-worker")
        self.done["web server killed"] += 1

    def cut_connections(self):
        self._at_any_moment("PostgreSQL connections cut", lambda _: self.postgres.query(_CUT))
        self._troubles[None].append((time.time(), time.time() + 1))

    def flush_redis(self):
        self.redis.flush()
        self.done["Redis flushed"] += 1

    def restart_redis(self):
        self._without_redis("Redis restarted", self.random.uniform(0, 1))

    def lose_redis(self):
        self._without_redis(f"Redis away for {self.outage:g} s", self.outage)

    def restart_postgres(self):
        self._without_postgres("PostgreSQL crashed", self.random.uniform(0, 1), patience=1.5)

    def lose_postgres(self):
        """As a payment is made, so that only one worker's memory holds its result."""
        self._without_postgres(f"PostgreSQL away for {self.outage:g} s", self.outage, patience=30)
        time.sleep(TIME_TO_STORE + 1)

    def supervise(self):
        """As a container's restart policy would: a worker that starts while a server is down exits."""
        for place, worker in enumerate(self.workers):
            if worker.poll() is not None:
                self.exits.append(worker.returncode)
                self.workers[place] = self.product.spawn("worker")

    def could_store(self, pid, since):
        """Whether the process had its time since then: alive, not frozen, and with a database."""
        peace, now = 0, time.time()
        for start, end in sorted([*self._troubles[pid], *self._troubles[None], (now, now)]):
            peace, since = peace + max(start - since, 0), max(since, end)
        return peace >= TIME_TO_STORE

    def _signal(self, worker, number, seconds):
        self._troubles[worker.pid].append((time.time(), time.time() + seconds))
        worker.send_signal(number)

    def _without_redis(self, name, seconds):
        self.redis.stop()
        time.sleep(seconds)
        self.redis.start()
        self.done[name] += 1

    def _without_postgres(self, name, seconds, patience):
        self._strike(name, PAID, patience, lambda _: self.postgres.process.send_signal(self.postgres.STOP))
        began = time.time()
        self.postgres.stop()
        time.sleep(seconds)
        self.postgres.start()
        self._troubles[None].append((began, time.time()))

    def _awake(self):
        """Two must have started. On a slow machine, workers could otherwise be killed faster than they start."""
        self.supervise()
        signs = self.postgres.query("SELECT name FROM loops_workersign", self.product.env["DATABASE_URL"])
        pids = {int(name.rpartition(":")[2]) for [name] in signs}
        started = [worker for worker in self.workers if worker.pid in pids]
        awake = [worker for worker in started if all(end < time.time() for _, end in self._troubles[worker.pid])]
        return {worker.pid: worker for worker in awake} if len(started) > 1 else time.sleep(0.3)

    def _at_any_moment(self, name, harm):
        moment = self.random.choice(MOMENTS)
        return self._strike(name, moment, 0 if moment == "anywhere" else 1.5, harm)

    def _strike(self, name, moment, patience, harm):
        """The bank strikes from inside a request, since a fault at a random time would seldom meet a write."""
        victims, struck, turn = [], threading.Event(), threading.Lock()
        by_pid = eventually(self._awake, 180)
        bystander = list(by_pid.values())[int(self.random.random() * len(by_pid))]

        def strike(now, worker):
            with turn:
                if worker and not victims:
                    harm(worker)
                    victims.append(worker)
                    self.done[f"{name}, {now}"] += 1
                    struck.set()

        self.bank.on_visit = lambda now, pid: now == moment and strike(now, by_pid.get(pid))
        struck.wait(patience)
        strike("anywhere", bystander)
        return victims[0]
