"""Lets schemathesis send the media types that it does not know, as the text that they are."""

import schemathesis

TEXTS: list[str] = [
    "application/n-quads",
    "application/n-triples",
    "application/rdf+xml",
    "application/soap+xml",
    "application/sparql-query",
    "application/sparql-update",
    "application/toml",
    "application/trig",
    "application/x-ndjson",
    "text/csv",
    "text/n3",
    "text/tab-separated-values",
    "text/turtle",
]

schemathesis.serializer.alias(TEXTS, "text/plain")
