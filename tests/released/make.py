"""Makes the archives of stored data that main.rs opens: make.py RELEASED_BINARY FOLDER.

Each archive holds what the released binary stored, and steps.json: the requests with which that binary carried on from a copy
of it, each with its answer. A release gets a folder of its own, once. It needs nats-server.
"""

import http.client
import http.server
import json
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import tomllib
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

PREFIXES = (
    "PREFIX : <http://events.event-processing.org/types/> PREFIX e: <http://events.event-processing.org/ids/> "
    "PREFIX s: <http://streams.event-processing.org/ids/> PREFIX x: <http://example.org/> "
    "PREFIX xsd: <http://www.w3.org/2001/XMLSchema#> PREFIX rdfs: <http://www.w3.org/2000/01/rdf-schema#> "
)
PARTS = {
    "$A": "EVENT ?a { ?x $IN a x:A ; x:k ?k ; x:v ?v }",
    "$B": "EVENT ?b { ?y $IN a x:B ; x:k ?k ; x:v ?w }",
    "$C": "EVENT ?c { ?z $IN a x:C ; x:k ?k ; x:v ?u }",
    "$IN": ":stream s:In\\#stream ;",
}
QUERIES = tomllib.loads(Path(__file__).with_name("queries.toml").read_text())
LIMITS = ["--limit", "segment=100,journal=32KB"]
MOCK_PORT = 28517
VAR = "http://events.event-processing.org/types/var/"
ROWS = "time;door;level\n2024-01-01T00:00:00Z;1;1,5\n2024-01-01T00:00:01Z;2;2,5\n"
# What depends on the wall clock, or on how writes happened to be grouped.
VOLATILE = {"position", "lag", "earliest", "bytes", "failures", "last_error", "delivered", "plan", "warnings"}


def until(holds: Callable[[], Any]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def event(name: str, second: int, about: str) -> str:
    end = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=second)
    return f'e:{name} {{ e:{name} :endTime "{end.isoformat()}"^^xsd:dateTime ; {about} }}\n'


def timeline(first: int, last: int) -> str:
    """A seeded event for each second."""
    lines = []
    for second in range(first, last):
        seeded = random.Random(second)
        about = f"a x:{seeded.choice('AABBBC')} ; x:k {seeded.randint(1, 2)} ; x:v {seeded.randint(1, 9)}"
        lines.append(event(f"n{second}", second, about))
    return "".join(lines)


def events_of(second: int, classes_and_keys: str) -> str:
    words = enumerate(classes_and_keys.split())
    return "".join(
        event(f"m{second}-{at}-{word}", second, f"a x:{word[0]} ; x:k {word[1]} ; x:v 5") for at, word in words
    )


# The seeded events leave nothing waiting in some queries, so these do.
LEFT_WAITING = events_of(57, "A1 A1 A1 A3 C4 A5")
# These come after the last checkpoint. No event is late, since releases differ in what they do then.
TAIL = events_of(57, "B1 A2")
LATER = events_of(57, "B3") + events_of(60, "B4 C5") + timeline(60, 80) + event("end", 90_000, "a x:D")


def soap(body: str) -> str:
    return (
        '<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/" xmlns:n="http://docs.oasis-open.org/wsn/b-2" '
        'xmlns:br="http://docs.oasis-open.org/wsn/br-2" xmlns:a="http://www.w3.org/2005/08/addressing" '
        f'xmlns:s="http://streams.event-processing.org/ids/"><e:Body>{body}</e:Body></e:Envelope>'
    )


def stable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: stable(inner) for name, inner in value.items() if name not in VOLATILE}
    return [stable(inner) for inner in value] if isinstance(value, list) else value


