"""Uses the endpoint as SPARQLWrapper's manual does. Arguments: the endpoint and the token."""

import sys

from SPARQLWrapper import CSV, GET, JSON, JSONLD, POST, POSTDIRECTLY, RDFXML, TURTLE, URLENCODED, XML, SPARQLWrapper
from SPARQLWrapper.SPARQLExceptions import QueryBadFormed


def ask(text, result_format=JSON, method=GET, encoding=URLENCODED):
    client = SPARQLWrapper(sys.argv[1])
    client.addCustomHttpHeader("Authorization", f"Bearer {sys.argv[2]}")
    client.setMethod(method)
    client.setRequestMethod(encoding)
    client.setReturnFormat(result_format)
    client.setQuery(f"PREFIX x: <http://example.org/>\n{text}")
    return client.query()


SELECT = "SELECT ?v { ?e x:v ?v } ORDER BY ?e"
CONSTRUCT = "CONSTRUCT { ?who a x:Seen } { ?e x:who ?who }"
for way in [(GET, URLENCODED), (POST, URLENCODED), (POST, POSTDIRECTLY)]:
    first, second = (row["v"] for row in ask(SELECT, JSON, *way).convert()["results"]["bindings"])
    assert (first["value"], first["datatype"]) == ("007", "http://www.w3.org/2001/XMLSchema#int")
    assert (second["value"], second["xml:lang"]) == ('æ "b"', "da")
assert len(ask(SELECT, XML).convert().getElementsByTagName("result")) == 2
assert ask(SELECT, CSV).convert().startswith(b"v\r\n007\r\n")
assert ask("ASK { x:one x:name 'first' }").convert()["boolean"] is True
assert [len(ask(CONSTRUCT, form).convert()) for form in (XML, RDFXML, JSONLD)] == [2, 2, 2]
assert b"first" in ask("DESCRIBE x:one", TURTLE).convert()
ask("INSERT DATA { x:two x:name 'second' }", method=POST)
try:
    ask("SELECT ?v { ?e }")
except QueryBadFormed:
    print("ok")
