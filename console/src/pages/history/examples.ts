// First questions about a stream's past.

import { type Sample, bind } from "../../rdf/sample";
import { Speller, TYPES, XSD } from "../../rdf/terms";

export const EXAMPLES = ["Latest events", "By key", "By minute"] as const;

export type Example = (typeof EXAMPLES)[number];

export function example(kind: Example, { stream, key, measure }: Sample): string {
  const speller = new Speller();
  const spell = (iri: string): string => speller.spell(iri);
  const keyed = key && bind(key, speller);
  const measured = measure && bind(measure.path, speller, keyed);
  const [who, value] = [keyed?.variable ?? "?property", measured?.variable];
  const [source, time] = [`${spell(`${TYPES}stream`)} ${spell(stream)}`, `${spell(`${TYPES}endTime`)} ?time`];
  const [byKey, byValue] = [keyed?.pattern ?? "?property ?any", measured?.pattern];
  const where = (...parts: (string | undefined)[]): string =>
    `WHERE {\n  ?event ${[source, ...parts].filter(Boolean).join(" ;\n         ")} .`;
  const texts: Record<Example, () => string> = {
    "Latest events": () =>
      `SELECT ?time ${key ? who : "?event"} ${value ?? ""}\n${where(time, key && byKey, byValue)}\n}\nORDER BY DESC(?time)\nLIMIT 100`,
    "By key": () =>
      `SELECT ${who} (COUNT(*) AS ?count)${value ? ` (ROUND(AVG(${value})) AS ?average)` : ""}\n${where(byKey, byValue)}\n}\nGROUP BY ${who}\nORDER BY DESC(?count)\nLIMIT 100`,
    "By minute": () =>
      `SELECT ?minute (COUNT(*) AS ?count)\n${where(time)}\n  BIND (${spell(`${XSD}dateTime`)}(REPLACE(STR(?time), "(T..:..):[0-9.]+", "$1:00")) AS ?minute)\n}\nGROUP BY ?minute\nORDER BY ?minute`,
  };
  const body = texts[kind]();
  return `${speller.declarations()}\n${body}\n`;
}