class Mock(http.server.ThreadingHTTPServer):
    """A webhook's receiver, which as a SERVICE never gives a valid answer."""

    def __init__(self, host: str) -> None:
        self.status = 200
        self.taken: list[tuple[str, str]] = []
        mock = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"])).decode()
                status = mock.status if self.path == "/hook" else 200
                if self.path == "/hook" and status == 200:
                    mock.taken.append((body, self.headers["Bdpl-Signature"]))
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_: Any) -> None:
                pass

        super().__init__((host, MOCK_PORT), Handler)
        self.address = f"{host}:{MOCK_PORT}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Server:
    def __init__(self, folder: Path, *flags: str) -> None:
        self.port = free_port()
        self.steps: list[dict[str, Any]] = []
        command = [sys.argv[1], "serve", "--data-dir", str(folder), "--listen", f"127.0.0.1:{self.port}"]
        self.process = subprocess.Popen([*command, *LIMITS, "--log", "error", *flags], stdout=subprocess.DEVNULL)
        PROCESSES.append(self.process)
        until(lambda: is_listening(self.port))
        self.token = (folder / "admin.token").read_text().strip()

    def ask(self, method: str, path: str, body: Any = "", token: str = "", **headers: str) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        text = body if isinstance(body, str) else json.dumps(body)
        connection.request(method, path, text.encode(), {"Authorization": f"Bearer {token or self.token}", **headers})
        response = connection.getresponse()
        return response.status, response.read().decode()

    def do(self, method: str, path: str, body: Any = "", token: str = "", **headers: str) -> str:
        status, text = self.ask(method, path, body, token, **headers)
        assert status < 300, (path, text)
        return text

    def get(self, path: str) -> Any:
        return json.loads(self.do("GET", path))

    def publish(self, stream: str, trig: str) -> None:
        self.do("POST", f"/streams/{stream}/events", PREFIXES + trig)

    def reference(self, body: str) -> str:
        answer = self.do("POST", "/wsn", soap(body), Content_Type="text/xml")
        return re.findall(r"Address>http://[^/]*([^<]*)<", answer)[0]

    def settle(self) -> None:
        def is_settled() -> bool:
            is_level = all(query["state"] in ("running", "suspended") for query in self.get("/queries"))
            return is_level and "bdpl_query_lag 0\n" in self.do("GET", "/metrics")

        until(is_settled)
        self.steps.append({"settle": True})

    def record(self, method: str, path: str, body: str = "", token: str = "", keep: str = "", **headers: str) -> None:
        """`keep` is a regular expression for the only parts of the answer that are to recur."""
        status, text = self.ask(method, path, body, token, **headers)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        step = {"method": method, "path": path, "body": body, "token": token, "headers": headers, "status": status}
        if keep:
            step["parts"] = [keep, re.findall(keep, text)]
            assert step["parts"][1], (path, text)
        elif status < 300 and "jsonl" in path:
            step["lines"] = text.splitlines()
        elif status < 300 and text:
            step["json"] = stable(json.loads(text))
        self.steps.append(step)

    def end(self, is_killed: bool) -> None:
        self.process.kill() if is_killed else self.process.terminate()
        self.process.wait()


PROCESSES: list[subprocess.Popen[bytes]] = []


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def query_text(text: str, mock: Mock) -> str:
    for name, part in {**PARTS, "$MOCK": f"http://{mock.address}"}.items():
        text = text.replace(name, part)
    return PREFIXES + text


def set_up(server: Server, mock: Mock) -> None:
    graph = "x:A rdfs:subClassOf x:Start . x:k1 x:number 1 ; x:owner 'Ann' . x:k2 x:number 2 ; x:owner 'Bo'@da ."
    server.do("PUT", "/graphs?graph=http://example.org/keys", PREFIXES + graph, Content_Type="text/turtle")
    server.publish(
        "Kept", "".join(event(f"limit{k}", k, f"x:k {k} ; x:limit {k}0.50 ; x:by [ x:n {k} ]") for k in (1, 2))
    )
    for name, text in QUERIES.items():
        if name == "service":
            server.publish("In", timeline(25, 35))
        server.do("PUT", f"/queries/{name}", query_text(text, mock))


