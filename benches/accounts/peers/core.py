"""Times one workload on CORE (pycer), and prints its matches and seconds.

The clock covers sending events that were built beforehand, and collecting the output, as in CORE's own benchmark.
Its server listens on every interface, so start it through `run`, which gives it nothing but loopback.
"""

import csv
import sys
import time
from itertools import batched
from pathlib import Path

import pycer

KINDS = ("Login", "Payment", "Transfer", "Logout")
FIELDS = "nanos:primary_time, account:int, amount:int, merchant:string"
STREAM = "CREATE STREAM S { " + ", ".join(f"EVENT {kind} {{ {FIELDS} }}" for kind in KINDS) + " }"
QUERIES = {
    "filter": "SELECT * FROM S WHERE Payment FILTER Payment[amount > 990]",
    # This window is inclusive, unlike `WITHIN n [field]`.
    "seq_all": "SELECT * FROM S WHERE (Login; Payment; Transfer) FILTER Payment[amount > 900]"
    " PARTITION BY [account] WITHIN 10 SECONDS CONSUME BY NONE",
}
BATCH = 1000


def convert(row: list[str], type_ids: dict[str, int]) -> pycer.PyEvent:
    millis, kind, account, amount, merchant = row
    nanos = pycer.PyIntValue(int(millis) * 1_000_000)
    values = [nanos, pycer.PyIntValue(int(account)), pycer.PyIntValue(int(amount)), pycer.PyStringValue(merchant)]
    return pycer.PyEvent(type_ids[kind], values, nanos)


def main(table: Path, workload: str) -> None:
    server = pycer.PyOfflineServer()
    type_ids = {kind.name: kind.id for kind in server.declare_stream(STREAM).events_info}
    with table.open(newline="") as file:
        batches = list(batched((convert(row, type_ids) for row in csv.reader(file)), BATCH))
    server.add_query(QUERIES[workload])

    start = time.perf_counter()
    for batch in batches:
        server.send_events(batch)
    output = server.get_output()
    seconds = time.perf_counter() - start
    print(output.count("\n"), f"{seconds:.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
