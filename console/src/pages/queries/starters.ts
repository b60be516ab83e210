// First queries, made for the user's own stream.

import { type Sample, bind } from "../../rdf/sample";
import { Speller, TYPES, namespaceOf } from "../../rdf/terms";

export const STARTERS = ["Filter", "Sequence", "Absence", "Aggregate", "With history"] as const;

export type Starter = (typeof STARTERS)[number];

/** The next round length, as a duration and in words. */
function roundSpan(seconds: number): [string, string] {
  const lengths = [
    [2, "PT2S", "2 seconds"],
    [5, "PT5S", "5 seconds"],
    [10, "PT10S", "10 seconds"],
    [60, "PT1M", "a minute"],
    [600, "PT10M", "10 minutes"],
    [3600, "PT1H", "an hour"],
    [86_400, "P1D", "a day"],
  ] as const;
  const days = Math.ceil(seconds / 86_400);
  const [, text, words] = lengths.find(([length]) => length >= seconds) ?? [0, `P${days}D`, `${days} days`];
  return [`"${text}"`, words];
}

export function starter(kind: Starter, { stream, rareClass, key, measure, gap }: Sample): string {
  const speller = new Speller();
  const spell = (iri: string): string => speller.spell(iri);
  const source = `${spell(`${TYPES}stream`)} ${spell(stream)}`;
  const own = (name: string): string =>
    spell(namespaceOf((key ?? measure?.path)?.[0] ?? "http://example.org/x") + name);
  const keyed = key && bind(key, speller);
  const measured = measure && bind(measure.path, speller, keyed);
  const [who, byKey, value, byValue] = [keyed?.variable, keyed?.pattern, measured?.variable, measured?.pattern];
  const same = who ? ` for the same ${who}` : "";
  const about = (indent: number, ...parts: (string | undefined)[]): string =>
    parts.filter(Boolean).join(` ;\n${" ".repeat(indent)}`);
  const result = (name: string, ...parts: (string | undefined)[]): string =>
    `CONSTRUCT {\n  :e ${about(5, `a ${own(name)}`, keyed?.property, ...parts)}\n}`;
  const block = (
    indent: number,
    name: string,
    node: string,
    parts: (string | undefined)[],
    filter?: string,
  ): string => {
    const margin = " ".repeat(indent);
    const lines = [
      `EVENT ?${name} {`,
      `  ?${node} ${about(indent + 5, source, byKey, ...parts)}`,
      ...(filter ? [`  FILTER (${filter})`] : []),
      "}",
    ];
    return lines.map((line) => margin + line).join("\n");
  };
  const unusual = (indent: number, name: string, node: string): string =>
    measure
      ? block(indent, name, node, [byValue], `${value} >= ${measure.high}`)
      : block(indent, name, node, [rareClass && `a ${spell(rareClass)}`]);
  const unusualWords = measure ? `event with a high ${value}` : "event that fits the block";

  const texts: Record<Starter, () => string[]> = {
    Filter: () => [
      `# One result for each ${unusualWords}. :e is the new event.`,
      result("Notable", measured?.property),
      "WHERE {",
      unusual(2, "event", "x"),
      "}",
    ],
    Sequence: () => {
      const [span, words] = roundSpan(gap.usual * 2);
      return [
        `# An ${unusualWords}, and then another${same} within ${words}.`,
        result("Repeated", measured?.property),
        "WHERE {\n  WINDOW {",
        unusual(4, "first", "x"),
        "    SEQ",
        block(4, "second", "y", []),
        `  } (${span}, sliding)\n}`,
      ];
    },
    Absence: () => {
      const [span, words] = roundSpan(gap.longest * 1.1);
      return [
        `# An event, and then no other${same} for ${words}.`,
        result("Silence"),
        "WHERE {",
        block(2, "last", "x", []),
        "  SEQ NOT",
        block(2, "next", "y", []),
        `  FOR ${span}\n}`,
      ];
    },
    Aggregate: () => {
      const [span, words] = roundSpan(Math.max(5, gap.usual * 5));
      const columns = ["(WINDOW_END() AS ?time)", who, "(COUNT(*) AS ?count)", value && `(AVG(${value}) AS ?average)`]
        .filter(Boolean)
        .join(" ");
      return [
        `# A row${who ? ` for each ${who}` : ""}, at the end of each window of ${words}.`,
        `SELECT ${columns}`,
        "WHERE {\n  WINDOW {",
        block(4, "event", "x", [byValue]),
        `  } (${span}, tumbling)\n}`,
        ...(who ? [`GROUP BY ${who}`] : []),
      ];
    },
    "With history": () => [
      `# An ${unusualWords}, with the number of stored events${same}.`,
      result("Known", measured?.property, `${own("earlierEvents")} ?count`),
      "WHERE {",
      unusual(2, "event", "x"),
      "\n  # What follows the pattern is ordinary SPARQL, over the past.",
      `  { SELECT ${who ? `${who} ` : ""}(COUNT(*) AS ?count)`,
      `    WHERE { GRAPH ?earlier { ?y ${about(32, source, byKey)} } }${who ? `\n    GROUP BY ${who}` : ""} }\n}`,
    ],
  };
  const body = texts[kind]().join("\n");
  return `${speller.declarations()}\n${body}\n`;
}
