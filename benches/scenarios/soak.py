"""A long run with ingest, late events, churn of queries and subscribers, retention and kills. BENCH_SECONDS sets its length."""

import heapq
import http.client
import json
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from server import BDPL, PREFIXES, Row, Server, block, iso, sleep_until, standing

RATE = 500
KEYS = 20_000
BETWEEN_KILLS = 400
HEADER = "time,n,kind,k\n"
ORDER, PAYMENT = (block(name, "Shop", f"x:kind '{name}' ; x:k ?k ; x:n ?{name}N") for name in ["order", "payment"])
QUERIES = {
    "paid": f"SELECT ?orderN ?paymentN WHERE {{ WINDOW {{ {ORDER} SEQ {PAYMENT} }} ('PT10S', sliding) }}",
    "unpaid": f"SELECT ?orderN WHERE {{ {ORDER} SEQ NOT {PAYMENT} FOR 'PT20S' FILTER (?k < 2000) }}",
    "counts": f"SELECT (COUNT(*) AS ?count) (MIN(?orderN) AS ?first) {{ WINDOW {{ {ORDER} }} ('PT5S', tumbling) }}",
}


def essence(rows: Iterable[Row], until: int) -> Counter[str]:
    """The values of the results that begin before the event with this number."""
    early = (row for row in rows if row.get("orderN", row.get("first")) < until)
    return Counter(str([row.get(field) for field in ["orderN", "paymentN", "count", "first"]]) for row in early)


class Soak:
    def __init__(self, server: Server, copy: TextIO) -> None:
        self.server = server
        self.copy = copy
        self.count = 0
        # Each row, after the time at which it is to be sent.
        self.unsent: list[tuple[float, str]] = []
        self.results: dict[str, list[Row]] = {name: [] for name in QUERIES}
        self.positions = dict.fromkeys(QUERIES, "0")
        self.followers: list[http.client.HTTPConnection] = []

    def publish(self, second: float) -> None:
        """One event in 200 is up to 30 seconds late."""
        for step in range(RATE):
            kind = random.choice(["order", "payment"])
            row = f"{iso(second - 1 + step / RATE)},{self.count},{kind},{random.randrange(KEYS)}\n"
            self.count += 1
            self.copy.write(row)
            heapq.heappush(self.unsent, (second + (random.uniform(1, 30) if random.random() < 0.005 else 0), row))
        self.send(second)

    def send(self, until: float) -> None:
        rows = []
        while self.unsent and self.unsent[0][0] <= until:
            rows.append(heapq.heappop(self.unsent)[1])
        self.server.ask("POST", "/streams/Shop/events", HEADER + "".join(rows))

    def churn(self, number: int) -> None:
        """Each query, queue and live reader lasts for ten seconds."""
        name = f"brief{number % 20}"
        self.server.register(name, QUERIES["paid"].replace("PT10S", f"PT{1 + number % 7}S"))
        self.server.ask("PUT", f"/subscriptions/queue{number}", json.dumps({"stream": "paid"}))
        follower = http.client.HTTPConnection("127.0.0.1", self.server.port)
        follower.request("GET", "/streams/paid/events", headers={"Accept": "text/event-stream"})
        self.followers.append(follower)
        if number >= 10:
            self.server.ask("DELETE", f"/queries/brief{(number - 10) % 20}")
            self.server.ask("DELETE", f"/subscriptions/queue{number - 10}")
            self.followers.pop(0).close()

    def collect(self) -> None:
        for name, rows in self.results.items():
            while True:
                path = f"/streams/{name}/events?format=jsonl&limit=10000&after={self.positions[name]}"
                text, headers = self.server.ask("GET", path)
                if not text:
                    break
                rows += map(json.loads, text.splitlines())
                self.positions[name] = headers["Bdpl-Position"]

    def report(self, seconds: int) -> None:
        server = self.server
        files = len(os.listdir(f"/proc/{server.process.pid}/fd"))
        figures = f"{server.status('VmRSS') >> 10} MB, {server.disk_mb()} MB on disk"
        print(f"{seconds} s: {figures}, {server.status('Threads')} threads, {files} open files", flush=True)


def soak() -> None:
    seconds = int(os.environ.get("BENCH_SECONDS", "3600"))
    with Server() as server, tempfile.TemporaryDirectory() as folder:
        events = Path(folder, "Shop.csv")
        for stream in ["Shop", "Audit", *QUERIES, *(f"brief{n}" for n in range(20))]:
            server.retain(stream, age="PT3M")
        for name, text in QUERIES.items():
            server.register(name, text)
        began = int(time.time())
        with events.open("w") as copy:
            copy.write(HEADER)
            run = Soak(server, copy)
            for number in range(seconds):
                sleep_until(began + number)
                run.publish(began + number)
                if number % BETWEEN_KILLS == BETWEEN_KILLS - 1:
                    run.report(number + 1)
                    server.kill()
                    server.start()
                run.churn(number)
                run.collect()
        run.send(float("inf"))
        time.sleep(5)
        for name in QUERIES:
            server.settle(name)
        run.collect()
        until = (seconds - 60) * RATE
        for name, text in QUERIES.items():
            query = Path(folder, f"{name}.bdpl")
            query.write_text(PREFIXES + text)
            output = subprocess.check_output([BDPL, "run", query, "--events", events, "--format", "jsonl"], text=True)
            expected = essence(map(json.loads, output.splitlines()), until)
            found = essence(standing(run.results[name]), until)
            retracted = sum("retracts" in row for row in run.results[name])
            wrong = f"{(expected - found).total()} missed, {(found - expected).total()} false"
            print(f"{name}: {found.total()} results stand, {retracted} retracted, {wrong}")
            assert found == expected, list(expected - found)[:3] + list(found - expected)[:3]
