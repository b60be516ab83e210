// What a stream's latest events are like, so that a first query on it can be one that finds something.

import { latestEvents } from "../api/streams";
import type { Stream } from "../api/types";
import { type StreamEvent, isOwnProperty, valuesOf } from "./events";
import { RDF_TYPE, type Speller, type Term, XSD, localName, numberOf, timeOf } from "./terms";

/** The properties that lead from an event's node to a value. There are several for nested JSON. */
export type Path = string[];

export interface Sample {
  stream: string;
  /** The rarest class, if there are several. */
  rareClass?: string;
  /** Its values recur, as those of a sensor's or an account's id do. */
  key?: Path;
  measure?: { path: Path; high: number };
  /** The seconds that lie between events with one key, at the median and at the most. */
  gap: { usual: number; longest: number };
}

export const NO_SAMPLE = { gap: { usual: 30, longest: 60 } };

interface Column {
  path: Path;
  /** One for each event that has it. */
  values: Map<StreamEvent, Term>;
  distinct: number;
}

const MOST_DEPTH = 3;
const NAME_OF_ID = /(^|[_-])(id|key|no|nr|name|number|code)$|[a-z](Id|ID|Key|No|Name|Number|Code)$/;

function grouped<T>(items: T[], keyOf: (item: T) => string | undefined): T[][] {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (key !== undefined) groups.set(key, [...(groups.get(key) ?? []), item]);
  }
  return [...groups.values()];
}

function quantile(numbers: number[], share: number): number | undefined {
  return numbers.toSorted((a, b) => a - b)[Math.floor(share * (numbers.length - 1))];
}

/** Those that at least half of the events have. */
function columnsOf(events: StreamEvent[]): Column[] {
  const columns = new Map<string, Column>();
  const visit = (event: StreamEvent, node: string, way: Path): void => {
    for (const { subject, predicate, object } of event.triples.slice(0, 500)) {
      if (subject.value !== node || !isOwnProperty(predicate)) continue;
      const path = [...way, predicate];
      if (object.type === "bnode") {
        if (path.length < MOST_DEPTH) visit(event, object.value, path);
        continue;
      }
      const column = columns.get(path.join(" ")) ?? { path, values: new Map<StreamEvent, Term>(), distinct: 0 };
      columns.set(path.join(" "), column);
      column.values.set(event, object);
    }
  };
  events.forEach((event) => visit(event, event.node, []));
  return [...columns.values()]
    .filter(({ values }) => values.size * 2 >= events.length)
    .map((column) => ({ ...column, distinct: new Set([...column.values.values()].map(({ value }) => value)).size }));
}

function isNamedAsId({ path }: Column): boolean {
  return NAME_OF_ID.test(localName(path.at(-1) ?? ""));
}

/** 0 for one that will not do. Ids and IRIs come before other text, and more values before few. */
function fitnessAsKey(column: Column): number {
  const { values, distinct } = column;
  const [first] = values.values();
  const isTime = timeOf(first) !== undefined || /^\d+[-/.:]\d+[-/.:]\d+/.test(first?.value ?? "");
  const isMeasured = numberOf(first) !== undefined && !isNamedAsId(column);
  if (isTime || isMeasured || first?.datatype === `${XSD}boolean` || distinct * 2 > values.size) return 0;
  return (
    (first?.type === "uri" || isNamedAsId(column) ? 2 : 1) * (distinct > 1 ? 1 : 0.1) + Math.min(distinct, 20) / 100
  );
}

/** A counter or an epoch rises with each event, and has no high values of its own. */
function numbersOf(column: Column): number[] {
  const numbers = [...column.values.values()].flatMap((value) => numberOf(value) ?? []);
  const isCounter =
    numbers.length > 5 &&
    numbers.every((number, at) => Number.isInteger(number) && number > (numbers[at - 1] ?? -Infinity));
  return isCounter || isNamedAsId(column) ? [] : numbers;
}

function describe(stream: Stream, events: StreamEvent[]): Sample {
  const columns = columnsOf(events);
  const [key] = columns.filter((column) => fitnessAsKey(column) > 0).sort((a, b) => fitnessAsKey(b) - fitnessAsKey(a));
  const [measure] = columns.filter((column) => numbersOf(column).length > 0).sort((a, b) => b.distinct - a.distinct);
  const types = events.flatMap((event) => valuesOf(event, RDF_TYPE)[0] ?? []);
  const classes = grouped(types, ({ value }) => value).sort((a, b) => a.length - b.length);
  const gaps = grouped(events, (event) => (key ? key.values.get(event)?.value : ""))
    .flatMap((group) => group.slice(1).map(({ time }, at) => Math.abs(time - (group[at]?.time ?? time)) / 1000))
    .filter(Number.isFinite);
  return {
    stream: stream.iri,
    rareClass: classes.length > 1 ? classes[0]?.[0]?.value : undefined,
    key: key?.path,
    measure: measure && { path: measure.path, high: quantile(numbersOf(measure), 0.9) ?? 0 },
    gap: gaps.length > 0 ? { usual: quantile(gaps, 0.5) ?? 0, longest: quantile(gaps, 0.95) ?? 0 } : NO_SAMPLE.gap,
  };
}

/** One who may not read the stream gets a sample with no key and no measure. */
export async function sampleOf(stream: Stream, signal: AbortSignal): Promise<Sample> {
  const page = await latestEvents(stream.iri, 300, signal).catch(() => undefined);
  return describe(stream, page?.events ?? []);
}

export interface Binding {
  variable: string;
  /** What binds it in a pattern, after the event's node. */
  pattern: string;
  /** The same for a template, which has no paths. */
  property: string;
}

/** With a variable that none of an example's own has. */
export function bind(path: Path, speller: Speller, other?: Binding): Binding {
  const names = path.map((property) => speller.spell(property));
  const name = localName(path.at(-1) ?? "").replace(/[^\p{L}\d_]|[ªµº]/gu, "") || "value";
  const isTaken =
    /^(e|x|y|event|first|second|last|next|earlier|count|average|time|minute|class)$/.test(name) ||
    other?.variable === `?${name}`;
  const variable = `?${name}${isTaken ? "Value" : ""}`;
  return { variable, pattern: `${names.join("/")} ${variable}`, property: `${names.at(-1)} ${variable}` };
}