def fill(server: Server, mock: Mock) -> dict[str, Any]:
    """Gives the tokens, paths and times that carrying on needs."""
    known: dict[str, Any] = {}
    set_up(server, mock)
    for name in ("ada", "bob", "cy"):
        user = {"name": name, "groups": ["analysts"], "classes": ["http://example.org/Staff"], "quota": {"queries": 2}}
        known[name] = json.loads(server.do("POST", "/users", user))["token"]
    known["revoked"] = known.pop("cy")
    server.do("DELETE", "/users/cy/tokens")
    server.do("POST", "/permissions", {"agent": "group:analysts", "stream": "Kept", "modes": ["read"]})
    for name in ("ada", "bob"):
        server.do("POST", "/permissions", {"agent": name, "stream": "In", "modes": ["subscribe"]})
        server.do("PUT", f"/queries/of-{name}", query_text(QUERIES["and"], mock), known[name])
    server.do("DELETE", "/permissions?agent=bob&stream=In")
    server.do("PUT", "/queries/since?since=2024-01-01T00:00:30Z", query_text(QUERIES["total"], mock))
    server.do("PUT", "/queries/replaced", query_text(QUERIES["seq"], mock))
    server.do("PUT", "/queries/spread?spread=key", query_text(QUERIES["prev"], mock))

    server.do("PUT", "/streams/Rows", {"title": "Wärme", "tags": ["doors"], "input": {"decimal": "comma"}})
    server.do("POST", "/streams/Rows/events", ROWS, Content_Type="text/csv")
    server.do("POST", "/streams/Keyed/events", PREFIXES + "[] x:v 1 .", Idempotency_Key="once")
    hook = {"stream": "total", "callback": f"http://{mock.address}/hook", "format": "jsonl", "secret": "s3"}
    server.do("PUT", "/subscriptions/hook", hook)
    server.do("PUT", "/subscriptions/queue", {"stream": "absence", "filter": "?e <http://example.org/k> 1"})
    known["pull point"] = server.reference("<n:CreatePullPoint/>")
    address = f"<a:Address>http://127.0.0.1:{server.port}{known['pull point']}</a:Address>"
    topic = '<n:TopicExpression Dialect="http://docs.oasis-open.org/wsn/t-1/TopicExpression/Concrete">s:absence'
    consumer = f"<n:ConsumerReference>{address}</n:ConsumerReference>"
    server.reference(f"<n:Subscribe>{consumer}<n:Filter>{topic}</n:TopicExpression></n:Filter></n:Subscribe>")
    known["registration"] = server.reference("<br:RegisterPublisher/>")

    server.publish("In", timeline(35, 45))
    server.do("PUT", "/queries/replaced", query_text(QUERIES["seq"].replace("PT40S", "PT35S"), mock))
    server.settle()
    until(lambda: server.get("/subscriptions/hook")["lag"] == 0)
    server.do("POST", "/subscriptions/queue/ack", {"position": server.get("/streams/absence")["position"]})
    mock.status = 503
    known["before the update"] = datetime.now(UTC).isoformat().replace("+00:00", "Z")
    update = "DELETE DATA { GRAPH x:keys { x:k1 x:owner 'Ann' } } ; INSERT DATA { x:d x:v 1 GRAPH x:keys { x:k1 x:owner 'Al' } }"
    server.do("POST", "/sparql", PREFIXES + update, Content_Type="application/sparql-update")
    server.publish("In", timeline(45, 58) + LEFT_WAITING)
    server.do("PUT", "/streams/In", {"retention": {"bytes": 1}})
    until(lambda: server.get("/streams/In")["events"] == 0)
    # The next snapshots let the events be deleted from the disk, so that no state can be made again from them.
    time.sleep(15)
    known["results"] = {query["id"]: query["results"] for query in server.get("/queries")}
    stalled = "SELECT ?e { EVENT ?e { ?x :stream s:Kept\\#stream } SERVICE <$MOCK/sparql> { ?s ?p ?e } }"
    server.do("PUT", "/queries/catching-up?since=2024-01-01T00:00:00Z", query_text(stalled, mock))
    time.sleep(7)
    server.do("PUT", "/streams/In", {"retention": {"age": "P36500D"}})
    server.publish("In", TAIL)
    return known


def results_of(server: Server, name: str) -> list[Any]:
    lines = server.do("GET", f"/streams/{name}/events?format=jsonl").splitlines()
    return [{field: value for field, value in json.loads(line).items() if field != "id"} for line in lines]


def carry_on(server: Server, mock: Mock, known: dict[str, Any]) -> list[dict[str, Any]]:
    mock.status = 200
    mock.taken.clear()
    server.record("GET", "/queries/catching-up", keep=r'"since": "[^"]*"')
    server.record("DELETE", "/queries/catching-up")
    server.settle()
    server.record("POST", "/streams/In/events", PREFIXES + LATER)
    server.settle()
    server.record("GET", "/queries", keep=r'"(?:id|owner|state|results)": [^,]*')
    for name in [*QUERIES, "of-ada", "of-bob", "since", "replaced"]:
        keep = r'"[ac]":"[^"]*"' if name == "arrival" else ""
        server.record("GET", f"/streams/{name}/events?format=jsonl", keep=keep)
    for key in (1, 2):
        rises = f"SELECT ?a ?r {{ ?e :stream s:spread\\#stream ; <{VAR}a> ?a ; <{VAR}rise> ?r FILTER (?r * {2 * key - 3} > 0) }} ORDER BY ?a"
        server.record("POST", "/sparql?format=jsonl", PREFIXES + rises, Content_Type="application/sparql-query")

    for stream in ("In", "Kept", "Rows"):
        server.record("GET", f"/streams/{stream}")
        server.record("GET", f"/streams/{stream}/events?format=jsonl")
    server.record("POST", "/streams/In/events", PREFIXES + events_of(57, "B1"))
    server.record("POST", "/streams/Kept/events", PREFIXES + event("limit1", 1, "x:k 7"))
    server.record("POST", "/streams/Keyed/events", PREFIXES + "[] x:v 1 .", Idempotency_Key="once")
    for parameters, text in [
        ("", "SELECT ?o { GRAPH x:keys { ?s x:owner ?o } } ORDER BY STR(?o)"),
        (f"&as-of={known['before the update']}", "SELECT ?o { GRAPH x:keys { ?s x:owner ?o } } ORDER BY STR(?o)"),
        ("", "SELECT ?v { x:d x:v ?v }"),
        ("", "SELECT ?limit ?n { ?e x:limit ?limit ; x:by/x:n ?n } ORDER BY ?n"),
        ("", "SELECT ?e { ?e :stream s:seq\\#stream ; :members ?m FILTER (?m = e:n50 || ?m = e:n70) } ORDER BY ?e"),
    ]:
        path = f"/sparql?format=jsonl{parameters}"
        server.record("POST", path, PREFIXES + text, Content_Type="application/sparql-query")

    server.record("GET", "/users/ada")
    server.record("GET", "/permissions", token=known["ada"])
    for token in ("ada", "revoked"):
        server.record("GET", "/streams/Kept/events?format=jsonl", token=known[token])
    server.record("GET", "/streams/In/events?format=jsonl", token=known["bob"])
    server.record("GET", "/subscriptions/hook")
    server.record("GET", "/subscriptions/queue/messages?format=jsonl")
    pull = soap("<n:GetMessages/>")
    server.record("POST", known["pull point"], pull, keep=r"2024-01-0\dT[\d:]*", Content_Type="text/xml")
    destroy = soap("<br:DestroyRegistration/>")
    server.record("POST", known["registration"], destroy, keep="DestroyRegistrationResponse", Content_Type="text/xml")
    until(lambda: server.get("/subscriptions/hook")["lag"] == 0)
    return [*server.steps, {"webhook": mock.taken}]


