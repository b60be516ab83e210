"""Kafka to a query to Kafka, while the server and the broker are killed.

BENCH_KILLS and BENCH_BROKER_KILLS set the numbers of kills, and BENCH_RATE the records in a second.
"""

import json
import random
import threading
import time
from typing import Self

from broker import Broker
from common import PATIENCE, SEED, check_equal, check_no_rejects, connect, count_of, events_of, link, size, wait_until
from confluent_kafka import KafkaError, Message

from server import Server, block, iso, sleep_until, standing

RATE = size("RATE", 1000)
WINDOW_SECONDS = 10
LONGEST_SECONDS = 1800
CONNECTOR = "kafka.shop"
ORDER, PAYMENT = (block(name, "Shop", f"x:kind '{name}' ; x:k ?k ; x:n ?{name}N") for name in ["order", "payment"])
QUERY = f"SELECT ?orderN ?paymentN {{ WINDOW {{ {ORDER} SEQ {PAYMENT} }} ('PT{WINDOW_SECONDS}S', sliding) }}"


class Shop:
    """Produces orders and payments at a steady rate, and works out which of them pair."""

    def __init__(self, broker: Broker) -> None:
        self.producer = broker.producer()
        self.seeded = random.Random(SEED)
        self.count = 0
        self.delivered = 0
        self.errors: list[KafkaError] = []
        # The number of each unpaid order, by the number that its payment will have.
        self.due: dict[int, int] = {}
        self.pairs: list[tuple[int, int]] = []
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.produce)

    def __enter__(self) -> Self:
        self.began = time.time()
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self.thread.join()

    def produce(self) -> None:
        while not self.stopping.is_set() and self.count < LONGEST_SECONDS * RATE:
            sleep_until(self.began + self.count / RATE + 0.01)
            while self.began + self.count / RATE < time.time():
                self.produce_next()
            self.producer.poll(0)

    def produce_next(self) -> None:
        number = self.count
        order = self.due.pop(number, number)
        if order == number:
            self.plan_payment(order)
        elif number - order < WINDOW_SECONDS * RATE:
            self.pairs.append((order, number))
        kind = "order" if order == number else "payment"
        row = {"time": iso(self.began + number / RATE), "n": number, "kind": kind, "k": order}
        # An order and its payment have different keys, so most pairs span two partitions.
        self.producer.produce("shop", json.dumps(row), f"{kind}-{order}", on_delivery=self.note_delivery)
        self.count += 1

    def plan_payment(self, order: int) -> None:
        """Most orders are paid within the window, some after it, and some never."""
        chance = self.seeded.random()
        if chance < 0.9:
            seconds = self.seeded.uniform(0.1, WINDOW_SECONDS - 1) + (WINDOW_SECONDS if chance < 0.1 else 0)
            self.due.setdefault(order + 1 + int(seconds * RATE), order)

    def note_delivery(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self.errors.append(error)
        self.delivered += 1


def wait_for_progress(server: Server) -> None:
    """Waits until both the source and the sink have passed something on."""
    try:
        for direction in ("source", "sink"):
            wait_for_link(server, direction)
    except AssertionError as error:
        query = server.get("/queries/paid")
        error.add_note(str({field: query.get(field) for field in ["state", "lag", "clock", "held_by", "results"]}))
        error.add_note(str(server.get(f"/connectors/{CONNECTOR}")["links"]))
        raise


def wait_for_link(server: Server, direction: str) -> None:
    before = link(server, CONNECTOR, direction).get("messages", 0)
    wait_until(lambda: link(server, CONNECTOR, direction).get("messages", 0) > before, f"the {direction} to go on")


def kill_all_along(server: Server, broker: Broker, shop: Shop) -> None:
    seeded = random.Random(SEED)
    victims: list[Server | Broker] = [*[server] * size("KILLS", 50), *[broker] * size("BROKER_KILLS", 5)]
    seeded.shuffle(victims)
    progressed = unread = unsent = in_flight = 0
    for victim in victims:
        # Some kills come while the server still recovers from the last.
        if victim is broker or seeded.random() < 0.85:
            wait_for_progress(server)
            progressed += 1
        time.sleep(seeded.uniform(0, 0.6))
        has_unread = shop.delivered > count_of(server, "Shop")
        has_unsent = bool(link(server, CONNECTOR, "sink").get("lag"))
        victim.kill()
        unread += has_unread
        unsent += has_unsent
        in_flight += has_unread or has_unsent
        victim.start()
    wait_for_progress(server)
    print(
        f"{victims.count(server)} kills of the server and {victims.count(broker)} of the broker in "
        f"{time.time() - shop.began:.0f} s, {progressed} after progress both in and out; {in_flight} with work in "
        f"flight: {unread} with records to read, {unsent} with results to send",
        flush=True,
    )


def is_drained(server: Server) -> bool:
    query = server.get("/queries/paid")
    sink = link(server, CONNECTOR, "sink")
    return not query["lag"] and not query["buffered"] and sink["state"] == "running" and not sink["lag"]


def run() -> None:
    with Broker() as broker, Server() as server:
        broker.create("shop", "paid")
        server.register("paid", QUERY)
        sources = [{"topic": "shop", "stream": "Shop", "format": "json"}]
        sinks = [{"topic": "paid", "stream": "paid", "format": "jsonl"}]
        connect(server, CONNECTOR, {"brokers": broker.address, "sources": sources, "sinks": sinks})
        wait_until(lambda: server.get(f"/connectors/{CONNECTOR}")["state"] == "running", "the connector to start")
        with Shop(broker) as shop:
            kill_all_along(server, broker, shop)
        assert shop.producer.flush(PATIENCE) == 0 and not shop.errors, shop.errors[:3]
        produced = [json.loads(value)["n"] for value in broker.read("shop")]
        check_equal("records in the topic", produced, range(shop.count))
        wait_until(lambda: count_of(server, "Shop") >= shop.count, f"all {shop.count} events")
        wait_until(lambda: is_drained(server), "the query and the sink to finish")
        check_equal("events in the stream", (row["n"] for row in events_of(server, "Shop")), range(shop.count))
        check_no_rejects(server, "KafkaRejects")
        query = server.get("/queries/paid")
        published = [row["id"] for row in events_of(server, "paid")]
        wait_until(lambda: len(broker.read("paid")) >= len(published), "the last transaction to be visible", 1)
        results = [json.loads(value) for value in broker.read("paid")]
        retractions = sum("retracts" in row for row in results)
        print(f"{retractions} retractions, {query['late']} late events, {query['unrepaired']} unrepaired")
        check_equal("records from the sink", (row["id"] for row in results), published)
        check_equal("results that stand", ((row["orderN"], row["paymentN"]) for row in standing(results)), shop.pairs)
