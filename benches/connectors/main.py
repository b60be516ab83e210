"""Checks the connectors and shared queues through kills, on the release binary: main.py PART...

BDPL names another binary, and BENCH_SEED chooses other moments for the kills. Each part's file tells of its sizes.
BENCH_PATIENCE sets the seconds after which a part that makes no progress fails.
It needs Python 3.11 with confluent-kafka, Java 17 and Kafka's jars (see broker.py), and PostgreSQL with pgbench.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "scenarios"))

import kafka_kills
import kafka_rate
import pgbench
import workers

PARTS = {
    "kafka": kafka_kills.run,
    "kafka-rate": kafka_rate.run,
    "pgbench": pgbench.run,
    "workers": workers.run,
}

if __name__ == "__main__":
    if len(sys.argv) == 1 or not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(f"name some of these parts: {' '.join(PARTS)}")
    for name in sys.argv[1:]:
        PARTS[name]()
