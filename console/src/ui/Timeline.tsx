// A match, with the events that it was made of.

import type { JSX } from "preact";
import { type StreamEvent, valuesOf } from "../rdf/events";
import { membersOf } from "../rdf/sparql";
import { TYPES, parseTime } from "../rdf/terms";
import { counted, duration, moment } from "./format";
import { useLoaded } from "./hooks";
import { Await } from "./layout";
import { Classes, Properties, textOf } from "./values";

export function isMatch(event: StreamEvent): boolean {
  return valuesOf(event, `${TYPES}eventPattern`).length > 0;
}

export function Timeline({ match }: { match: StreamEvent }): JSX.Element {
  const loaded = useLoaded(match.id, (signal) => membersOf(match, signal));
  const named = valuesOf(match, `${TYPES}members`).length;
  const began = parseTime(valuesOf(match, `${TYPES}startTime`)[0]?.value ?? "");
  return (
    <Await loaded={loaded}>
      {(members) => {
        const times = [began, match.time, ...members.map(({ time }) => time)].filter(Number.isFinite);
        const [start, end] = [Math.min(...times), Math.max(...times)];
        const share = (time: number): number => (end > start ? (100 * (time - start)) / (end - start) : 50);
        const row = (event: StreamEvent, from?: number): JSX.Element => (
          <li key={event.id} class={from === undefined ? undefined : "result"}>
            <div>
              <div class="row">
                <Classes event={event} />
                <small>
                  {from === undefined ? "on" : "the result, on"}{" "}
                  {valuesOf(event, `${TYPES}stream`).map(textOf).join(", ")}
                </small>
              </div>
              <Properties event={event} />
            </div>
            <div class="track" title={moment(event.time, true)}>
              {from !== undefined && <i style={{ left: `${share(from)}%`, right: `${100 - share(event.time)}%` }} />}
              <b style={{ left: `${share(event.time)}%` }} />
            </div>
            <small class="number">+{duration(event.time - start)}</small>
          </li>
        );
        return (
          <div class="timeline">
            <ol aria-label="Timeline">
              {members.map((member) => row(member))}
              {row(match, Number.isFinite(began) ? began : match.time)}
            </ol>
            <div class="axis">
              <small>
                {named === 0 && "It lists no members. An aggregate's bar is its window."}
                {named > members.length &&
                  `${members.length} of ${counted(named, "member")} shown: others are too many, no longer kept, or not yours to read.`}
              </small>
              <small class="ends">
                <span>{moment(start, true)}</span>
                <span>{moment(end, true)}</span>
              </small>
            </div>
          </div>
        );
      }}
    </Await>
  );
}
