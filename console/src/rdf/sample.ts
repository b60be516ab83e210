// What a stream's latest events are like, so that a first query on it can be one that finds something.

import { latestEvents } from "../api/streams";
import type { Stream } from "../api/types";
import { type StreamEvent, isOwnProperty, valuesOf } from "./events";
import { RDF_TYPE, type Term, localName, numberOf, timeOf } from "./terms";

export interface Sample {
  stream: string;
  /** The rarest class, if there are several. */
  rareClass?: string;
  /** A property whose values recur, as those of a sensor's or an account's id do. */
  key?: string;
  measure?: { property: string; high: number };
  /** The seconds that lie between events with one key, at the median and at the most. */
  gap: { usual: number; longest: number };
}

export const NO_SAMPLE = { gap: { usual: 30, longest: 60 } };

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

/** Ids are better keys than measurements, and few values better than one for nearly each event. */
function fitnessAsKey(property: string, values: Term[]): number {
  const distinct = new Set(values.map(({ value }) => value)).size;
  const [first] = values;
  if (!first || timeOf(first) !== undefined) return -Infinity;
  const isNamed = /(id|key|name|number|code)$/i.test(localName(property));
  const sort = first.type === "uri" ? 3 : numberOf(first) === undefined || isNamed ? 2 : -2;
  return sort + (distinct > 1 ? 1 : -2) + (distinct * 2 <= values.length ? 2 : 0);
}

function describe(stream: Stream, events: StreamEvent[]): Sample {
  const first = (event: StreamEvent, property: string): Term | undefined => valuesOf(event, property)[0];
  const columns = (stream.properties ?? [])
    .filter(isOwnProperty)
    .slice(0, 100)
    .map((property) => {
      const values = events.flatMap((event) => first(event, property) ?? []);
      return { property, values, fitness: fitnessAsKey(property, values) };
    });
  const common = columns.filter(({ values }) => values.length * 2 >= events.length);
  const key = common.toSorted((a, b) => b.fitness - a.fitness || 0)[0]?.property;
  const measures = common
    .filter(({ property }) => property !== key)
    .map(({ property, values }) => ({ property, numbers: values.flatMap((value) => numberOf(value) ?? []) }))
    .filter(({ numbers }) => numbers.length > 0);
  const measure = measures.sort((a, b) => new Set(b.numbers).size - new Set(a.numbers).size)[0];
  const classes = grouped(
    events.flatMap((event) => first(event, RDF_TYPE) ?? []),
    ({ value }) => value,
  ).sort((a, b) => a.length - b.length);
  const gaps = grouped(events, (event) => (key ? first(event, key)?.value : ""))
    .flatMap((group) => group.slice(1).map(({ time }, at) => Math.abs(time - (group[at]?.time ?? time)) / 1000))
    .filter(Number.isFinite);
  return {
    stream: stream.iri,
    rareClass: classes.length > 1 ? classes[0]?.[0]?.value : undefined,
    key,
    measure: measure && { property: measure.property, high: quantile(measure.numbers, 0.9) ?? 0 },
    gap: gaps.length > 0 ? { usual: quantile(gaps, 0.5) ?? 0, longest: quantile(gaps, 0.95) ?? 0 } : NO_SAMPLE.gap,
  };
}

/** One who may not read the stream gets a sample that goes by its catalogue entry alone. */
export async function sampleOf(stream: Stream, signal: AbortSignal): Promise<Sample> {
  const page = await latestEvents(stream.iri, 300, signal).catch(() => undefined);
  return describe(stream, page?.events ?? []);
}

/** A name for the variable that holds a property's value, which none of a starter's own has. */
export function variableFor(property: string, taken: string[] = []): string {
  const name = localName(property).replace(/\W/g, "") || "value";
  const isTaken =
    /^(e|x|y|event|first|second|last|next|earlier|count|average|time|minute|class)$/.test(name) ||
    taken.includes(`?${name}`);
  return `?${name}${isTaken ? "Value" : ""}`;
}
