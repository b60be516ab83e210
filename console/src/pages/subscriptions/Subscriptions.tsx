import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { json } from "../../api/client";
import { hasOneStream } from "../../api/subscriptions";
import type { Subscription } from "../../api/types";
import { Icon } from "../../ui/Icon";
import { Opener, Search } from "../../ui/controls";
import { NOTHING, whole } from "../../ui/format";
import { useLoaded } from "../../ui/hooks";
import { Await, Empty, Page, Table } from "../../ui/layout";
import { linkTo } from "../../ui/place";
import { SubscriptionForm } from "./SubscriptionForm";
import { Remove, Skip } from "./actions";
import { kindOf } from "./fields";
import { StateBadges, remarksOn, urgencyOf } from "./state";

const MOST_SHOWN = 100;

function Row({ of, onChanged }: { of: Subscription; onChanged: () => void }): JSX.Element {
  return (
    <tr>
      <td class="named">
        <a href={linkTo("subscriptions", of.id)}>{of.id}</a>
        <small>
          {of.callback ?? kindOf(of)}
          {of.filter && ", filtered"}
        </small>
        {remarksOn(of).map(({ tone, text }) => (
          <small key={text} class={`remark ${tone}`}>
            {text}
          </small>
        ))}
      </td>
      <td>{hasOneStream(of) ? <a href={linkTo("streams", of.stream)}>{of.stream}</a> : of.stream}</td>
      <td>
        <StateBadges of={of} />
      </td>
      <td>{of.owner}</td>
      <td class="number">{whole(of.lag)}</td>
      <td class="number">{of.kind === "queue" ? NOTHING : whole(of.delivered)}</td>
      <td class="actions">
        <Skip of={of} isSmall onDone={onChanged} />
        <Remove of={of} isSmall onDone={onChanged} />
      </td>
    </tr>
  );
}

export function Subscriptions(): JSX.Element {
  const loaded = useLoaded(
    "subscriptions",
    (signal) => json<Subscription[]>("subscriptions", { parameters: { with: "warnings" }, signal }),
    1000,
  );
  const [words, setWords] = useState("");
  const actions = (
    <>
      <Search label="Search subscriptions" value={words} onChange={setWords} />
      <Opener
        label={
          <>
            <Icon name="plus" />
            New subscription
          </>
        }
        title="New subscription"
        class="primary"
      >
        {(close) => (
          <SubscriptionForm
            taken={loaded.value?.map(({ id }) => id) ?? []}
            onSaved={() => {
              close();
              loaded.reload();
            }}
          />
        )}
      </Opener>
    </>
  );
  return (
    <Page
      title="Subscriptions"
      about="Webhooks, mail and queues. Each keeps its place in a stream, so it misses nothing."
      actions={actions}
    >
      <div class="card">
        <Await loaded={loaded}>
          {(all) => {
            const fitting = all.filter(({ id, stream, callback, owner }) =>
              [id, stream, callback, owner].join(" ").toLowerCase().includes(words.toLowerCase()),
            );
            fitting.sort((a, b) => urgencyOf(b) - urgencyOf(a));
            if (fitting.length === 0) {
              return (
                <Empty title={words ? "No subscription has these words" : "There is no subscription yet"}>
                  {!words && "One sends a stream's events to your service, or holds them until it asks."}
                </Empty>
              );
            }
            return (
              <>
                <Table
                  label="Subscriptions"
                  columns={["Subscription", "Stream", "State", "Owner", "Lag#", "Delivered#", "-Actions"]}
                >
                  {fitting.slice(0, MOST_SHOWN).map((one) => (
                    <Row key={one.id} of={one} onChanged={loaded.reload} />
                  ))}
                </Table>
                {fitting.length > MOST_SHOWN && (
                  <footer>
                    <small>
                      These are {MOST_SHOWN} of {whole(fitting.length)}, those in trouble first.
                    </small>
                  </footer>
                )}
              </>
            );
          }}
        </Await>
      </div>
    </Page>
  );
}
