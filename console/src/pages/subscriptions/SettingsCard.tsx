import type { JSX } from "preact";
import type { Subscription } from "../../api/types";
import { Card, Table } from "../../ui/layout";
import { SETTINGS_OF, kindOf, textsOf } from "./fields";

function durationOf(value: Subscription["delay"]): string | null {
  return typeof value === "number" ? `${value} s` : value;
}

/** The settings that are set. Of the secrets, it shows only that they are there. */
export function SettingsCard({ of, actions }: { of: Subscription; actions: JSX.Element | false }): JSX.Element {
  const texts = textsOf(of);
  const hasFormat = SETTINGS_OF[kindOf(of)].includes("format") && texts.body === "";
  const settings = {
    Kind: kindOf(of),
    [of.kind === "mail" ? "Recipients" : "Callback"]: texts.callback,
    "Pull point": of.pull_point,
    Filter: texts.filter,
    Format: hasFormat && texts.format,
    Subject: texts.subject,
    Body: texts.body,
    Headers: of.header_names.join(", "),
    Signatures: of.signed && "with a secret",
    Batch: texts.batch,
    Delay: durationOf(of.delay),
    Lease: durationOf(of.lease),
    Tries: texts.tries,
    Retractions: of.retractions ? "delivered" : "left out",
    Ends: of.terminates,
  };
  return (
    <Card title="Settings" actions={actions}>
      <Table label="Values" columns={["Setting", "Value"]}>
        {Object.entries(settings)
          .filter(([, value]) => value)
          .map(([name, value]) => (
            <tr key={name}>
              <td class="tight muted">{name}</td>
              <td class="wraps">{name === "Filter" || name === "Body" ? <code>{value}</code> : value}</td>
            </tr>
          ))}
      </Table>
    </Card>
  );
}
