// Events, from the expanded JSON-LD that the server writes.

import { RDF_TYPE, TYPES, type Term, type Triple, parseTime } from "./terms";

export interface StreamEvent {
  id: string;
  node: string;
  /** In milliseconds. */
  time: number;
  triples: Triple[];
  /** All its text, to search in. */
  source: string;
}

interface Value {
  "@id"?: string;
  "@value"?: string;
  "@type"?: string;
  "@language"?: string;
}

type Subject = { "@id": string } & Record<string, string | Value[]>;

/** What the platform says of every event, or of every derived one. */
const ENVELOPE = new Set(
  ["stream", "endTime", "startTime", "members", "source", "eventPattern"].map((name) => TYPES + name),
);

function resource(id: string): Term {
  return { type: id.startsWith("_:") ? "bnode" : "uri", value: id };
}

function termOf(value: Value): Term {
  if (value["@id"] !== undefined) return resource(value["@id"]);
  return { type: "literal", value: value["@value"] ?? "", datatype: value["@type"], "xml:lang": value["@language"] };
}

function triplesOf(about: Subject): Triple[] {
  return Object.entries(about).flatMap(([predicate, values]) =>
    typeof values === "string"
      ? []
      : values.map((value) => ({ subject: resource(about["@id"]), predicate, object: termOf(value) })),
  );
}

export function eventOf(id: string, triples: Triple[], source = ""): StreamEvent {
  const withStream = triples
    .filter(({ predicate }) => predicate === `${TYPES}stream`)
    .map(({ subject }) => subject.value);
  const node = withStream.find((subject) => subject === `${id}#event`) ?? withStream[0] ?? id;
  const event = { id, node, time: NaN, triples, source };
  return { ...event, time: parseTime(valuesOf(event, `${TYPES}endTime`)[0]?.value ?? "") };
}

export function eventsIn(jsonld: string): StreamEvent[] {
  const graphs = JSON.parse(jsonld) as { "@id": string; "@graph": Subject[] }[];
  return graphs.map((graph) => eventOf(graph["@id"], graph["@graph"].flatMap(triplesOf), JSON.stringify(graph)));
}

/** Of the event's node. */
export function valuesOf(event: StreamEvent, property: string): Term[] {
  return event.triples
    .filter(({ subject, predicate }) => subject.value === event.node && predicate === property)
    .map(({ object }) => object);
}

export function isOwnProperty(property: string): boolean {
  // The places in an array repeat its values.
  const isPlace = /^http:\/\/www\.w3\.org\/1999\/02\/22-rdf-syntax-ns#_\d+$/.test(property);
  return property !== RDF_TYPE && !ENVELOPE.has(property) && !isPlace;
}

/** What its publisher had to say, beside its class. */
export function contentOf(event: StreamEvent): Triple[] {
  return event.triples.filter(({ predicate, object }) => isOwnProperty(predicate) && object.type !== "bnode");
}

/** The id of the result that a retraction withdraws. */
export function retractedBy(event: StreamEvent): string | undefined {
  const isRetraction = valuesOf(event, RDF_TYPE).some(({ value }) => value === `${TYPES}Retraction`);
  return isRetraction ? valuesOf(event, `${TYPES}retracts`)[0]?.value : undefined;
}
