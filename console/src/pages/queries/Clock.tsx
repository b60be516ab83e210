import type { JSX } from "preact";
import type { Query } from "../../api/types";
import { parseTime } from "../../rdf/terms";
import { NOTHING, counted, moment, whole } from "../../ui/format";
import { Figures } from "../../ui/layout";

/** Says why the query's next deadline has not fired, or why its events wait. */
function reasonToWait(query: Query): string | undefined {
  const deadline = query.next_deadline && moment(parseTime(query.next_deadline));
  const what = deadline
    ? `The deadline at ${deadline} has not fired`
    : `${counted(query.buffered ?? 0, "event")} must wait`;
  if (!deadline && !query.buffered) return undefined;
  if (query.held_by) return `${what}, because the stream ${query.held_by} may still send earlier events.`;
  if (query.live) return `${what}, because that time has not come yet.`;
  return `${what}, because no later event has come. The streams are not live, so the wall clock does not count.`;
}

export function Clock({ query }: { query: Query }): JSX.Element {
  const reason = reasonToWait(query);
  return (
    <>
      <Figures
        of={{
          Clock: moment(parseTime(query.clock ?? "")),
          "Held back by": query.held_by ?? NOTHING,
          "Late events": whole(query.late),
          "Retracted results": whole(query.retracted),
          "Unrepaired events": whole(query.unrepaired),
        }}
      />
      {reason && <p class="muted">{reason}</p>}
    </>
  );
}
