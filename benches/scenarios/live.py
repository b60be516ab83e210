"""Sources that lag, sent at the pace of the wall clock."""

import csv
import math
import os
import random
import time
from collections import Counter

from server import Server, block, iso, percentiles, seconds_of, sleep_until, standing


def shippers() -> None:
    """Logins are flushed every second. The checks that follow half of them are flushed every eight seconds."""
    seeded = random.Random(1)
    login, check = block("login", "Logins", "x:user ?user"), block("check", "Checks", "x:user ?user")
    with Server() as server:
        server.register("checked", f"SELECT ?user {{ WINDOW {{ {login} SEQ {check} }} ('PT2S', sliding) }}")
        server.register("unchecked", f"SELECT ?user {{ {login} SEQ NOT {check} FOR 'PT2S' }}")
        seen = {name: server.follow(name) for name in ("checked", "unchecked")}
        start = math.ceil(time.time())
        logins = [(start + user / 10, user) for user in range(630)]
        checks = [(moment + seeded.uniform(0.1, 0.9), user) for moment, user in logins if seeded.random() < 0.5]
        for second in range(1, 77):
            sleep_until(start + second)
            for stream, events, interval in (("Logins", logins, 1), ("Checks", checks, 8)):
                due = [event for event in events if second - interval <= event[0] - start < second]
                if second % interval == 0 and due:
                    server.publish(stream, ({"time": iso(moment), "user": user} for moment, user in due))
    checked = {user for _, user in checks}
    for name, users in (("checked", checked), ("unchecked", set(range(630)) - checked)):
        stands = standing([row for _, row in seen[name]])
        retracted = [moment - start for moment, row in seen[name] if "retracts" in row]
        slowest = max(moment - seconds_of(row) for moment, row in seen[name] if row in stands)
        print(
            f"{name}: exact {sorted(row['user'] for row in stands) == sorted(users)}, {len(stands)} results, "
            f"{len(retracted)} retracted, the last at {max(retracted, default=0):.1f} s; "
            f"the slowest result took {slowest:.1f} s"
        )


def phones() -> None:
    """PHONES names a CSV file with the columns received, detected and device, in epoch milliseconds."""
    with open(os.environ["PHONES"]) as file:
        rows = [(int(row["received"]), int(row["detected"]), row["device"]) for row in csv.DictReader(file)]
    rows = [row for row in rows if row[0] < rows[0][0] + 1000 * float(os.environ.get("PHONE_SECONDS", "inf"))]
    seen = block("seen", "Phones", "x:device ?device")
    with Server() as server:
        query = f"SELECT ?device (COUNT(*) AS ?n) {{ WINDOW {{ {seen} }} ('PT1S', tumbling) }} GROUP BY ?device"
        server.register("counts", query)
        shift = math.ceil(time.time() - rows[0][0] / 1000)
        for received, detected, device in rows:
            sleep_until(received / 1000 + shift)
            server.publish("Phones", [{"time": iso(detected / 1000 + shift), "device": device}])
        time.sleep(8)
        published = server.rows("counts")
    expected = Counter((detected // 1000 + 1 + shift, device) for _, detected, device in rows)
    found = sorted(((round(seconds_of(row)), row["device"]), row["n"]) for row in standing(published))
    retracted = sum("retracts" in row for row in published)
    print(f"{len(rows)} events: exact {found == sorted(expected.items())}, {len(found)} counts, {retracted} retracted")


def straggler() -> None:
    """A thousand devices beat once a second. One is always 15 s behind, and another falls silent after a minute."""
    beat, following = (block(name, "Beats", "x:device ?device") for name in ("beat", "next"))
    with Server() as server:
        server.register("silent", f"SELECT ?device {{ {beat} SEQ NOT {following} FOR 'PT5S' }}")
        seen = server.follow("silent")
        start = math.ceil(time.time())
        for tenth in range(900):
            now = start + tenth / 10
            sleep_until(now)
            devices = [device for device in range(tenth % 10, 1000, 10) if device != 1 or tenth < 600]
            server.publish("Beats", ({"time": iso(now - 15 * (device == 0)), "device": device} for device in devices))
        alarms = [row["device"] for row in standing([row for _, row in seen])]
        false = [round(moment - start, 1) for moment, row in seen if row.get("device", 1) != 1]
        print(f"alarms that stand: {alarms}; false alarms came at {false} s")


def latency() -> None:
    """A sequence on one stream in order, then with an event that is four minutes ahead, then with one that is a day old."""
    first, second = block("a", "In", "x:kind 'a' ; x:key ?key"), block("b", "In", "x:kind 'b' ; x:key ?key")
    with Server() as server:
        server.register("pairs", f"SELECT ?key {{ WINDOW {{ {first} SEQ {second} }} ('PT10S', sliding) }}")
        seen = server.follow("pairs")
        sent = []
        for label, offset in (("in order", None), ("after one ahead", 240), ("after an old one", -86_400)):
            if offset:
                server.publish("In", [{"time": iso(time.time() + offset), "kind": "a", "key": -1}])
            for _ in range(1000):
                now = time.time()
                server.publish("In", ({"time": iso(now), "kind": kind, "key": len(sent)} for kind in "ab"))
                sent.append(now)
                sleep_until(now + 0.004)
            time.sleep(0.2)
            print(f"{label}: {percentiles(moment - sent[row['key']] for moment, row in seen[-1000:])}")
        assert len(seen) == len(sent)
