"""Late events among many stored ones, sent as fast as the server takes them."""

import itertools
import os
import random
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from server import BDPL, ROOT, Server, block, iso, percentiles, sleep_until, standing

START = 1_704_067_200
KINDS = ["Login", "Payment", "Transfer", "Logout"]
WORKLOADS = ["filter", "seq_all", "seq_next", "seq_oldest", "absence"]
HEADER = "time,id,kind,account,amount\n"
EVENTS = int(os.environ.get("BENCH_EVENTS", "1000000"))


def accounts(count: int, start: float = START) -> Iterator[str]:
    """The accounts stream as CSV: one event for each millisecond."""
    below = random.Random(1).randrange
    for second in range(count // 1000):
        stamp = iso(start + second)[:19]
        for milli in range(1000):
            kind, account, amount, _ = KINDS[below(4)], below(1000), below(1000), below(100)
            yield f"{stamp}.{milli:03}Z,{second * 1000 + milli},{kind},account{account},{amount}\n"


def workload(name: str) -> str:
    """Gives a workload's query for the columns of the CSV, with the events' numbers as its result."""
    text = (ROOT / f"benches/accounts/queries/{name}.bdpl").read_text().replace("example.org/bank/", "example.org/")
    for kind in KINDS:
        text = text.replace(f"a bank:{kind}", f"bank:kind '{kind}' ; bank:id ?id{kind}")
    numbers = " ".join(f"?id{kind}" for kind in KINDS[:3] if f"?id{kind}" in text)
    return f"{text[: text.index('SELECT')]} SELECT {numbers} {text[text.index('WHERE') :]}"


def send(server: Server, lines: Iterable[str], size: int = 1000) -> None:
    remaining = iter(lines)
    while batch := "".join(itertools.islice(remaining, size)):
        server.ask("POST", "/streams/Accounts/events", HEADER + batch)


def run(name: str, events: Path) -> tuple[list[str], float, int]:
    """Gives the sorted rows, the seconds and the peak megabytes of `bdpl run`."""
    query, out = events.with_name("q.bdpl"), events.with_name("out")
    query.write_text(workload(name))
    command = ["/usr/bin/time", "-f", "%e %M", BDPL, "run", query, "--events", events, "--stream", "Accounts"]
    with out.open("w") as file:
        ran = subprocess.run([*command, "--format", "csv"], stdout=file, stderr=subprocess.PIPE, check=True, text=True)
    seconds, kilobytes = ran.stderr.split()[-2:]
    return sorted(out.read_text().splitlines()[1:]), float(seconds), int(kilobytes) // 1024


def lag() -> None:
    """Every payment is late, or for `absence` every logout. What stands is compared with `run` on the sorted events."""
    lines = list(accounts(EVENTS))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "sorted.csv")
        file.write_text(HEADER + "".join(lines))
        expected = {name: run(name, file)[0] for name in WORKLOADS}
    for millis, (kind, names) in itertools.product(
        (500, 2000, 15_000, 600_000), (("Payment", WORKLOADS[:4]), ("Logout", WORKLOADS[4:]))
    ):
        order = sorted(range(EVENTS), key=lambda number: number + millis * (kind in lines[number]))
        with Server() as server:
            for name in names:
                server.register(name, workload(name))
            send(server, (lines[number] for number in order))
            for name in names:
                query = server.settle(name)
                columns = [f"id{kind}" for kind in KINDS]
                rows = standing(server.rows(name))
                found = sorted(",".join(str(row[column]) for column in columns if column in row) for row in rows)
                print(
                    f"{millis / 1000} s, {name}: exact {found == expected[name]}, {len(found)} results, "
                    f"{query['late']} late, {query['retracted']} retracted, {query['unrepaired']} unrepaired"
                )


def repair() -> None:
    """Times the repair for one late login among a million stored events, and among ten times as many."""
    seeded = random.Random(2)
    names = ["seq_all", "seq_oldest"]
    with Server() as server:
        for name in names:
            server.register(name, workload(name))
        lines, stored = accounts(10 * EVENTS), 0
        for count in (EVENTS, 10 * EVENTS):
            send(server, itertools.islice(lines, count - stored), 5000)
            stored = count
            for name in names:
                server.settle(name)
            time.sleep(5)
            times: dict[str, list[float]] = {name: [] for name in names}
            for _ in range(21):
                began = time.time()
                send(server, [f"{iso(START + seeded.uniform(0, count / 1000))},0,Login,account7,0\n"])
                for name in names:
                    server.settle(name)
                    times[name].append(time.time() - began)
            for name in names:
                print(f"{name}, {count} events: the median repair takes {statistics.median(times[name]) * 1e3:.0f} ms")


def upload() -> None:
    """Old events go into a stream that is live, while another query's latency is measured."""
    lines = list(accounts(EVENTS))
    with Server() as server:
        began = time.time()
        send(server, lines, 5000)
        stored = time.time()
        server.register(f"seq_oldest?since={iso(START)[:19]}Z", workload("seq_oldest"))
        expected = server.settle("seq_oldest")["results"]
        print(f"storing takes {stored - began:.1f} s, and a backfill {time.time() - stored:.1f} s")
    with Server() as server:
        server.register("seq_oldest", workload("seq_oldest"))
        server.register("other", f"SELECT ?key {{ {block('a', 'Other', 'x:key ?key')} }}")
        seen = server.follow("other")
        sent: list[float] = []
        done = threading.Event()

        def keep_live() -> None:
            while not done.is_set():
                sent.append(time.time())
                server.publish("Other", [{"time": iso(sent[-1]), "key": len(sent) - 1}])
                send(server, [f"{iso(time.time())},0,Transfer,nobody,0\n"])
                sleep_until(sent[-1] + 0.01)

        thread = threading.Thread(target=keep_live)
        thread.start()
        time.sleep(1)
        began = time.time()
        send(server, lines, 5000)
        stored = time.time()
        while server.get("/queries/seq_oldest")["results"] < expected:
            time.sleep(0.05)
        print(f"into a live stream, storing takes {stored - began:.1f} s, and the repair {time.time() - stored:.1f} s")
        done.set()
        thread.join()
        print(f"the other query meanwhile: {percentiles(moment - sent[row['key']] for moment, row in seen)}")


def files() -> None:
    """`bdpl run` on ten million events, sorted and shuffled."""
    lines = list(accounts(10 * EVENTS))
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for label in ("sorted", "shuffled"):
            file = Path(folder, "events.csv")
            file.write_text(HEADER + "".join(lines))
            rows, seconds, megabytes = run("seq_all", file)
            results.append(rows)
            print(f"{label}: {len(rows)} results in {seconds:.1f} s and {megabytes} MB")
            random.Random(3).shuffle(lines)
    print(f"the same results: {results[0] == results[1]}")
