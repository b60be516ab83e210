import type { JSX } from "preact";
import { json, path, send } from "../../api/client";
import { isOnStream } from "../../api/subscriptions";
import type { Me, Stream, Subscription } from "../../api/types";
import { Form, Opener } from "../../ui/controls";
import { counted } from "../../ui/format";
import { useLoaded } from "../../ui/hooks";
import { Await, Notice } from "../../ui/layout";
import { goTo, linkTo } from "../../ui/place";

const MOST_SHOWN = 20;

/** The lag counts events whether or not they pass the filter. */
function undeliveredOf({ lag, filter }: Subscription): string {
  if (lag === null) return "an unknown number of undelivered events";
  return `${filter ? "up to " : ""}${counted(lag, "undelivered event")}`;
}

function UndeliveredEvents({ stream }: { stream: Stream }): JSX.Element {
  const loaded = useLoaded(
    stream.iri,
    (signal) => Promise.all([json<Subscription[]>("subscriptions", { signal }), json<Me>("me", { signal })]),
    2000,
  );
  return (
    <Await loaded={loaded}>
      {([all, me]) => {
        const behind = all.filter((one) => isOnStream(one, stream) && one.lag !== 0);
        behind.sort((a, b) => (b.lag ?? 0) - (a.lag ?? 0));
        return (
          <>
            {behind.length > 0 && (
              <Notice tone="warn">
                These subscriptions will never get the events that wait for them:
                <ul class="lines">
                  {behind.slice(0, MOST_SHOWN).map((one) => (
                    <li key={one.id}>
                      <strong>{one.id}</strong>: {undeliveredOf(one)}
                    </li>
                  ))}
                  {behind.length > MOST_SHOWN && <li>and {counted(behind.length - MOST_SHOWN, "other")}</li>}
                </ul>
              </Notice>
            )}
            {!me.administrator && (
              <p>Other users' subscriptions, which you cannot see, lose their undelivered events.</p>
            )}
          </>
        );
      }}
    </Await>
  );
}

export function DeleteStream({ stream }: { stream: Stream }): JSX.Element {
  const remove = async (): Promise<void> => {
    await send(path`streams/${stream.iri}`, { method: "DELETE" });
    goTo(linkTo("streams"));
  };
  return (
    <Opener label="Delete" title={`Delete ${stream.name}`} class="small risky">
      {() => (
        <Form submit="Delete" isDangerous onSubmit={remove}>
          <p>
            Its {counted(stream.events ?? 0, "event")} and its description go for good. Queries, subscriptions and
            permissions on it stay.
          </p>
          <UndeliveredEvents stream={stream} />
        </Form>
      )}
    </Opener>
  );
}
