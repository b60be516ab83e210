"""Measures waiting, repair and the use of memory and disk on the release binary: main.py PART...

BDPL names another binary, and BENCH_EVENTS sets the number of stored events. It needs Python 3.11 and GNU time.
"""

import sys

import bounds
import live
import soak
import stored

PARTS = [
    live.shippers,
    live.phones,
    live.straggler,
    live.latency,
    stored.lag,
    stored.repair,
    stored.upload,
    stored.files,
    bounds.waiting,
    bounds.hot,
    bounds.statics,
    bounds.disk,
    bounds.flood,
    bounds.churn,
    soak.soak,
]

if __name__ == "__main__":
    by_name = {part.__name__: part for part in PARTS}
    if len(sys.argv) == 1 or not set(sys.argv[1:]) <= set(by_name):
        sys.exit(f"name some of these parts: {' '.join(by_name)}")
    for name in sys.argv[1:]:
        by_name[name]()
