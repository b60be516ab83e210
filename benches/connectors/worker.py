"""One worker of the shared queue `jobs`: worker.py PORT JOURNAL

The journal gets a line of JSON for each lease, for each job that is done, and for each acknowledgement.
"""

import http.client
import json
import sys
import time
from typing import BinaryIO

SECONDS_FOR_JOB = 0.007
LONGEST_SECONDS = 1800


def note(journal: BinaryIO, **entry: object) -> None:
    journal.write(json.dumps(entry | {"at": time.time()}).encode() + b"\n")


def work_on_lease(connection: http.client.HTTPConnection, journal: BinaryIO) -> None:
    asked = time.time()
    connection.request("GET", "/subscriptions/jobs/messages?wait=1")
    response = connection.getresponse()
    text = response.read().decode()
    assert response.status == 200, text
    jobs = [json.loads(line)["n"] for line in text.splitlines()]
    if not jobs:
        return
    receipt = response.headers["Bdpl-Receipt"]
    note(journal, leased=jobs, receipt=receipt, asked=asked)
    for job in jobs:
        time.sleep(SECONDS_FOR_JOB)
        note(journal, done=job)
    connection.request("POST", "/subscriptions/jobs/ack", json.dumps({"receipt": receipt}))
    response = connection.getresponse()
    text = response.read().decode()
    # A conflict says that the lease has ended.
    assert response.status in (204, 409), text
    if response.status == 204:
        note(journal, acknowledged=receipt)


def work(port: int, journal: BinaryIO) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    deadline = time.monotonic() + LONGEST_SECONDS
    while time.monotonic() < deadline:
        try:
            work_on_lease(connection, journal)
        except (ConnectionError, http.client.HTTPException):
            connection.close()
            time.sleep(0.05)


if __name__ == "__main__":
    with open(sys.argv[2], "ab", buffering=0) as file:
        work(int(sys.argv[1]), file)