def check_that_state_matters(server: Server, mock: Mock, earlier: dict[str, int], folder: Path) -> None:
    """A server that had lost a query's state must give other results, or the archive would not test that state."""
    afresh = Server(folder)
    set_up(afresh, mock)
    for name, text in QUERIES.items():
        afresh.do("DELETE", f"/queries/{name}")
        afresh.settle()
        afresh.ask("DELETE", f"/streams/{name}")
    for name, text in QUERIES.items():
        afresh.do("PUT", f"/queries/{name}", query_text(text, mock))
    afresh.publish("In", TAIL + LATER)
    afresh.settle()
    for name in QUERIES:
        later = results_of(server, name)[earlier[name] :]
        assert later != results_of(afresh, name), f"the state of `{name}` does not show in its results"
    afresh.end(is_killed=True)


def start_nats(folder: Path) -> tuple[subprocess.Popen[bytes], list[str]]:
    port = free_port()
    program = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin") or "nats-server"
    command = [program, "--jetstream", "--store_dir", str(folder / "n0"), "--addr", "127.0.0.1", "--port", str(port)]
    PROCESSES.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    until(lambda: is_listening(port))
    return PROCESSES[-1], ["--nats", f"nats://127.0.0.1:{port}", "--node", "a"]


def make(kind: str, host: str, work: Path) -> None:
    stored = work / "stored"
    stored.mkdir()
    mock = Mock(host)
    nats, flags = start_nats(stored) if kind == "cluster" else (None, [])
    server = Server(work / "data" if kind == "backup" else stored / "data", *flags)
    known = fill(server, mock)
    if kind == "backup":
        url = f"http://127.0.0.1:{server.port}"
        subprocess.run(
            [sys.argv[1], "backup", stored / "backup.gz", "--server", url, "--token", server.token], check=True
        )
    if nats:
        assert server.get("/cluster")["journal"]["first_message"] > 1, "the journal has no checkpoint"
    server.end(is_killed=True)
    if nats:
        nats.terminate()
        nats.wait()

    copy = Path(shutil.copytree(stored, work / "copy"))
    if kind == "backup":
        subprocess.run([sys.argv[1], "restore", copy / "backup.gz", "--data-dir", copy / "data"], check=True)
    server = Server(copy / "data", *(start_nats(copy)[1] if nats else []))
    steps = carry_on(server, mock, known)
    if kind == "folder":
        check_that_state_matters(server, mock, known["results"], work / "afresh")
    (stored / "steps.json").write_text(json.dumps({"mock": mock.address, "steps": steps}))
    with tarfile.open(Path(sys.argv[2]) / f"{kind}.tar.gz", "w:gz") as archive:
        for entry in sorted(stored.iterdir()):
            archive.add(
                entry, entry.name, filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False)
            )


def main() -> None:
    Path(sys.argv[2]).mkdir(exist_ok=True)
    for number, kind in enumerate(["folder", "backup", "cluster"], start=1):
        with tempfile.TemporaryDirectory() as work:
            try:
                # Webhooks and SERVICEs are stored with their URLs, so each archive has a loopback address of its own.
                make(kind, f"127.64.0.{number}", Path(work))
            finally:
                for process in PROCESSES:
                    process.kill()
                    process.wait()


if __name__ == "__main__":
    main()
