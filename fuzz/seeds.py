"""`seeds.py TARGET FOLDER` writes inputs for a fuzz target to start from, most of them taken from the tests and examples."""

import csv
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
PREFIXES = "PREFIX : <http://events.event-processing.org/types/> PREFIX e: <e:> PREFIX s: <s:> PREFIX x: <x:>\n"
XSD = "http://www.w3.org/2001/XMLSchema#"


def sections(name: str) -> Iterator[str]:
    for cases in ROOT.glob("tests/cases/*.cases"):
        found = re.findall(rf"^--- {name}\b.*?\n(.*?)^(?=--- |=== )", cases.read_text(), re.MULTILINE | re.DOTALL)
        yield from (PREFIXES + text for text in found)


def examples(extension: str) -> Iterator[str]:
    return (path.read_text() for path in ROOT.glob(f"examples/**/*.{extension}"))


def queries() -> list[str]:
    return [*sections("query"), *examples("bdpl")]


def rdf() -> list[str]:
    """The last byte of an input picks the options."""
    objects = ["<x:o>", "_:b", '"a\\n\\u00e9"@en-GB', f'"1"^^<{XSD}integer>']
    quads = "".join(f"<x:s> <x:p> {term} <x:g{number // 2}> .\n" for number, term in enumerate(objects))
    graph = PREFIXES + "GRAPH e:a { e:a\\#event a x:A ; x:p [ x:q 1.5e3, -2, true ], '''b''', ( 1 ) . # c\n }\n"
    texts = [quads, graph, *sections("events"), *examples("trig")]
    return [text + choices for text in texts for choices in "\0\3"]


def tables() -> list[str]:
    """The last byte of an input picks the format."""
    seeds = ['Title\n\ndate;a b\n31.01.2024 10:00;"1.200,5"\r\n\0', '{"data":[{"time":1e9,"a":[null,{"b":"\\n"}]}]}\2']
    for text in examples("csv"):
        rows = list(csv.DictReader(text.splitlines()))
        lines = "\n".join(map(json.dumps, rows))
        seeds += [text + "\0", text.replace(",", "\t") + "\1", json.dumps(rows) + "\2", lines + "\3"]
    return seeds


def soap() -> Iterator[str]:
    full = 'Dialect="http://docs.oasis-open.org/wsn/t-1/TopicExpression/Full"'
    xpath = 'Dialect="http://www.w3.org/TR/1999/REC-xpath-19991116"'
    topic = f"<n:Topic {full}>x:A/b</n:Topic>"
    native = '<m:nativeMessage m:syntax="application/x-trig"><![CDATA[<x:g> { <x:s> <x:p> 1 }]]></m:nativeMessage>'
    messages = [
        f"<n:NotificationMessage>{topic}<n:Message>{payload}</n:Message></n:NotificationMessage>"
        for payload in [native, "<x:a b='&amp;'>c</x:a>"]
    ]
    bodies = {
        "n:Notify": "".join(messages),
        "n:Subscribe": "<n:ConsumerReference><a:Address>http://127.0.0.1/</a:Address><a:ReferenceParameters><x:k/>"
        f"</a:ReferenceParameters></n:ConsumerReference><n:Filter><n:TopicExpression {full}>x:A//*|x:B/."
        f"</n:TopicExpression><n:MessageContent {xpath}>//x:a[@b > 1 or contains(., 'c')]</n:MessageContent></n:Filter>"
        "<n:InitialTerminationTime>PT1H</n:InitialTerminationTime><n:SubscriptionPolicy><n:UseRaw/></n:SubscriptionPolicy>",
        "n:GetCurrentMessage": topic,
        "n:Renew": "<n:TerminationTime>2100-01-01T00:00:00Z</n:TerminationTime>",
        "n:GetMessages": "<n:MaximumNumber>3</n:MaximumNumber>",
        "b:RegisterPublisher": f"<b:Topic {full}>x:A</b:Topic><b:Demand>false</b:Demand>",
    }
    namespaces = (
        'xmlns:n="http://docs.oasis-open.org/wsn/b-2" xmlns:b="http://docs.oasis-open.org/wsn/br-2" xmlns:x="x:" '
        'xmlns:a="http://www.w3.org/2005/08/addressing" xmlns:m="http://www.event-processing.org/wsn/msgtype/" '
        'xmlns:w="http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd"'
    )
    token = "<w:UsernameToken><w:Username>u</w:Username><w:Password>p</w:Password></w:UsernameToken>"
    header = f"<e:Header><a:MessageID>x:1</a:MessageID><w:Security e:mustUnderstand='1'>{token}</w:Security></e:Header>"
    for version in ["http://schemas.xmlsoap.org/soap/envelope/", "http://www.w3.org/2003/05/soap-envelope"]:
        for name, content in bodies.items():
            body = f"<e:Body><{name}>{content}</{name}></e:Body>"
            yield f'<e:Envelope xmlns:e="{version}" {namespaces}>{header}{body}</e:Envelope>'


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate({"query": queries, "rdf": rdf, "tables": tables, "soap": soap}[sys.argv[1]]()):
        (folder / f"seed-{number}").write_text(seed)
