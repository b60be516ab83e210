// Making and editing a connector, whose settings are TOML as in the settings file.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { path, send } from "../../api/client";
import type { Connector } from "../../api/types";
import { Choice, Confirm, type Entries, Field, Form, TextField } from "../../ui/controls";
import { PREFIXES, PROTOCOLS, type Protocol, STARTERS } from "./protocols";

/** The settings that mean nothing to a broker without a password. */
const LOGIN = ["user", "username", "mechanism"];

function putSettings(id: string, toml: string): Promise<Response> {
  return send(path`connectors/${id}`, { method: "PUT", headers: { "Content-Type": "application/toml" }, body: toml });
}

function SettingsField(props: { text: string; hint: string; onChange: (text: string) => void }): JSX.Element {
  return (
    <TextField
      label="Settings"
      rows={16}
      required
      value={props.text}
      hint={props.hint}
      onInput={(event) => props.onChange(event.currentTarget.value)}
    />
  );
}

export function NewConnector({ taken, onSaved }: { taken: string[]; onSaved: () => void }): JSX.Element {
  const [protocol, setProtocol] = useState<Protocol>("Kafka");
  const [texts, setTexts] = useState(STARTERS);
  const make = async ({ text }: Entries): Promise<void> => {
    const id = PREFIXES[protocol] + text("name");
    if (taken.includes(id)) throw new Error(`There is a connector ${id} already.`);
    await putSettings(id, texts[protocol]);
    onSaved();
  };
  return (
    <Form submit="Connect" onSubmit={make}>
      <Field label="Name" name="name" required hint={`The connector's id is ${PREFIXES[protocol]}NAME.`} />
      <div>
        <Choice label="Protocol" of={PROTOCOLS} value={protocol} onChange={setProtocol} />
      </div>
      <SettingsField
        text={texts[protocol]}
        hint="TOML, as in the settings file. A password or a key is never shown again."
        onChange={(text) => setTexts({ ...texts, [protocol]: text })}
      />
    </Form>
  );
}

export function EditConnector(props: { of: Connector; onSaved: () => void }): JSX.Element {
  const { id, secrets, settings, toml } = props.of;
  const [text, setText] = useState(toml);
  const hint =
    secrets.length > 0
      ? `Stored, and not shown: ${secrets.join(", ")}. A secret that you leave out is kept, unless you change url, brokers, tls, ca or user.`
      : "Sources and sinks go on where they were.";
  // TOML has no null, so this takes a request in JSON.
  const forgetCredentials = async (): Promise<void> => {
    const names = secrets.flatMap((name) =>
      name === "client_key" ? [name, "client_cert"] : [name, ...(id.startsWith(PREFIXES.PostgreSQL) ? [] : LOGIN)],
    );
    const cleared = Object.fromEntries(names.map((name) => [name, null]));
    await send(path`connectors/${id}`, { method: "PUT", json: { ...settings, ...cleared } });
    props.onSaved();
  };
  return (
    <>
      <Form submit="Save" onSubmit={() => putSettings(id, text).then(props.onSaved)}>
        <SettingsField text={text} hint={hint} onChange={setText} />
      </Form>
      {secrets.length > 0 && (
        <div class="aside-row">
          <small>To connect without credentials, forget the stored ones.</small>
          <Confirm verb="Forget" what={`the credentials of ${id}`} class="small risky" onConfirm={forgetCredentials}>
            The connector connects again without its {secrets.join(" and ")}. Unsaved changes to its settings are
            dropped.
          </Confirm>
        </div>
      )}
    </>
  );
}
