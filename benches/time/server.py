"""The release binary as a server, and what the parts of the benchmark share."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).parents[2]
BDPL = os.environ.get("BDPL", str(ROOT / "target/release/bdpl"))
PREFIXES = (
    "PREFIX : <http://events.event-processing.org/types/> PREFIX s: <http://streams.event-processing.org/ids/> "
    "PREFIX x: <http://example.org/> "
)
Row = dict[str, Any]


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def seconds_of(row: Row) -> float:
    return datetime.fromisoformat(row["endTime"]).timestamp()


def block(name: str, stream: str, pattern: str) -> str:
    return f"EVENT ?{name} {{ ?{name}Node :stream s:{stream}\\#stream ; {pattern} }}"


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.time()))


def percentiles(delays: Iterable[float]) -> str:
    ordered = sorted(delays)
    return f"p50 {ordered[len(ordered) // 2] * 1e3:.2f} ms, p99 {ordered[len(ordered) * 99 // 100] * 1e3:.1f} ms"


def standing(rows: list[Row]) -> list[Row]:
    retracted = {row["retracts"] for row in rows if "retracts" in row}
    return [row for row in rows if "retracts" not in row and row["id"] not in retracted]


class Server:
    def __enter__(self) -> Self:
        self.folder = tempfile.TemporaryDirectory()
        self.connections = threading.local()
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        flags = ["--no-auth", "--log", "warn", "--restart-grace", "0", "--listen", f"127.0.0.1:{self.port}"]
        self.process = subprocess.Popen([BDPL, "serve", "--data-dir", self.folder.name, *flags])
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            assert self.process.poll() is None, "the server has not started"
            time.sleep(0.02)

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.folder.cleanup()

    def ask(self, method: str, path: str, body: str | bytes = b"") -> tuple[str, http.client.HTTPMessage]:
        if not hasattr(self.connections, "own"):
            self.connections.own = http.client.HTTPConnection("127.0.0.1", self.port)
        self.connections.own.request(method, path, body.encode() if isinstance(body, str) else body)
        response = self.connections.own.getresponse()
        text = response.read().decode()
        assert response.status < 300, text
        return text, response.headers

    def get(self, path: str) -> Any:
        return json.loads(self.ask("GET", path)[0])

    def register(self, name: str, text: str) -> None:
        self.ask("PUT", f"/queries/{name}", PREFIXES + text)

    def publish(self, stream: str, rows: Iterable[Row]) -> None:
        self.ask("POST", f"/streams/{stream}/events", "\n".join(map(json.dumps, rows)))

    def settle(self, name: str) -> Row:
        """Waits until the query has nothing left to do, unless the wall clock gives it more."""
        while True:
            query = self.get(f"/queries/{name}")
            if query["state"] == "running" and not query["lag"] and (query.get("live") or not query.get("held_by")):
                return query
            time.sleep(0.002)

    def rows(self, stream: str) -> list[Row]:
        rows: list[Row] = []
        after = "0"
        while self.get(f"/queries/{stream}")["results"]:
            text, headers = self.ask("GET", f"/streams/{stream}/events?format=jsonl&limit=10000&after={after}")
            if not text:
                break
            rows += map(json.loads, text.splitlines())
            after = headers["Bdpl-Position"]
        return rows

    def follow(self, stream: str) -> list[tuple[float, Row]]:
        """Gives a list that grows by each event, with the time at which it came."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", f"/streams/{stream}/events?format=jsonl", headers={"Accept": "text/event-stream"})
        response = connection.getresponse()
        seen: list[tuple[float, Row]] = []

        def read() -> None:
            try:
                for line in response:
                    if line.startswith(b"data: {"):
                        seen.append((time.time(), json.loads(line[6:])))
            except http.client.IncompleteRead:
                # The server has been stopped.
                return

        threading.Thread(target=read, daemon=True).start()
        return seen
