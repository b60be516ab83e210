"""Memory, disk and fair shares, when there is more than fits."""

import base64
import json
import multiprocessing
import os
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from server import Server, block, iso, percentiles, sleep_until

START = 1_700_000_000
BATCH = 5000
PAID = (
    f"SELECT ?k WHERE {{ {block('a', 'Orders', 'x:k ?k ; x:note ?note')} SEQ {block('b', 'Orders', 'x:k ?k ; x:size ?size')}"
    " FILTER (STRLEN(?note) = ?size) } POLICY chronological"
)


def event_count(usual: int) -> int:
    return int(os.environ.get("BENCH_EVENTS", usual))


def publish_csv(server: Server, stream: str, text: str, token: str = "") -> None:
    """Sends it again for as long as the server is busy."""
    while (answer := server.send("POST", f"/streams/{stream}/events", text, token))[0] == 429:
        time.sleep(0.05)
    assert answer[0] == 200, answer[1]


def timed(server: Server, query: str, header: str, numbers: range, row: Callable[[int], str]) -> float:
    """Sends a row for each number, and gives the rate at which the query has taken them."""
    began = time.time()
    with ThreadPoolExecutor(1) as sender:
        sent = sender.submit(lambda: None)
        for first in range(0, len(numbers), BATCH):
            text = header + "".join(map(row, numbers[first : first + BATCH]))
            sent.result()
            sent = sender.submit(publish_csv, server, "Orders", text)
        sent.result()
    server.settle(query)
    return len(numbers) / (time.time() - began)


def order(number: int, key: int) -> str:
    return f"{START + number // 1000},k{key},{base64.b64encode(random.randbytes(225)).decode()},\n"


def payment(number: int, key: int) -> str:
    return f"{START + number // 1000},k{key},,300\n"


def waiting() -> None:
    """Orders of 300 bytes all wait, and are then paid in a scattered order."""
    count, header = event_count(20_000_000), "time,k,note,size\n"
    with Server("--limit", "state=256MB") as server:
        for stream in ["Orders", "paid"]:
            server.retain(stream, bytes=500 << 20)
        server.register("paid", PAID)
        rate = timed(server, "paid", header, range(count), lambda n: order(n, n))
        state = server.get("/queries/paid")["disk_bytes"] >> 20
        print(f"{count} orders at {rate:.0f}/s, {state} MB of state on disk, peak {server.status('VmHWM') >> 10} MB")
        server.kill()
        began = time.time()
        server.start()
        server.settle("paid")
        print(f"from SIGKILL until the query has caught up: {time.time() - began:.1f} s")
        rate = timed(server, "paid", header, range(count), lambda n: payment(count + n, n * 7_919_993 % count))
        results = server.get("/queries/paid")["results"]
        print(f"{results} matches at {rate:.0f}/s, peak {server.status('VmHWM') >> 10} MB")
        assert results == count


