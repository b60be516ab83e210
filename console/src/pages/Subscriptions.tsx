import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { json, path, send } from "../api/client";
import { listStreams } from "../api/streams";
import type { Stream, Subscription } from "../api/types";
import { Icon } from "../ui/Icon";
import { Confirm, type Entries, Field, Form, Opener, Search } from "../ui/controls";
import { NOTHING, counted, sentence, whole } from "../ui/format";
import { useLoaded } from "../ui/hooks";
import { Await, Badge, Empty, Page, Table } from "../ui/layout";
import { linkTo } from "../ui/place";

const MOST_SHOWN = 100;

function NewSubscription({ taken, onMade }: { taken: string[]; onMade: () => void }): JSX.Element {
  const streams = useLoaded("streams", (signal) => listStreams(signal));
  const make = async ({ text }: Entries): Promise<void> => {
    if (taken.includes(text("id"))) throw new Error(`There is a subscription ${text("id")} already.`);
    const fields = Object.fromEntries(
      ["stream", "callback", "filter", "format", "secret"].map((name) => [name, text(name) || undefined]),
    );
    await send(path`subscriptions/${text("id")}`, { method: "PUT", json: fields });
    onMade();
  };
  return (
    <Form submit="Subscribe" onSubmit={make}>
      <Field label="Name" name="id" required />
      <Field label="Stream" name="stream" required choices={streams.value?.map(({ name }) => name)} />
      <Field
        label="Callback"
        name="callback"
        type="url"
        placeholder="https://"
        hint="Events are posted there, in order. Without one, they wait in a queue."
      />
      <Field
        label="Filter"
        name="filter"
        placeholder="?e <http://example.org/value> ?v FILTER (?v > 30)"
        hint="What could stand in an EVENT block."
      />
      <div class="columns">
        <label class="field">
          Format
          <select name="format">
            {["nquads", "trig", "jsonld", "jsonl", "json", "csv"].map((format) => (
              <option key={format}>{format}</option>
            ))}
          </select>
        </label>
        <Field label="Secret for signatures" name="secret" type="password" />
      </div>
    </Form>
  );
}

function Health({ of: { failures, lost_before, state, lag } }: { of: Subscription }): JSX.Element {
  if (failures > 0) return <Badge tone="bad">{counted(failures, "failure")}</Badge>;
  if (lost_before !== null) return <Badge tone="warn">missed events</Badge>;
  if (state !== "active") return <Badge>{state}</Badge>;
  return lag ? <Badge tone="accent">events waiting</Badge> : <Badge tone="good">up to date</Badge>;
}

function Row({ of, onChanged }: { of: Subscription; onChanged: () => void }): JSX.Element {
  const route = path`subscriptions/${of.id}`;
  const isOfOne = !/^[{*]/.test(of.stream);
  const skip = async (): Promise<void> => {
    const { position } = await json<Stream>(path`streams/${of.stream}`);
    await send(route, { method: "PUT", json: { after: Math.max(position ?? 0, of.position) } });
    onChanged();
  };
  return (
    <tr>
      <td class="named">
        <strong>{of.id}</strong>
        <small>
          {of.callback ?? of.kind}
          {of.filter && ", filtered"}
        </small>
        {of.last_error && (
          <small class={of.failures > 0 ? "unwell" : undefined}>
            {of.failures > 0 ? sentence(of.last_error) : `Earlier: ${of.last_error}`}
          </small>
        )}
        {of.lost_before !== null && (
          <small class="unwell">Retention took events before position {of.lost_before} first.</small>
        )}
      </td>
      <td>{isOfOne ? <a href={linkTo("streams", of.stream)}>{of.stream}</a> : of.stream}</td>
      <td>
        <Health of={of} />
      </td>
      <td>{of.owner}</td>
      <td class="number">{whole(of.lag)}</td>
      <td class="number">{of.kind === "queue" ? NOTHING : whole(of.delivered)}</td>
      <td class="actions">
        {isOfOne && (
          <Confirm verb="Skip" what={`what waits for ${of.id}`} class="small" onConfirm={skip}>
            It goes on from now, and never gets the events that wait for it.
          </Confirm>
        )}
        <Confirm
          verb="Remove"
          what={of.id}
          class="small risky"
          onConfirm={() => send(route, { method: "DELETE" }).then(onChanged)}
        >
          It gets no more events, and its place in the stream is forgotten.
        </Confirm>
      </td>
    </tr>
  );
}

export function Subscriptions(): JSX.Element {
  const loaded = useLoaded("subscriptions", (signal) => json<Subscription[]>("subscriptions", { signal }), 1000);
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
          <NewSubscription
            taken={loaded.value?.map(({ id }) => id) ?? []}
            onMade={() => {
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
      about="Webhooks and queues. Each keeps its place in a stream, so it misses nothing."
      actions={actions}
    >
      <div class="card">
        <Await loaded={loaded}>
          {(all) => {
            const fitting = all.filter(({ id, stream, callback, owner }) =>
              [id, stream, callback, owner].join(" ").toLowerCase().includes(words.toLowerCase()),
            );
            fitting.sort((a, b) => Math.sign(b.failures) - Math.sign(a.failures));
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
                      These are {MOST_SHOWN} of {whole(fitting.length)}, those that fail first.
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
