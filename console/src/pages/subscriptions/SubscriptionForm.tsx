import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { path, send } from "../../api/client";
import { listStreams } from "../../api/streams";
import type { Subscription } from "../../api/types";
import { Choice, type Entries, Field, Form, TextField } from "../../ui/controls";
import { counted } from "../../ui/format";
import { useLoaded } from "../../ui/hooks";
import { Notice } from "../../ui/layout";
import { CHOOSABLE_KINDS, type Kind, SETTINGS_OF, type Texts, kindOf, requestOf, textsOf } from "./fields";

const FORMATS = ["nquads", "trig", "jsonld", "jsonl", "json", "csv", "csv-exact"];

const ABOUT: Partial<Record<Kind, string>> = {
  Webhook: "Events are posted to a URL, in order.",
  Mail: "Events are sent through the mail server in this server's settings.",
  Queue: "Events wait until one reader fetches and acknowledges them.",
  "Shared queue": "Each worker leases different events, which come again unless the worker acknowledges them.",
  SOAP: "The topics, the filter and the consumer of a WS-Notification subscription cannot change.",
};

function StreamFields({ texts, old }: { texts: Texts; old?: Subscription }): JSX.Element {
  const streams = useLoaded("streams", (signal) => listStreams(signal));
  const [stream, setStream] = useState(texts.stream);
  return (
    <>
      <Field
        label="Stream"
        name="stream"
        required
        value={stream}
        onInput={(event) => setStream(event.currentTarget.value)}
        choices={streams.value?.map(({ name }) => name)}
      />
      {old && old.lag !== 0 && stream.trim() !== old.stream && (
        <Notice tone="warn">
          On another stream the subscription starts from now, and gives up{" "}
          {old.lag === null ? "any waiting events" : counted(old.lag, "waiting event")} of {old.stream}.
        </Notice>
      )}
      <TextField
        label="Filter"
        name="filter"
        rows={2}
        defaultValue={texts.filter}
        placeholder="?e <http://example.org/value> ?v FILTER (?v > 30)"
        hint="What could stand in an EVENT block."
      />
    </>
  );
}

function WebhookFields({ texts }: { texts: Texts }): JSX.Element {
  return (
    <>
      <Field
        label="Callback"
        name="callback"
        type="url"
        required
        defaultValue={texts.callback}
        placeholder="https://"
      />
      <TextField
        label="Body"
        name="body"
        rows={3}
        defaultValue={texts.body}
        placeholder={'{"text": "Account {{ account }}"}'}
        hint="JSON whose strings are templates over the event's columns. Without a body, events are posted in the format below."
      />
    </>
  );
}

function MailFields({ texts }: { texts: Texts }): JSX.Element {
  return (
    <>
      <Field
        label="Recipients"
        name="callback"
        required
        defaultValue={texts.callback}
        placeholder="ops@example.org"
        hint="With commas between them."
      />
      <Field label="Subject" name="subject" defaultValue={texts.subject} placeholder="the stream's name" />
      <TextField
        label="Body"
        name="body"
        rows={3}
        defaultValue={texts.body}
        placeholder="{{ default_text }}"
        hint="The subject and the body are templates over the event's columns, as in: Account {{ account }}"
      />
    </>
  );
}

function Removal({ of, children }: { of: string; children: string }): JSX.Element {
  return (
    <label class="tick">
      <input type="checkbox" name={`remove-${of}`} />
      {children}
    </label>
  );
}

function HeadersField({ names }: { names: string[] }): JSX.Element {
  const hint =
    names.length > 0
      ? `Leave this empty to keep ${names.join(", ")}. What you type replaces them all. A callback on another host needs them again.`
      : "One on each line. Their values are never shown again.";
  return (
    <>
      <TextField
        label="Headers"
        name="headers"
        rows={2}
        placeholder={names.length > 0 ? "unchanged" : "Authorization: Bearer …"}
        hint={hint}
      />
      {names.length > 0 && <Removal of="headers">Remove the stored headers</Removal>}
    </>
  );
}