def hot() -> None:
    """Each order is paid 10,000 orders later, so all that waits fits in memory."""
    count = event_count(2_000_000)
    with Server("--limit", "state=256MB") as server:
        server.register("paid", PAID)
        row = lambda n: payment(n, n // 2 - 10_000) if n % 2 else order(n, n // 2)
        rate = timed(server, "paid", "time,k,note,size\n", range(count), row)
        assert server.get("/queries/paid")["results"] == count // 2 - 10_000
        print(f"{rate:.0f} events/s")


def statics() -> None:
    """A graph with five triples for each customer is loaded in one request, and joined with events on random customers."""
    customers, orders = event_count(50_000_000) // 5, 500_000

    def turtle() -> Iterator[bytes]:
        yield b"@prefix x: <http://example.org/> .\n"
        line = "x:c{0} a x:Customer ; x:key 'c{0}' ; x:name 'Customer {0}' ; x:limit {1} ; x:city x:city{2} .\n"
        for first in range(0, customers, BATCH):
            numbers = range(first, min(first + BATCH, customers))
            yield "".join(line.format(n, n % 1000, n % 5003) for n in numbers).encode()

    with Server() as server:
        began = time.time()
        server.ask("PUT", "/graphs?graph=http://example.org/customers", turtle())
        print(f"{5 * customers} triples in {time.time() - began:.0f} s, {server.disk_mb()} MB on disk")
        historic = "GRAPH x:customers { ?c x:key ?k ; x:limit ?limit } FILTER (?limit < 100)"
        server.register("joined", f"SELECT ?c WHERE {{ {block('a', 'Orders', 'x:k ?k')} {historic} }}")
        keys = [random.randrange(customers) for _ in range(orders)]
        rate = timed(server, "joined", "time,k\n", range(orders), lambda n: f"{START + n},c{keys[n]}\n")
        assert server.get("/queries/joined")["results"] == sum(key % 1000 < 100 for key in keys)
        print(f"{rate:.0f} joins/s, peak {server.status('VmHWM') >> 10} MB")


def disk() -> None:
    """Each request has events of three streams, which keep 20 MB, 300 MB and all. Their text cannot be compressed."""
    sizes = {"Short": (6, 2000), "Long": (3, 2000), "Kept": (1, 20)}
    cycle = [stream for stream, (share, _) in sizes.items() for _ in range(share)]
    prefixes = "@prefix : <http://events.event-processing.org/types/> .\n"

    def event(number: int) -> str:
        stream = cycle[number % len(cycle)]
        text = base64.b64encode(random.randbytes(sizes[stream][1])).decode()
        about = f":stream <http://streams.event-processing.org/ids/{stream}#stream> ; :text '{text}'"
        return f"<urn:e:{number}> {{ <urn:e:{number}> {about} }}\n"

    with Server() as server:
        server.retain("Short", bytes=20 << 20)
        server.retain("Long", bytes=300 << 20)
        began, count = time.time(), event_count(2_000_000)
        for first in range(0, count, 1000):
            sleep_until(began + first / 20_000)
            server.ask("POST", "/events", prefixes + "".join(map(event, range(first, first + 1000))))
            if (first + 1000) % (count // 10) == 0:
                kept = sum(server.get(f"/streams/{stream}")["bytes"] for stream in sizes) >> 20
                print(f"{first + 1000} events: {kept} MB kept, {server.disk_mb()} MB on disk")


def send_flood(server: Server, token: str, until: float) -> None:
    server.connections.__dict__.clear()
    number = 0
    while time.time() < until:
        rows = "".join(f"{START + n // 1000},{n},-5\n" for n in range(number, number + 1000))
        number += 1000 * (server.send("POST", "/streams/Flood/events", "time,k,j\n" + rows, token)[0] == 200)


def flood() -> None:
    """One user publishes from four processes as fast as they can, into 20 queries that compare every pair of events."""
    seconds = int(os.environ.get("BENCH_SECONDS", "60"))
    with Server(has_users=True) as server:
        ada, bob = (json.loads(server.ask("POST", "/users", json.dumps({"name": n}))[0])["token"] for n in "ab")
        server.ask("PUT", "/streams/Flood", "{}", ada)
        server.ask("PUT", "/streams/Quiet", "{}", bob)
        server.register("copy", f"SELECT ?sent WHERE {{ {block('a', 'Quiet', 'x:sent ?sent')} }}", bob)
        pairs = f"{block('a', 'Flood', 'x:k ?k')} SEQ {block('b', 'Flood', 'x:j ?j')}"
        for n in range(20):
            text = f"SELECT ?k WHERE {{ WINDOW {{ {pairs} FILTER (?k = ?j - {n}) }} ('PT1H', sliding) }}"
            server.register(f"costly{n}", text, ada)
        began = time.time()
        fork = multiprocessing.get_context("fork")
        senders = [fork.Process(target=send_flood, args=(server, ada, began + seconds)) for _ in range(4)]
        for sender in senders:
            sender.start()
        seen = server.follow("copy")
        for due in (began + 0.05 * n for n in range(20 * seconds)):
            sleep_until(due)
            server.ask("POST", "/streams/Quiet/events", json.dumps({"time": iso(due), "sent": due}), bob)
        for sender in senders:
            sender.join()
        time.sleep(1)
        assert len(seen) == 20 * seconds
        flooded = server.get("/streams/Flood")["events"]
        delays = percentiles(came - float(row["sent"]) for came, row in seen)
        print(f"beside {flooded // seconds} events/s of the other user: {delays}")


def churn() -> None:
    """The memory while one query is registered and removed again and again, and the time to register ever more."""
    text = f"SELECT ?k WHERE {{ {block('a', 'A', 'x:k ?k')} SEQ {block('b', 'B', 'x:k ?k')} }}"
    count = event_count(200_000)
    with Server() as server:
        for number in range(1, count + 1):
            server.register("q", text)
            server.ask("DELETE", "/queries/q")
            if number % (count // 5) == 0:
                print(f"{number} times: {server.status('VmRSS') >> 10} MB, {server.disk_mb()} MB on disk")
    with Server() as server:
        for first in range(0, count // 5, count // 20):
            began = time.time()
            for number in range(first, first + count // 20):
                server.register(f"q{number}", text)
            print(f"after {first} queries: {(time.time() - began) / (count // 20) * 1e3:.2f} ms for each more")
