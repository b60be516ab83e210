// Which stream feeds which query, and which query which stream.

import type { JSX } from "preact";
import { type RateSeries, presentRate } from "../api/streams";
import type { Flow, QuerySummary, Stream } from "../api/types";
import { type Arrow, type Box, Diagram } from "../ui/Diagram";
import { Icon } from "../ui/Icon";
import { counted, rate } from "../ui/format";
import { linkTo } from "../ui/place";

/** Of those that no query has to do with. */
const MOST_LOOSE = 6;
const ANY = "any";

export function namesIn(streams: Flow["reads"] | undefined): string[] {
  return Array.isArray(streams) ? streams : [];
}

export function FlowMap({
  streams,
  queries,
  rates,
}: {
  streams: Stream[];
  queries: QuerySummary[];
  rates: RateSeries;
}): JSX.Element {
  const boxes = new Map<string, Box>();
  const arrows: Arrow[] = [];
  const add = (id: string, content: JSX.Element): string => {
    boxes.set(id, { id, width: 168, height: 50, content });
    return id;
  };
  const streamBox = (name: string | undefined): string => {
    if (name === undefined)
      return add(
        ANY,
        <div class="node stream">
          <strong>Any stream</strong>
        </div>,
      );
    const events = streams.find((stream) => stream.name === name)?.events;
    return add(
      `stream ${name}`,
      <a class="node stream" href={linkTo("streams", name)} title={name}>
        <strong>
          <Icon name="streams" />
          <span class="clipped">{name}</span>
        </strong>
        <small>
          {events
            ? `${rate(presentRate(rates.of.get(name)))} · ${counted(events, "event")}`
            : events === null
              ? ""
              : "no event yet"}
        </small>
      </a>,
    );
  };
  const each = (names: Flow["reads"] | undefined): (string | undefined)[] =>
    names === "*" ? [undefined] : namesIn(names);
  const isBusy = (name: string | undefined): boolean => presentRate(rates.of.get(name ?? "")) > 0;

  for (const { id, state, results, streams: flow } of queries) {
    const isRunning = state === "running";
    const query = add(
      `query ${id}`,
      <a class={`node query ${isRunning ? "" : "stops"}`} href={linkTo("queries", id)} title={id}>
        <strong>
          <Icon name="queries" />
          <span class="clipped">{id}</span>
        </strong>
        <small>{isRunning ? counted(results ?? 0, "result") : state}</small>
      </a>,
    );
    for (const name of each(flow?.reads))
      arrows.push({ from: streamBox(name), to: query, isFlowing: isRunning && isBusy(name) });
    for (const name of namesIn(flow?.history).filter((name) => !namesIn(flow?.reads).includes(name))) {
      arrows.push({ from: streamBox(name), to: query, kind: "aside" });
    }
    for (const name of each(flow?.writes))
      arrows.push({ from: query, to: streamBox(name), isFlowing: isRunning && Boolean(results) && isBusy(name) });
  }
  streams
    .filter(({ name }) => !boxes.has(`stream ${name}`))
    .slice(0, MOST_LOOSE)
    .forEach(({ name }) => streamBox(name));
  return (
    <>
      <Diagram
        label="Map of streams and queries"
        direction={queries.length > 0 ? "LR" : "TB"}
        boxes={[...boxes.values()]}
        arrows={arrows}
      />
      {arrows.some(({ kind }) => kind) && (
        <footer>
          <small>A dashed arrow is history that a query asks for.</small>
        </footer>
      )}
    </>
  );
}
