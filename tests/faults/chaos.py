"""The faults. They strike only processes and servers that the campaign itself started."""

import random
import signal
import threading
import time
from collections import Counter

from tests.support.product import eventually

MOMENTS = ("after the bank pays", "before the bank pays", "while it checks", "anywhere")


class Chaos:
    def __init__(self, product, postgres, redis, bank, seed, lease):
        self.product, self.postgres, self.redis, self.bank, self.lease = product, postgres, redis, bank, lease
        self.random, self.done = random.Random(seed), Counter()
        self.workers = [product.spawn("worker") for _ in range(3)]
        self.exits = []  # Of workers that ended by themselves.

    def schedule(self, count):
        """Every kind comes up in each ten."""
        ten = [*[self.kill] * 4, *[self.freeze] * 2, *[self.flush_redis] * 2, self.restart_redis, self.restart_postgres]
        return [fault for _ in range(0, count, 10) for fault in self.random.sample(ten, 10)][:count]

    def kill(self):
        worker = self._strike(signal.SIGKILL, "SIGKILL")
        worker.wait()
        self.workers[self.workers.index(worker)] = self.product.spawn("worker")

    def freeze(self):
        worker = self._strike(signal.SIGSTOP, "freeze")
        time.sleep(self.lease * self.random.uniform(1.3, 3))
        worker.send_signal(signal.SIGCONT)

    def flush_redis(self):
        self.redis.flush()
        self.done["Redis flushed"] += 1

    def restart_redis(self):
        self._restart(self.redis, "Redis restarted")

    def restart_postgres(self):
        self._restart(self.postgres, "PostgreSQL crashed and restarted")

    def supervise(self):
        """As a container's restart policy would: a worker that starts while a server is down exits."""
        for place, worker in enumerate(self.workers):
            if worker.poll() is not None:
                self.exits.append(worker.returncode)
                self.workers[place] = self.product.spawn("worker")

    def _restart(self, server, name):
        server.stop()
        time.sleep(self.random.uniform(0, 1))
        server.start()
        self.done[name] += 1

    def _two_at_work(self):
        """On a slow machine, workers could otherwise be killed faster than they start."""
        self.supervise()
        signs = self.postgres.query("SELECT name FROM loops_workersign", self.product.env["DATABASE_URL"])
        pids = {int(name.rpartition(":")[2]) for [name] in signs}
        started = {worker.pid: worker for worker in self.workers if worker.pid in pids}
        if len(started) < 2:
            time.sleep(0.3)
            return None
        return started

    def _strike(self, number, name):
        """The bank strikes from inside a request, since a fault at a random time would seldom meet a write."""
        moment, victims, struck, turn = self.random.choice(MOMENTS), [], threading.Event(), threading.Lock()
        by_pid = eventually(self._two_at_work, 180)
        bystander = list(by_pid.values())[int(self.random.random() * len(by_pid))]

        def strike(now, worker):
            with turn:
                if worker and not victims:
                    worker.send_signal(number)
                    victims.append(worker)
                    self.done[f"{name} {now}"] += 1
                    struck.set()

        self.bank.on_visit = lambda now, pid: now == moment and strike(now, by_pid.get(pid))
        struck.wait(0 if moment == "anywhere" else 4)
        strike("anywhere", bystander)
        return victims[0]
