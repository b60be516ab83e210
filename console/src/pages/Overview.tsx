import type { JSX } from "preact";
import { json } from "../api/client";
import { type RateSeries, isInternal, latestEvents, listStreams, may, presentRate, ratesOf } from "../api/streams";
import type { QuerySummary, Stream } from "../api/types";
import { Events } from "../ui/Events";
import { Icon } from "../ui/Icon";
import { LineChart, type Lines } from "../ui/charts";
import { rate, whole } from "../ui/format";
import { useLoaded } from "../ui/hooks";
import { Await, Card, Empty, Figures, Page } from "../ui/layout";
import { linkTo } from "../ui/place";
import { FlowMap, namesIn } from "./FlowMap";
import { Publish } from "./streams/Publish";

const MOST_QUERIES = 40;
const MOST_FOLLOWED = 6;
const MOST_RESULTS = 5;

interface Survey {
  streams: Stream[];
  queries: QuerySummary[];
  rates: RateSeries;
}

async function survey(signal: AbortSignal): Promise<Survey> {
  const [all, queries] = await Promise.all([
    listStreams(signal),
    json<QuerySummary[]>("queries", { parameters: { with: "streams", limit: MOST_QUERIES + 1 }, signal }),
  ]);
  const streams = all.filter((stream) => !isInternal(stream));
  const byActivity = streams.toSorted((a, b) => (b.position ?? 0) - (a.position ?? 0));
  return { streams, queries, rates: await ratesOf(byActivity, 1, 60, signal) };
}

function busiest({ times, of }: RateSeries): Lines {
  const sum = (values: number[]): number => values.reduce((all, value) => all + value, 0);
  const top = [...of]
    .sort((a, b) => sum(b[1]) - sum(a[1]) || a[0].localeCompare(b[0]))
    .filter(([, values], at) => at === 0 || (at < 4 && sum(values) > 0));
  return {
    x: times,
    isOverTime: true,
    series: top.sort((a, b) => a[0].localeCompare(b[0])).map(([name, values]) => ({ name, values })),
  };
}

/** It asks again and again, since a browser opens only six connections to a host, and a tail keeps one. */
function LatestResults({ streams, queries }: Survey): JSX.Element {
  const written = new Set(queries.flatMap((query) => namesIn(query.streams?.writes)));
  const followed = streams
    .filter((stream) => written.has(stream.name) && may(stream, "read"))
    .sort((a, b) => (b.position ?? 0) - (a.position ?? 0))
    .slice(0, MOST_FOLLOWED);
  const loaded = useLoaded(
    "results",
    async (signal) => {
      const pages = await Promise.all(followed.map(({ iri }) => latestEvents(iri, MOST_RESULTS, signal)));
      return pages.flatMap(({ events }) => events.reverse()).sort((a, b) => b.time - a.time);
    },
    1000,
  );
  return (
    <Card title="Latest results">
      <Await loaded={loaded}>
        {(events) =>
          events.length > 0 ? (
            <Events label="Latest results" events={events.slice(0, MOST_RESULTS)} />
          ) : (
            <Empty title="No result yet">What standing queries find shows here as it happens.</Empty>
          )
        }
      </Await>
    </Card>
  );
}

export function Overview(): JSX.Element {
  const loaded = useLoaded("overview", survey, 1000);
  const write = (
    <a class="button primary" href={linkTo("queries", undefined, { new: "" })}>
      <Icon name="plus" />
      New query
    </a>
  );
  return (
    <Page
      title="Overview"
      about="What flows where, as it happens."
      actions={
        <>
          <Publish onPublished={loaded.reload} />
          {write}
        </>
      }
    >
      <Await loaded={loaded}>
        {(found) => {
          const { streams, queries, rates } = found;
          if (streams.length + queries.length === 0) {
            return (
              <div class="card">
                <Empty title="Nothing has been published yet">
                  Publish events takes CSV, JSON or RDF, pasted or from a file. To look around first, run{" "}
                  <code>bdpl demo</code>.
                </Empty>
              </div>
            );
          }
          const isCut = queries.length > MOST_QUERIES;
          return (
            <>
              <Figures
                of={{
                  "Events arriving": rate([...rates.of.values()].reduce((sum, values) => sum + presentRate(values), 0)),
                  "Events kept": whole(
                    streams.some(({ events }) => events !== null)
                      ? streams.reduce((sum, { events }) => sum + (events ?? 0), 0)
                      : null,
                  ),
                  Streams: whole(streams.length),
                  "Standing queries": isCut ? `over ${MOST_QUERIES}` : whole(queries.length),
                }}
              />
              <Card title="Streams and queries" actions={isCut && <small>The first {MOST_QUERIES} queries</small>}>
                <FlowMap streams={streams} queries={queries.slice(0, MOST_QUERIES)} rates={rates} />
              </Card>
              <div class="columns uneven">
                <LatestResults {...found} />
                <Card title="Events a second">
                  <LineChart label="Events a second on the busiest streams" lines={busiest(rates)} />
                </Card>
              </div>
            </>
          );
        }}
      </Await>
    </Page>
  );
}
