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
Body = str | bytes | Iterable[bytes]
Headers = http.client.HTTPMessage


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
    """With `has_users`, requests carry the administrator's token unless they are given another."""

    def __init__(self, *flags: str, has_users: bool = False) -> None:
        self.flags = [*flags, "--log", "warn", "--restart-grace", "0", *([] if has_users else ["--no-auth"])]
        self.has_users = has_users
        self.token = ""

    def __enter__(self) -> Self:
        self.folder = tempfile.TemporaryDirectory()
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.start()
        if self.has_users:
            self.token = Path(self.folder.name, "admin.token").read_text().strip()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.folder.cleanup()

    def start(self) -> None:
        self.connections = threading.local()
        place = ["--data-dir", self.folder.name, "--listen", f"127.0.0.1:{self.port}"]
        self.process = subprocess.Popen([BDPL, "serve", *place, *self.flags])
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            assert self.process.poll() is None, "the server has not started"
            time.sleep(0.02)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def status(self, field: str) -> int:
        """A number from the process's status, such as Threads, or VmHWM in KB."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))

    def disk_mb(self) -> int:
        du = subprocess.run(["du", "-sm", self.folder.name], capture_output=True, text=True, check=False)
        return int(du.stdout.split()[0])

    def send(self, method: str, path: str, body: Body = b"", token: str = "") -> tuple[int, str, Headers]:
        # The server closes a connection that has been idle for long.
        if time.time() > getattr(self.connections, "idle_since", 0) + 10:
            self.connections.own = http.client.HTTPConnection("127.0.0.1", self.port)
        headers = {"Authorization": f"Bearer {token or self.token}"} if self.has_users else {}
        self.connections.own.request(method, path, body.encode() if isinstance(body, str) else body, headers)
        response = self.connections.own.getresponse()
        self.connections.idle_since = time.time()
        return response.status, response.read().decode(), response.headers

    def ask(self, method: str, path: str, body: Body = b"", token: str = "") -> tuple[str, Headers]:
        status, text, headers = self.send(method, path, body, token)
        assert status < 300, text
        return text, headers

    def get(self, path: str) -> Any:
        return json.loads(self.ask("GET", path)[0])

    def register(self, name: str, text: str, token: str = "") -> None:
        self.ask("PUT", f"/queries/{name}", PREFIXES + text, token)

    def retain(self, stream: str, **retention: int | str) -> None:
        self.ask("PUT", f"/streams/{stream}", json.dumps({"retention": retention}))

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
        headers = {"Accept": "text/event-stream"} | ({"Authorization": f"Bearer {self.token}"} if self.token else {})
        connection.request("GET", f"/streams/{stream}/events?format=jsonl", headers=headers)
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
