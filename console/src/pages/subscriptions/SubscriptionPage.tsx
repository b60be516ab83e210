import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { isRefusal, json, path, send } from "../../api/client";
import { hasOneStream, isQueueOfSink } from "../../api/subscriptions";
import type { Subscription, TestOutcome } from "../../api/types";
import { Icon } from "../../ui/Icon";
import { Opener } from "../../ui/controls";
import { whole } from "../../ui/format";
import { useAction, useLoaded } from "../../ui/hooks";
import { Await, Failure, Figures, Notice, Page } from "../../ui/layout";
import { goTo, linkTo } from "../../ui/place";
import { DeadLetters } from "./DeadLetters";
import { SettingsCard } from "./SettingsCard";
import { SubscriptionForm } from "./SubscriptionForm";
import { Remove, Skip } from "./actions";
import { StateBadges, remarksOn } from "./state";

function Outcome({ of }: { of: TestOutcome }): JSX.Element {
  return (
    <Notice tone={of.delivered ? "good" : "bad"}>
      {of.delivered ? "The test event was delivered." : `The test event was not delivered: ${of.error}`}
      <pre class="wraps" tabIndex={0}>
        {JSON.stringify(of.event)}
      </pre>
    </Notice>
  );
}

function figuresOf(of: Subscription): Record<string, string> {
  return {
    Lag: whole(of.lag),
    ...(of.shared && { Leased: whole(of.leased) }),
    ...(of.kind !== "queue" && { Delivered: whole(of.delivered) }),
    "Dead letters": whole(of.dead_letters),
    Position: whole(of.position),
  };
}

export function SubscriptionPage({ id }: { id: string }): JSX.Element {
  const route = path`subscriptions/${id}`;
  const loaded = useLoaded(id, (signal) => json<Subscription>(route, { signal }), 1000);
  const pausing = useAction();
  const testing = useAction();
  const [outcome, setOutcome] = useState<TestOutcome>();
  const of = isRefusal(loaded.error, "not-found") ? undefined : loaded.value;
  const isPaused = of?.state === "paused";
  const isChangeable = of !== undefined && of.state !== "ended" && of.kind !== "pull-point" && !isQueueOfSink(of);
  const test = (): void => {
    if (testing.isBusy) return;
    setOutcome(undefined);
    testing.run((signal) => json<TestOutcome>(`${route}/test`, { method: "POST", signal }).then(setOutcome));
  };
  const togglePause = (): void =>
    pausing.run(() => send(`${route}/${isPaused ? "resume" : "pause"}`, { method: "POST" }).then(loaded.reload));
  const about = of && (
    <>
      Reads {hasOneStream(of) ? <a href={linkTo("streams", of.stream)}>{of.stream}</a> : of.stream}. Owned by {of.owner}
      .
    </>
  );
  const actions = of && (
    <>
      {of.callback !== null && of.pull_point === null && (
        <button type="button" title="Send one event now" aria-busy={testing.isBusy} onClick={test}>
          Test
        </button>
      )}
      {isChangeable && (
        <button type="button" aria-busy={pausing.isBusy} onClick={togglePause}>
          <Icon name={isPaused ? "play" : "pause"} />
          {isPaused ? "Resume" : "Pause"}
        </button>
      )}
      <Skip of={of} onDone={loaded.reload} />
      <Remove of={of} onDone={() => goTo(linkTo("subscriptions"))} />
    </>
  );
  const edit = isChangeable && of.pull_point === null && (
    <Opener label="Edit" title={`Edit ${id}`}>
      {(close) => (
        <SubscriptionForm
          of={of}
          onSaved={() => {
            close();
            setOutcome(undefined);
            loaded.reload();
          }}
        />
      )}
    </Opener>
  );
  return (
    <Page
      title={id}
      up={["Subscriptions", linkTo("subscriptions")]}
      badge={of && <StateBadges of={of} />}
      about={about}
      actions={actions}
    >
      <Await loaded={{ ...loaded, value: of }}>
        {(of) => (
          <>
            <Failure error={pausing.error} />
            <Failure error={testing.error} />
            {outcome && <Outcome of={outcome} />}
            {remarksOn(of).map(({ tone, text }) => (
              <Notice key={text} tone={tone}>
                {text}
              </Notice>
            ))}
            {isQueueOfSink(of) && (
              <Notice tone="plain">
                This queue belongs to a sink. Pause or change <a href={linkTo("connectors")}>its connector</a>.
              </Notice>
            )}
            <Figures of={figuresOf(of)} />
            {of.dead_letters > 0 && <DeadLetters key="letters" of={of} onChanged={loaded.reload} />}
            <SettingsCard key="settings" of={of} actions={edit} />
          </>
        )}
      </Await>
    </Page>
  );
}
