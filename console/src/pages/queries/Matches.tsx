// What a standing query finds, live.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Query } from "../../api/types";
import { type StreamEvent, retractedBy, valuesOf } from "../../rdf/events";
import { PATTERNS, TYPES, localName } from "../../rdf/terms";
import { Events } from "../../ui/Events";
import { Timeline } from "../../ui/Timeline";
import { Card, Empty, Failure } from "../../ui/layout";
import { LiveBadge, useLive } from "../../ui/live";
import { namesIn } from "../FlowMap";

const MOST_FOLLOWED = 2;

/** Other queries may write to the same stream. One whose template names another pattern is given the benefit of the doubt. */
function isFrom(id: string, event: StreamEvent): boolean {
  const pattern = valuesOf(event, `${TYPES}eventPattern`)[0]?.value;
  return pattern !== undefined && (!pattern.startsWith(PATTERNS) || localName(pattern) === id);
}

export function Matches({ query }: { query: Query }): JSX.Element {
  const streams = namesIn(query.writes).slice(0, MOST_FOLLOWED);
  const isShared =
    streams.some((name) => name !== query.id) && /^[\w-]+$/.test(query.id) && !query.text.includes("eventPattern");
  const live = useLive(streams, { text: isShared ? PATTERNS + query.id : "" });
  const events = live.events.filter((event) => isFrom(query.id, event));
  // At a high rate, the latest changes faster than anyone can read.
  const [shown, setShown] = useState<{ match: StreamEvent; since: number }>();
  const latest = events.find((event) => retractedBy(event) === undefined);
  if (latest && latest !== shown?.match && Date.now() - (shown?.since ?? 0) > 3000)
    setShown({ match: latest, since: Date.now() });
  return (
    <>
      {shown && (
        <Card title="Latest match">
          <div class="padded">
            <Timeline match={shown.match} />
          </div>
        </Card>
      )}
      <Card title="Results" actions={streams.length > 0 && <LiveBadge live={live} />}>
        <Failure error={live.error} />
        {events.length > 0 ? (
          <div class="low">
            <Events label="Results" events={events} />
          </div>
        ) : (
          <Empty
            title={streams.length > 0 ? "Waiting for a match" : "Its results go to streams that its solutions name"}
          >
            {streams.length > 0 &&
              "It sees the events that are published from now on. The picture shows how far they get."}
          </Empty>
        )}
      </Card>
    </>
  );
}
