import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { type StreamEvent, retractedBy } from "../rdf/events";
import { localName } from "../rdf/terms";
import { Timeline, isMatch } from "./Timeline";
import { Copyable, Dialog } from "./controls";
import { moment } from "./format";
import { Badge, Table } from "./layout";
import { Classes, Properties, Value } from "./values";

const MOST_TRIPLES = 500;

function Row(props: { event: StreamEvent; isRetracted: boolean; onOpen: (event: StreamEvent) => void }): JSX.Element {
  const { event, isRetracted, onOpen } = props;
  return (
    <tr class={isRetracted ? "opens retracted" : "opens"} onClick={() => onOpen(event)}>
      <td class="tight">
        <button type="button" class="link time">
          {moment(event.time, true)}
        </button>
      </td>
      <td class="tight">
        <Classes event={event} /> {isRetracted && <Badge tone="warn">retracted</Badge>}
      </td>
      <td class="fills">
        <Properties event={event} />
      </td>
    </tr>
  );
}

/** A row opens its event. `more` gives what else can be done with it. */
export function Events(props: {
  label: string;
  events: StreamEvent[];
  more?: (event: StreamEvent, close: () => void) => ComponentChildren;
}): JSX.Element {
  const [opened, setOpened] = useState<StreamEvent>();
  // Rows that move cannot be clicked or tabbed through, so they stand still under the pointer's press and the keyboard's focus.
  const [held, setHeld] = useState<StreamEvent[]>();
  const hold = (): void => setHeld(held ?? props.events);
  const close = (): void => setOpened(undefined);
  const all = held ?? props.events;
  const retracted = new Set(all.map(retractedBy));
  // A retraction needs a row of its own only if its result is not there to be struck through.
  const ids = new Set<string | undefined>(all.map(({ id }) => id));
  const shown = all.filter((event) => !ids.has(retractedBy(event)));
  return (
    <>
      <div
        class="events"
        onPointerDown={hold}
        onPointerLeave={() => setHeld(undefined)}
        onClick={(event) => event.detail > 0 && setHeld(undefined)}
        onFocusIn={(event) => (event.target as Element).matches("button:focus-visible") && hold()}
        onFocusOut={(event) => event.currentTarget.contains(event.relatedTarget as Node | null) || setHeld(undefined)}
      >
        <Table label={props.label} columns={["Time", "Class", "Properties"]}>
          {shown.map((event) => (
            <Row key={event.id} event={event} isRetracted={retracted.has(event.id)} onOpen={setOpened} />
          ))}
        </Table>
      </div>
      {opened && (
        <Dialog title={isMatch(opened) ? "Match" : "Event"} isWide onClose={close}>
          {isMatch(opened) && <Timeline match={opened} />}
          <Triples event={opened} />
          <Copyable label="The event's id" text={opened.id} />
          {props.more?.(opened, close)}
        </Dialog>
      )}
    </>
  );
}

function Triples({ event }: { event: StreamEvent }): JSX.Element {
  const hasOthers = event.triples.some(({ subject }) => subject.value !== event.node);
  return (
    <>
      <Table label="Triples" columns={[...(hasOthers ? ["Subject"] : []), "Property", "Value"]}>
        {event.triples.slice(0, MOST_TRIPLES).map(({ subject, predicate, object }, at) => (
          <tr key={at}>
            {hasOthers && (
              <td class="tight">
                <Value term={subject} />
              </td>
            )}
            <td class="tight" title={predicate}>
              {localName(predicate)}
            </td>
            <td class="wraps">
              <Value term={object} isWhole />
            </td>
          </tr>
        ))}
      </Table>
      {event.triples.length > MOST_TRIPLES && (
        <small>
          These are {MOST_TRIPLES} of its {event.triples.length} triples.
        </small>
      )}
    </>
  );
}
