"""Sizes, waiting, reading and comparing, for all parts."""

import json
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator

from server import Row, Server

PATIENCE = int(os.environ.get("BENCH_PATIENCE", "120"))
SEED = int(os.environ.get("BENCH_SEED", "1"))


def size(name: str, usual: int) -> int:
    return int(os.environ.get(f"BENCH_{name}", usual))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition: Callable[[], object], goal: str, pause: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"waited {PATIENCE} s for {goal}"
        time.sleep(pause)


def connect(server: Server, connector: str, settings: Row) -> None:
    server.ask("PUT", f"/connectors/{connector}", json.dumps(settings))


def link(server: Server, connector: str, direction: str) -> Row:
    """The state of the connector's source or sink. It is empty until the server has started that."""
    links = server.get(f"/connectors/{connector}")["links"]
    return next((one for one in links if one["direction"] == direction), {})


def count_of(server: Server, stream: str) -> int:
    status, text, _ = server.send("GET", f"/streams/{stream}")
    assert status in (200, 404), text
    return json.loads(text).get("events") or 0


def events_of(server: Server, stream: str) -> Iterator[Row]:
    if not count_of(server, stream):
        return
    after = "0"
    while True:
        text, headers = server.ask("GET", f"/streams/{stream}/events?format=jsonl&limit=10000&after={after}")
        if not text:
            return
        yield from map(json.loads, text.splitlines())
        after = headers["Bdpl-Position"]


def check_no_rejects(server: Server, stream: str) -> None:
    reject = next(events_of(server, stream), None)
    assert reject is None, reject


def check_equal(label: str, found: Iterable[Hashable], expected: Iterable[Hashable]) -> None:
    """Each item must be there as often as it is expected."""
    found_counts = Counter(found)
    expected_counts = Counter(expected)
    missing = expected_counts - found_counts
    extra = found_counts - expected_counts
    print(f"{label}: {found_counts.total()}, {missing.total()} missing, {extra.total()} repeated or false", flush=True)
    assert not missing and not extra, f"missing {list(missing)[:3]}, repeated or false {list(extra)[:3]}"
