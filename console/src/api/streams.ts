import { type StreamEvent, eventsIn } from "../rdf/events";
import { json, path, send } from "./client";
import type { Mode, Rates, Stream } from "./types";

/** The server's own, which no one publishes to. */
export function isInternal(stream: Stream): boolean {
  return stream.name === "Audit" || stream.name === "GraphChanges";
}

export function may(stream: Stream, mode: Mode): boolean {
  const wider = { subscribe: "read", notify: "write" }[mode as string];
  return stream.modes.some((own) => own === mode || own === wider);
}

export function listStreams(signal: AbortSignal, words = ""): Promise<Stream[]> {
  return json("streams", { parameters: { q: words || undefined }, signal });
}

/** Oldest first, with the position of the last. */
export async function latestEvents(
  stream: string,
  count: number,
  signal: AbortSignal,
): Promise<{ events: StreamEvent[]; position: number }> {
  const response = await send(path`streams/${stream}/events`, {
    parameters: { last: count, format: "jsonld" },
    signal,
  });
  return { events: eventsIn(await response.text()), position: Number(response.headers.get("Bdpl-Position")) };
}

export interface RateSeries {
  /** The end of each interval, in seconds since the epoch. */
  times: number[];
  /** Events a second, by the stream's name. */
  of: Map<string, number[]>;
}

/** Of the first hundred whose counts the caller may know. */
export async function ratesOf(
  streams: Stream[],
  step: number,
  steps: number,
  signal: AbortSignal,
): Promise<RateSeries> {
  const stream = streams
    .filter(({ events }) => events !== null)
    .slice(0, 100)
    .map(({ name }) => name);
  const rates = await json<Rates>("rates", { parameters: { stream, step, steps }, signal });
  const end = Date.parse(rates.end) / 1000;
  return {
    times: Array.from({ length: steps }, (_, at) => end - (steps - 1 - at) * step),
    of: new Map(rates.streams.map(({ name, counts }) => [name, counts.map((count) => count / step)])),
  };
}

/** The mean of the last five intervals. */
export function presentRate(rates: number[] = []): number {
  return rates.slice(-5).reduce((sum, rate) => sum + rate, 0) / 5;
}

/** Those to offer for a first query, the fullest first. */
export function choosable(streams: Stream[]): Stream[] {
  return streams
    .filter((stream) => may(stream, "subscribe") && !isInternal(stream))
    .sort((a, b) => (b.events ?? 0) - (a.events ?? 0));
}
