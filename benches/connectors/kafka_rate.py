"""The rate at which a topic's backlog is taken in, against that of the same rows over HTTP.

BENCH_EVENTS sets the number of rows, and BENCH_ROUNDS how often each way is timed.
"""

import json
import random
import statistics
import time
from collections.abc import Callable
from functools import partial

from broker import Broker
from common import PATIENCE, SEED, check_equal, check_no_rejects, connect, count_of, events_of, size, wait_until
from stored import KINDS, START

from server import Row, Server, iso

EVENTS = size("EVENTS", 500_000)
BATCH = 5000
TARGET = 0.8


def accounts() -> list[Row]:
    below = random.Random(SEED).randrange
    return [
        {
            "time": iso(START + number / 1000),
            "n": number,
            "kind": KINDS[below(4)],
            "account": f"account{below(1000)}",
            "amount": below(1000),
        }
        for number in range(EVENTS)
    ]


def post(bodies: list[bytes], server: Server) -> None:
    for body in bodies:
        server.ask("POST", "/streams/Accounts/events", body)


def consume(broker: Broker, topic: str, server: Server) -> None:
    """The time includes that of connecting."""
    sources = [{"topic": topic, "stream": "Accounts", "format": "json"}]
    connect(server, "kafka.bank", {"brokers": broker.address, "sources": sources})
    wait_until(lambda: count_of(server, "Accounts") >= EVENTS, f"all {EVENTS} events")


def measure(way: str, take_in: Callable[[Server], None], is_read_back: bool) -> float:
    with Server() as server:
        began = time.monotonic()
        take_in(server)
        seconds = time.monotonic() - began
        assert count_of(server, "Accounts") == EVENTS
        check_no_rejects(server, "KafkaRejects")
        if is_read_back:
            check_equal(f"{way}, events", (row["n"] for row in events_of(server, "Accounts")), range(EVENTS))
    return EVENTS / seconds


def run() -> None:
    """A record's key is one more column of its event, so records with keys are timed apart."""
    rows = accounts()
    lines = [json.dumps(row).encode() for row in rows]
    bodies = [b"\n".join(lines[start : start + BATCH]) for start in range(0, EVENTS, BATCH)]
    with Broker() as broker:
        broker.create("plain", "keyed")
        producer = broker.producer()
        for row, line in zip(rows, lines, strict=True):
            producer.produce("plain", line)
            producer.produce("keyed", line, row["account"])
        assert producer.flush(PATIENCE) == 0
        ways = {
            "HTTP": partial(post, bodies),
            "Kafka": partial(consume, broker, "plain"),
            "Kafka with keys": partial(consume, broker, "keyed"),
        }
        rates: dict[str, list[float]] = {way: [] for way in ways}
        for number in range(size("ROUNDS", 3)):
            for way, take_in in ways.items():
                rates[way].append(measure(way, take_in, is_read_back=number == 0))
    for way, own in rates.items():
        figures = f"{way}: {statistics.median(own):,.0f} events a second ({min(own):,.0f} to {max(own):,.0f})"
        ratio = statistics.median(own) / statistics.median(rates["HTTP"])
        verdict = f", {ratio:.2f} of HTTP, which {'meets' if ratio >= TARGET else 'misses'} the target of {TARGET}"
        print(figures if way == "HTTP" else figures + verdict)
