import type { JSX } from "preact";
import { json, path, send } from "../../api/client";
import type { DeadLetter, Subscription } from "../../api/types";
import { parseTime } from "../../rdf/terms";
import { Confirm, Opener } from "../../ui/controls";
import { counted, moment, sentence, whole } from "../../ui/format";
import { useAction, useLoaded } from "../../ui/hooks";
import { Await, Badge, Card, Failure, Table } from "../../ui/layout";

const MOST_SHOWN = 100;

/** Leaves out the columns that every event has. Beside an `eventId`, the column `id` is the user's own. */
function summaryOf({ event }: DeadLetter): string {
  const envelope = ["eventId" in event ? "eventId" : "id", "endTime", "stream"];
  const content = Object.entries(event).filter(([name]) => !envelope.includes(name));
  return JSON.stringify(Object.fromEntries(content)).slice(0, 300);
}

export function DeadLetters({ of, onChanged }: { of: Subscription; onChanged: () => void }): JSX.Element {
  const route = path`subscriptions/${of.id}/dead-letters`;
  const loaded = useLoaded(
    String(of.dead_letters),
    (signal) => json<DeadLetter[]>(route, { parameters: { limit: MOST_SHOWN }, signal }),
    2000,
  );
  const retrying = useAction();
  const mayRetry = of.callback !== null || of.shared;
  const reload = (): void => {
    loaded.reload();
    onChanged();
  };
  const retry = (position?: number): void =>
    retrying.run(() => send(`${route}/retry`, { method: "POST", parameters: { position } }).then(reload));
  const remove = (position?: number): Promise<void> =>
    send(route, { method: "DELETE", parameters: { position } }).then(reload);
  const actions = (
    <>
      {mayRetry && (
        <button type="button" aria-busy={retrying.isBusy} onClick={() => retry()}>
          Retry all
        </button>
      )}
      <Confirm verb="Delete all" what={`dead letters of ${of.id}`} class="risky" onConfirm={() => remove()}>
        {counted(of.dead_letters, "dead letter")} will be deleted, and never delivered.
      </Confirm>
    </>
  );
  const row = (letter: DeadLetter): JSX.Element => (
    <tr key={letter.position}>
      <td class="named">
        {sentence(letter.reason)} {letter.retrying && <Badge tone="accent">retrying</Badge>}
        <small>
          {moment(parseTime(letter.time))}, after {counted(letter.tries, "try", "tries")}
        </small>
      </td>
      <td class="fills broad">
        <code>{summaryOf(letter)}</code>
      </td>
      <td class="actions">
        <Opener label="View" title={`The event at position ${letter.position}`} class="small" isWide>
          {() => (
            <>
              <pre class="wraps">{JSON.stringify(letter.event, null, 2)}</pre>
              <details>
                <summary>As N-Quads</summary>
                <pre class="wraps">{letter.nquads}</pre>
              </details>
            </>
          )}
        </Opener>
        {mayRetry && (
          <button type="button" class="small" disabled={letter.retrying} onClick={() => retry(letter.position)}>
            Retry
          </button>
        )}
        <Confirm
          verb="Delete"
          what={`the dead letter at position ${letter.position}`}
          class="small risky"
          onConfirm={() => remove(letter.position)}
        >
          1 dead letter will be deleted, and never delivered.
        </Confirm>
      </td>
    </tr>
  );
  return (
    <Card title="Dead letters" actions={actions}>
      <Failure error={retrying.error} />
      <Await loaded={loaded}>
        {(letters) => (
          <>
            <Table label="Undelivered events" columns={["Reason", "Event", "-Actions"]}>
              {letters.map(row)}
            </Table>
            <footer>
              <small>
                {letters.length < of.dead_letters &&
                  `These are the first ${letters.length} of ${whole(of.dead_letters)}. `}
                A dead letter stays until it is delivered or deleted.
              </small>
            </footer>
          </>
        )}
      </Await>
    </Card>
  );
}
