import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { isRefusal, json, path } from "../../api/client";
import { isInternal, may, presentRate, ratesOf } from "../../api/streams";
import { MOST_IN_TAIL } from "../../api/tail";
import type { Stream } from "../../api/types";
import { type StreamEvent, isOwnProperty } from "../../rdf/events";
import { localName, parseTime } from "../../rdf/terms";
import { Events } from "../../ui/Events";
import { Icon } from "../../ui/Icon";
import { LineChart } from "../../ui/charts";
import { Choice, Search } from "../../ui/controls";
import { NOTHING, bytes, counted, moment, rate, whole } from "../../ui/format";
import { useLoaded, useSettled } from "../../ui/hooks";
import { Await, Badge, Card, Empty, Failure, Figures, Loading, Notice, Page, Table } from "../../ui/layout";
import { LiveBadge, useLive } from "../../ui/live";
import { linkTo } from "../../ui/place";
import { Value } from "../../ui/values";
import { Publish } from "./Publish";
import { StreamSettings } from "./StreamSettings";

/** The seconds in each of sixty intervals. */
const STEPS = { "1 min": 1, "10 min": 10, "1 hour": 60, "1 day": 1440 };

function Activity({ stream }: { stream: Stream }): JSX.Element {
  const [span, setSpan] = useState<keyof typeof STEPS>("1 min");
  const loaded = useLoaded(
    span,
    (signal) => ratesOf([stream], STEPS[span], 60, signal),
    Math.min(STEPS[span], 15) * 1000,
  );
  const spans = Object.keys(STEPS) as (keyof typeof STEPS)[];
  return (
    <Card title="Events a second" actions={<Choice label="Span" of={spans} value={span} onChange={setSpan} />}>
      <Await loaded={loaded}>
        {({ times, of }) => (
          <LineChart
            label="Events a second"
            lines={{ x: times, isOverTime: true, series: [{ name: "Rate", values: of.get(stream.name) ?? [] }] }}
          />
        )}
      </Await>
    </Card>
  );
}

function Schema({ stream, events }: { stream: Stream; events: StreamEvent[] }): JSX.Element {
  const properties = stream.properties?.filter(isOwnProperty) ?? [];
  const examples = new Map(
    events.flatMap(({ triples }) => triples.map(({ predicate, object }) => [predicate, object] as const)).reverse(),
  );
  const classes = stream.classes?.slice(0, 12).map((iri) => (
    <span key={iri} title={iri}>
      <Badge tone="accent">{localName(iri)}</Badge>
    </span>
  ));
  return (
    <Card title="Schema seen" actions={classes}>
      {properties.length === 0 ? (
        <Empty title="No property yet">It is learnt from the events as they come.</Empty>
      ) : (
        <div class="low">
          <Table label="Properties" columns={["Property", "Type", "Latest value"]}>
            {properties.map((iri) => {
              const term = examples.get(iri);
              const type =
                term && { uri: "IRI", bnode: "blank node", literal: localName(term.datatype ?? "string") }[term.type];
              return (
                <tr key={iri}>
                  <td class="tight" title={iri}>
                    {localName(iri)}
                  </td>
                  <td class="tight muted">{type}</td>
                  <td class="fills">
                    <Value term={term} />
                  </td>
                </tr>
              );
            })}
          </Table>
        </div>
      )}
    </Card>
  );
}

function Watch({ stream }: { stream: Stream }): JSX.Element {
  const [typed, setTyped] = useState("");
  const [isPaused, setPaused] = useState(false);
  const text = useSettled(typed.trim());
  const live = useLive([stream.name], { text, isPaused, head: stream.position });
  const controls = (
    <>
      <LiveBadge live={live} isPaused={isPaused} />
      <Search label="Only events with this text" value={typed} onChange={setTyped} />
      <button type="button" onClick={() => setPaused(!isPaused)}>
        <Icon name={isPaused ? "play" : "pause"} />
        {isPaused ? "Resume" : "Pause"}
      </button>
    </>
  );
  return (
    <>
      <div class="columns">
        <Activity stream={stream} />
        <Schema stream={stream} events={live.events} />
      </div>
      <Card title="Live tail" actions={controls}>
        <Failure error={live.error} />
        {live.events.length > 0 ? (
          <div class="tall">
            <Events label="Latest events" events={live.events} />
          </div>
        ) : live.state === "connecting" && !live.error ? (
          <Loading />
        ) : (
          <Empty title={text ? "No recent event has this text" : "Waiting for events"}>
            They show here as they are published.
          </Empty>
        )}
        <footer>
          <small>
            The latest {MOST_IN_TAIL}, newest first. {counted(live.received, "event")} came while you watched.
          </small>
        </footer>
      </Card>
    </>
  );
}

export function StreamPage({ name }: { name: string }): JSX.Element {
  const loaded = useLoaded(
    name,
    async (signal) => {
      const stream = await json<Stream>(path`streams/${name}`, { signal });
      return { stream, rates: await ratesOf([stream], 1, 5, signal) };
    },
    1000,
  );
  const isMissing = isRefusal(loaded.error, "not-found");
  const stream = isMissing ? undefined : loaded.value?.stream;
  const actions = (
    <>
      {stream && may(stream, "write") && <StreamSettings stream={stream} onChanged={loaded.reload} />}
      {(stream ? may(stream, "notify") && !isInternal(stream) : isMissing) && (
        <Publish stream={name} onPublished={loaded.reload} />
      )}
      {stream && may(stream, "read") && (
        <a class="button" href={linkTo("history", undefined, { stream: name })}>
          Ask its history
        </a>
      )}
      {stream && may(stream, "subscribe") && (
        <a class="button primary" href={linkTo("queries", undefined, { new: "", stream: name })}>
          <Icon name="plus" />
          New query
        </a>
      )}
    </>
  );
  return (
    <Page
      title={name}
      up={["Streams", linkTo("streams")]}
      about={stream?.description ?? stream?.title}
      actions={actions}
    >
      {isMissing ? (
        <div class="card">
          <Empty title="This stream has no event">It shows here once it has one.</Empty>
        </div>
      ) : (
        <Await loaded={loaded}>
          {({ stream, rates }) =>
            stream.events === null ? (
              <div class="card">
                <Empty title="You may not see its events">
                  Its owner, {stream.owner}, can grant you subscribe or read.
                </Empty>
              </div>
            ) : (
              <>
                <Figures
                  of={{
                    Rate: rate(presentRate(rates.of.get(stream.name))),
                    "Events kept": whole(stream.events),
                    Size: bytes(stream.bytes),
                    Latest: moment(parseTime(stream.last_time ?? "")),
                    [stream.live ? "Watermark, live" : "Watermark"]: moment(parseTime(stream.watermark ?? "")),
                    Delay: stream.delay ?? NOTHING,
                  }}
                />
                {stream.suggested_delay && (
                  <Notice tone="warn">
                    Some events steadily come later than its queries wait. A delay of {stream.suggested_delay}, in its
                    settings, would spare their repairs.
                  </Notice>
                )}
                <Watch stream={stream} />
              </>
            )
          }
        </Await>
      )}
    </Page>
  );
}
