import type { JSX } from "preact";
import { send } from "../../api/client";
import { listStreams, may } from "../../api/streams";
import type { Mode, Permission, User } from "../../api/types";
import { Icon } from "../../ui/Icon";
import { type Entries, Field, Form, Opener } from "../../ui/controls";
import { whole } from "../../ui/format";
import { useLoaded } from "../../ui/hooks";
import { Badge, Card, Empty, Table } from "../../ui/layout";
import { linkTo } from "../../ui/place";

const MOST_SHOWN = 200;

const MODES: Record<Mode, string> = {
  subscribe: "see live events",
  read: "that, and the history",
  notify: "publish",
  write: "that, and change or delete",
  control: "grant to others",
};

function Modes({ of, isChecked }: { of: Mode[]; isChecked: boolean }): JSX.Element {
  return (
    <fieldset>
      <legend>Modes</legend>
      {of.map((mode) => (
        <label key={mode} class="tick">
          <input type="checkbox" name="modes" value={mode} defaultChecked={isChecked} />
          <strong>{mode}</strong> <span class="muted">{MODES[mode]}</span>
        </label>
      ))}
    </fieldset>
  );
}

function modesIn({ all }: Entries): string[] {
  if (all("modes").length === 0) throw new Error("Choose at least one mode.");
  return all("modes");
}

function Grant({ users, onGranted }: { users: User[]; onGranted: () => void }): JSX.Element {
  const streams = useLoaded("streams", (signal) => listStreams(signal));
  const agents = new Set([
    "everyone",
    ...users.flatMap(({ name, groups }) => [name, ...groups.map((group) => `group:${group}`)]),
  ]);
  const grant = async (entries: Entries): Promise<void> => {
    await send("permissions", {
      json: {
        agent: entries.text("agent"),
        [entries.text("sort") || "stream"]: entries.text("resource"),
        modes: modesIn(entries),
      },
    });
    onGranted();
  };
  return (
    <Form submit="Grant" onSubmit={grant}>
      <Field label="To" name="agent" required choices={[...agents]} hint="A user, group:NAME or everyone." />
      <Field
        label="On"
        name="resource"
        required
        choices={streams.value?.filter((stream) => may(stream, "control")).map(({ name }) => name)}
        hint="A stream's name or IRI."
      />
      <label class="tick">
        <input type="checkbox" name="sort" value="graph" />
        This is a static graph: its IRI, or default
      </label>
      <Modes of={Object.keys(MODES) as Mode[]} isChecked={false} />
    </Form>
  );
}

export function Permissions({
  users,
  rules,
  onChanged,
}: {
  users: User[];
  rules: Permission[];
  onChanged: () => void;
}): JSX.Element {
  const grant = (
    <Opener
      label={
        <>
          <Icon name="plus" />
          Grant
        </>
      }
      title="Grant modes"
      class="primary"
    >
      {(close) => (
        <Grant
          users={users}
          onGranted={() => {
            close();
            onChanged();
          }}
        />
      )}
    </Opener>
  );
  const revoke = async (rule: Permission, entries: Entries): Promise<void> => {
    await send("permissions", { method: "DELETE", json: { ...rule, modes: modesIn(entries) } });
    onChanged();
  };
  return (
    <Card title="Permissions" actions={grant}>
      {rules.length === 0 ? (
        <Empty title="No rule">Administrators may do anything, and whoever makes a stream has every mode on it.</Empty>
      ) : (
        <Table label="Permissions" columns={["Who", "On", "Modes", "-Actions"]}>
          {rules.slice(0, MOST_SHOWN).map((rule) => (
            <tr key={JSON.stringify([rule.agent, rule.stream, rule.graph])}>
              <td>
                <strong>{rule.agent}</strong>
              </td>
              <td>
                {rule.stream ? <a href={linkTo("streams", rule.stream)}>{rule.stream}</a> : `the graph ${rule.graph}`}
              </td>
              <td>
                <div class="row">
                  {rule.modes.map((mode) => (
                    <Badge key={mode} tone="accent">
                      {mode}
                    </Badge>
                  ))}
                </div>
              </td>
              <td class="actions">
                <Opener
                  label="Revoke"
                  title={`Revoke from ${rule.agent} on ${rule.stream ?? rule.graph}`}
                  class="small risky"
                >
                  {(close) => (
                    <Form submit="Revoke" isDangerous onSubmit={(entries) => revoke(rule, entries).then(close)}>
                      <p>It holds at once, also for open connections, subscriptions and standing queries.</p>
                      <Modes of={rule.modes} isChecked />
                    </Form>
                  )}
                </Opener>
              </td>
            </tr>
          ))}
        </Table>
      )}
      {rules.length > MOST_SHOWN && (
        <footer>
          <small>
            These are {MOST_SHOWN} of {whole(rules.length)}. Search for the others.
          </small>
        </footer>
      )}
    </Card>
  );
}
