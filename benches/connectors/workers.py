"""Four workers on one shared queue, while they and the server are killed.

BENCH_EVENTS sets the number of jobs, BENCH_WORKER_KILLS the kills of workers, and BENCH_KILLS those of the server.
"""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Self

from common import SEED, check_equal, size, wait_until

from server import Row, Server

JOBS = size("EVENTS", 20_000)
WORKERS = 4
LEASE_SECONDS = 2


class Pool:
    def __init__(self, server: Server) -> None:
        self.port = server.port

    def __enter__(self) -> Self:
        self.folder = tempfile.TemporaryDirectory()
        self.journals: list[Path] = []
        self.processes = [self.start() for _ in range(WORKERS)]
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        self.folder.cleanup()

    def start(self) -> subprocess.Popen[bytes]:
        journal = Path(self.folder.name, str(len(self.journals)))
        journal.touch()
        self.journals.append(journal)
        return subprocess.Popen([sys.executable, Path(__file__).with_name("worker.py"), str(self.port), journal])

    def restart(self, number: int) -> None:
        self.check_alive()
        self.processes[number].kill()
        self.processes[number].wait()
        self.processes[number] = self.start()

    def check_alive(self) -> None:
        assert all(process.poll() is None for process in self.processes), "a worker has failed"

    def entries(self) -> list[Row]:
        # What follows the last line break is not wholly written.
        return [json.loads(line) for journal in self.journals for line in journal.read_text().split("\n")[:-1]]

    def is_idle(self) -> bool:
        """Whether no worker gets a job for so long that every lease must have ended."""
        before = sum(journal.stat().st_size for journal in self.journals)
        time.sleep(LEASE_SECONDS + 2)
        self.check_alive()
        return sum(journal.stat().st_size for journal in self.journals) == before


def publish_and_kill(server: Server, pool: Pool) -> None:
    seeded = random.Random(SEED)
    # None stands for the server.
    victims = [*(seeded.randrange(WORKERS) for _ in range(size("WORKER_KILLS", 100))), *[None] * size("KILLS", 5)]
    seeded.shuffle(victims)
    for number, victim in enumerate(victims):
        jobs = range(JOBS * number // len(victims), JOBS * (number + 1) // len(victims))
        server.publish("Jobs", ({"n": job} for job in jobs))
        time.sleep(seeded.uniform(0.05, 0.6))
        if victim is None:
            server.kill()
            server.start()
        else:
            pool.restart(victim)
    print(f"{len(victims) - victims.count(None)} kills of workers and {victims.count(None)} of the server", flush=True)


def check_leases(entries: list[Row]) -> None:
    """A lease began between its request and its answer, so it did not end within LEASE_SECONDS of the request."""
    acknowledged = {entry["acknowledged"]: entry["at"] for entry in entries if "acknowledged" in entry}
    leases = sorted((entry for entry in entries if "leased" in entry), key=lambda lease: lease["at"])
    by_job = defaultdict(list)
    for lease in leases:
        for job in lease["leased"]:
            by_job[job].append(lease)
    pairs = [pair for own in by_job.values() for pair in itertools.combinations(own, 2)]
    overlapping = [(one, other) for one, other in pairs if other["at"] < one["asked"] + LEASE_SECONDS]
    needless = [(one, other) for one, other in pairs if other["asked"] > acknowledged.get(one["receipt"], float("inf"))]
    print(
        f"{len(leases)} leases, {len(leases) - len(acknowledged)} cut short; "
        f"{len(overlapping)} jobs in two live leases, {len(needless)} leased again after their acknowledgement"
    )
    assert not overlapping and not needless, (overlapping + needless)[:2]


def run() -> None:
    with Server() as server:
        settings = {"stream": "Jobs", "format": "jsonl", "shared": True, "lease": LEASE_SECONDS, "batch": 10}
        server.ask("PUT", "/subscriptions/jobs", json.dumps(settings))
        server.ask("PUT", "/streams/Jobs", json.dumps({"input": {"time_columns": ["arrival"]}}))
        with Pool(server) as pool:
            publish_and_kill(server, pool)
            wait_until(pool.is_idle, "the workers to finish")
            dead_letters = len(server.get("/subscriptions/jobs/dead-letters?limit=10000"))
            if dead_letters:
                server.ask("POST", "/subscriptions/jobs/dead-letters/retry")
                wait_until(pool.is_idle, "the workers to finish the dead letters")
            entries = pool.entries()
        done = Counter(entry["done"] for entry in entries if "done" in entry)
        print(f"{sum(times > 1 for times in done.values())} jobs done more than once, {dead_letters} dead letters")
        check_equal("jobs done", done.keys(), range(JOBS))
        check_leases(entries)
        assert not server.get("/subscriptions/jobs/dead-letters"), "dead letters remain after their retry"
