"""Prints what lxml makes of each document and path in a JSON file."""

import json
import sys

from lxml import etree

with open(sys.argv[1]) as cases:
    for xml, path in json.load(cases):
        root, namespaces = etree.fromstring(xml), {"p": "urn:p"}
        value = root.xpath(path, namespaces=namespaces)
        if isinstance(value, bool):
            print("boolean", str(value).lower())
        elif isinstance(value, float):
            print(f"number {value + 0.0:.6f}")
        elif isinstance(value, str):
            print("text", value)
        else:
            print("nodes", root.xpath(f"string({path})", namespaces=namespaces) if value else "none")
