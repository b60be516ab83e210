"""pgbench's tables as streams and as graphs, while pgbench runs and the server is killed.

BENCH_KILLS sets the number of kills, BENCH_ACCOUNTS the rows of the largest table, and BENCH_RATE the transactions in a
second.
"""

import http.client
import math
import random
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from common import SEED, check_equal, check_no_rejects, connect, count_of, events_of, link, size, wait_until
from database import Database, program

from server import Row, Server, iso

ACCOUNTS = size("ACCOUNTS", 100_000)
CONNECTOR = "postgres.bank"
VOCAB = "http://example.org/"
# The key and the balance of each table that pgbench updates.
BALANCES = {"accounts": ("aid", "abalance"), "tellers": ("tid", "tbalance"), "branches": ("bid", "bbalance")}
COLUMNS = ["aid", "tid", "bid", "abalance", "tbalance", "bbalance", "delta", "mtime", "filler"]


def sources() -> Iterator[Row]:
    for table in BALANCES:
        yield {"table": f"public.pgbench_{table}", "stream": table}
        yield {"table": f"public.pgbench_{table}", "graph": VOCAB + table}
    yield {"table": "public.pgbench_history", "stream": "history"}


def fill(database: Database) -> None:
    scale = math.ceil(ACCOUNTS / 100_000)
    subprocess.run([program("pgbench"), "-i", f"--scale={scale}", database.url], capture_output=True, check=True)
    database.sql(f"DELETE FROM pgbench_accounts WHERE aid > {ACCOUNTS}")
    database.sql("ALTER TABLE pgbench_history REPLICA IDENTITY FULL")


def transactions(database: Database) -> int:
    return int(database.sql("SELECT count(*) FROM pgbench_history"))


@contextmanager
def load(database: Database) -> Iterator[None]:
    options = ["--no-vacuum", "--client=4", f"--rate={size('RATE', 500)}", "--time=1800"]
    process = subprocess.Popen([program("pgbench"), *options, database.url], stdout=subprocess.DEVNULL)
    try:
        wait_until(lambda: transactions(database), "pgbench to start")
        yield
        assert process.poll() is None, "pgbench has ended early"
    finally:
        process.kill()
        process.wait()
    clients = "SELECT FROM pg_stat_activity WHERE application_name = 'pgbench'"
    wait_until(lambda: database.sql(f"SELECT NOT EXISTS ({clients})") == "t", "pgbench's connections to end")


def kill_during_copy(server: Server, database: Database) -> int:
    """Aims at the snapshot, at the rows on their way to a stream, and at a graph's load. Gives the number of kills."""
    has_snapshot = "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE temporary)"
    moments = {
        "the snapshot is taken": lambda: count_of(server, "accounts") or database.sql(has_snapshot) == "t",
        "the first rows are stored": lambda: count_of(server, "accounts"),
        "the first graph is loaded": lambda: count_of(server, "accounts") >= ACCOUNTS,
    }
    for number, (moment, has_come) in enumerate(moments.items()):
        wait_until(has_come, f"the moment when {moment}", 0.002)
        time.sleep(0.05)
        stored = count_of(server, "accounts")
        server.kill()
        assert number > 0 or stored < ACCOUNTS, "the copy was over before the first kill: raise BENCH_ACCOUNTS"
        print(f"killed as {moment}, with {stored} of {ACCOUNTS} accounts in the stream", flush=True)
        server.start()
    return len(moments)


def kill_during_changes(server: Server, database: Database, kills: int) -> None:
    seeded = random.Random(SEED)
    in_flight = 0
    for _ in range(kills):
        wait_for_change(server)
        # Half of the kills come while the server catches up on what it has missed.
        time.sleep(seeded.uniform(0, seeded.choice([0.02, 2])))
        asked = iso(time.time())
        stored = count_of(server, "history")
        server.kill()
        time.sleep(seeded.uniform(0, 3))
        begun = int(database.sql(f"SELECT count(*) FROM pgbench_history WHERE mtime < '{asked}'"))
        in_flight += begun > stored
        server.start()
    wait_for_change(server)
    print(f"{kills} more kills, each after new changes were stored, {in_flight} with changes in flight", flush=True)


def wait_for_change(server: Server) -> None:
    # The copy has all branches in one write, so any further event is a change.
    wait_until(lambda: count_of(server, "branches"), "the copy of the branches")
    before = count_of(server, "branches")
    wait_until(lambda: count_of(server, "branches") > before, "a change")


def values_of(row: Row) -> tuple[object, ...]:
    parsed = row | ({"mtime": datetime.fromisoformat(row["mtime"])} if "mtime" in row else {})
    return tuple(parsed.get(column) for column in COLUMNS)


def replay(server: Server, table: str, inserts: list[Row]) -> list[Row]:
    """Each transaction adds its delta to one row, so the history tells which updates there must be, in order."""
    key, balance = BALANCES[table]
    rows: dict[int, Row] = {}
    due = (insert for insert in inserts if insert[key] in rows)
    updates = 0
    for event in events_of(server, table):
        if event["op"] == "read":
            assert not updates and event[key] not in rows, f"read again: {event}"
        else:
            insert = next(due, None)
            assert event["op"] == "update" and insert, f"no transaction did this: {event}"
            expected = (insert[key], rows[insert[key]][balance] + insert["delta"])
            assert (event[key], event[balance]) == expected, f"expected {expected}, found {event}"
            updates += 1
        rows[event[key]] = event
    assert next(due, None) is None, f"the last updates of {table} are missing"
    print(f"{table}: {updates} updates, each once and in the order of the commits")
    return list(rows.values())


def triples_of(table: str, rows: list[Row]) -> Iterator[str]:
    key, _ = BALANCES[table]
    for row in rows:
        for column, value in row.items():
            datatype = "^^<http://www.w3.org/2001/XMLSchema#integer>" if isinstance(value, int) else ""
            yield f'<{VOCAB}{table}/{key}={row[key]}> <{VOCAB}{column}> "{value}"{datatype} .'


def graph_of(server: Server, table: str) -> list[str]:
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("GET", f"/graphs?graph={VOCAB}{table}", headers={"Accept": "application/n-triples"})
    response = connection.getresponse()
    text = response.read().decode()
    assert response.status == 200, text
    return text.splitlines()


def check(server: Server, database: Database) -> None:
    check_no_rejects(server, "PostgresRejects")
    history = list(events_of(server, "history"))
    assert {event["op"] for event in history} <= {"read", "insert"}
    check_equal("history, rows from events", map(values_of, history), map(values_of, database.rows("pgbench_history")))
    inserts = [event for event in history if event["op"] == "insert"]
    for table in BALANCES:
        rows = database.rows(f"pgbench_{table}")
        check_equal(f"{table}, rows from events", map(values_of, replay(server, table, inserts)), map(values_of, rows))
        check_equal(f"{table}, triples in the graph", graph_of(server, table), triples_of(table, rows))


def run() -> None:
    with Database() as database, Server() as server:
        fill(database)
        began = time.monotonic()
        with load(database):
            connect(server, CONNECTOR, {"url": database.url, "sources": list(sources())})
            kills = kill_during_copy(server, database)
            kill_during_changes(server, database, max(0, size("KILLS", 20) - kills))
        print(f"{transactions(database)} transactions in {time.monotonic() - began:.0f} s", flush=True)
        end = database.sql("SELECT pg_current_wal_flush_lsn()")
        is_confirmed = f"SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"
        wait_until(lambda: database.sql(is_confirmed) == "t", "the only slot to reach the end of the WAL", 0.2)
        assert link(server, CONNECTOR, "source")["state"] == "running"
        check(server, database)