function SecretField({ isSet }: { isSet: boolean }): JSX.Element {
  return (
    <>
      <Field
        label="Secret for signatures"
        name="secret"
        type="password"
        autocomplete="new-password"
        placeholder={isSet ? "unchanged" : undefined}
        hint={isSet ? "Leave this empty to keep the secret." : undefined}
      />
      {isSet && <Removal of="secret">Remove the stored secret</Removal>}
    </>
  );
}

function DeliveryFields({ kind, texts }: { kind: Kind; texts: Texts }): JSX.Element {
  const settings = SETTINGS_OF[kind];
  const isShared = kind === "Shared queue";
  return (
    <div class="columns">
      {settings.includes("format") && (
        <label class="field">
          Format
          <select name="format">
            {[...new Set([...FORMATS, texts.format])].map((format) => (
              <option key={format} selected={format === texts.format}>
                {format}
              </option>
            ))}
          </select>
        </label>
      )}
      {settings.includes("batch") && (
        <Field
          label="Batch"
          name="batch"
          type="number"
          min={1}
          max={10_000}
          defaultValue={texts.batch}
          placeholder={isShared ? "1" : "1, or 1,000 with a delay"}
          hint={`The most events in one ${isShared ? "lease" : "message"}.`}
        />
      )}
      {settings.includes("delay") && (
        <Field
          label="Delay"
          name="delay"
          defaultValue={texts.delay}
          placeholder="none"
          hint="How long a batch waits to fill: seconds, or a duration such as PT5M."
        />
      )}
      {settings.includes("lease") && (
        <Field
          label="Lease"
          name="lease"
          defaultValue={texts.lease}
          placeholder="30"
          hint="How long a worker has: seconds, or a duration such as PT5M."
        />
      )}
      {settings.includes("tries") && (
        <Field
          label="Tries"
          name="tries"
          type="number"
          min={1}
          max={1000}
          defaultValue={texts.tries}
          placeholder={isShared ? "5" : "3"}
          hint={`How often an event is ${isShared ? "leased" : "refused"} before it becomes a dead letter.`}
        />
      )}
    </div>
  );
}

/** Edits `of`, or else makes a subscription whose name is not among `taken`. */
export function SubscriptionForm(props: { of?: Subscription; taken?: string[]; onSaved: () => void }): JSX.Element {
  // The page goes on loading the subscription, but changes are measured against what the form began with.
  const [old] = useState(props.of);
  const [kind, setKind] = useState<Kind>(old ? kindOf(old) : "Webhook");
  const settings = SETTINGS_OF[kind];
  const texts = textsOf(old);
  const textsOfKind = old && kindOf(old) === kind ? texts : textsOf();
  const save = async ({ text }: Entries): Promise<void> => {
    const id = old?.id ?? text("id");
    if (props.taken?.includes(id)) throw new Error(`There is a subscription ${id} already.`);
    await send(path`subscriptions/${id}`, { method: "PUT", json: requestOf(kind, text, old) });
    props.onSaved();
  };
  return (
    <Form submit={old ? "Save" : "Subscribe"} onSubmit={save}>
      {!old && <Field label="Name" name="id" required />}
      {settings.includes("stream") && <StreamFields texts={texts} old={props.of} />}
      <div class="field">
        {kind !== "SOAP" && (
          <div>
            <Choice<Kind> label="Kind" of={CHOOSABLE_KINDS} value={kind} onChange={setKind} />
          </div>
        )}
        <small>{ABOUT[kind]}</small>
      </div>
      {kind === "Webhook" && <WebhookFields texts={textsOfKind} />}
      {kind === "Mail" && <MailFields texts={textsOfKind} />}
      {settings.includes("headers") && <HeadersField names={old?.header_names ?? []} />}
      {settings.includes("secret") && <SecretField isSet={old?.signed ?? false} />}
      <DeliveryFields kind={kind} texts={texts} />
      <label class="tick">
        <input type="checkbox" name="retractions" defaultChecked={texts.retractions !== ""} />
        Also deliver retractions
      </label>
    </Form>
  );
}
