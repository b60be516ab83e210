import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { json, path, send } from "../../api/client";
import type { Me, Token, User } from "../../api/types";
import { parseTime } from "../../rdf/terms";
import { Icon } from "../../ui/Icon";
import { Confirm, Copyable, type Entries, Field, Form, Opener } from "../../ui/controls";
import { listIn, moment, whole } from "../../ui/format";
import { Badge, Card, Empty, Notice, Table } from "../../ui/layout";

const MOST_SHOWN = 100;
const GROUPS_HINT = "With commas between them. A rule for group:NAME holds for all its members.";

interface OfUser {
  user: User;
  onChanged: () => void;
}

function Secret({ token }: { token: string }): JSX.Element {
  return (
    <>
      <Notice tone="good">Copy the token now. It is never shown again.</Notice>
      <Copyable label="New token" text={token} />
    </>
  );
}

function NewUser({ onChanged }: { onChanged: () => void }): JSX.Element {
  const [token, setToken] = useState<string | null>();
  const add = async ({ text }: Entries): Promise<void> => {
    setToken(
      (
        await json<User>("users", {
          json: { name: text("name"), groups: listIn(text("groups")), expires: text("expires") || null },
        })
      ).token,
    );
    onChanged();
  };
  if (token) return <Secret token={token} />;
  return (
    <Form submit="Add" onSubmit={add}>
      <Field label="Name" name="name" required />
      <Field label="Groups" name="groups" hint={GROUPS_HINT} />
      <Field label="Token expires" name="expires" placeholder="never" hint="A duration such as P90D, or a time." />
    </Form>
  );
}

function Tokens({ user, onChanged }: OfUser): JSX.Element {
  const [issued, setIssued] = useState<string | null>();
  const issue = async ({ text }: Entries): Promise<void> => {
    setIssued(
      (
        await json<Token>(path`users/${user.name}/tokens`, {
          json: { label: text("label") || null, expires: text("expires") || null },
        })
      ).token,
    );
    onChanged();
  };
  return (
    <>
      {user.tokens.length > 0 && (
        <Table label="Tokens" columns={["Token", "Issued", "Expires", "-Actions"]}>
          {user.tokens.map(({ id, label, created, expires }) => (
            <tr key={id}>
              <td>{label ?? id}</td>
              <td>{moment(parseTime(created))}</td>
              <td>{expires ? moment(parseTime(expires)) : "never"}</td>
              <td class="actions">
                <Confirm
                  verb="Revoke"
                  what="the token"
                  class="small risky"
                  onConfirm={() => send(path`tokens/${id}`, { method: "DELETE" }).then(onChanged)}
                >
                  Whoever uses it is refused from now on.
                </Confirm>
              </td>
            </tr>
          ))}
        </Table>
      )}
      {issued && <Secret token={issued} />}
      <Form submit="Issue a token" onSubmit={issue}>
        <div class="columns">
          <Field label="Label" name="label" />
          <Field label="Expires" name="expires" placeholder="never, or P90D" />
        </div>
      </Form>
    </>
  );
}

function Changes({ user, onChanged }: OfUser): JSX.Element {
  const route = path`users/${user.name}`;
  const save = ({ text }: Entries): Promise<unknown> => {
    const quota = { rate: text("rate") ? Number(text("rate")) : null };
    return send(route, {
      method: "PUT",
      json: { groups: listIn(text("groups")), disabled: text("disabled") !== "", quota },
    });
  };
  return (
    <>
      <Opener label="Edit" title={`Edit ${user.name}`} class="small">
        {(close) => (
          <Form submit="Save" onSubmit={(entries) => save(entries).then(close).then(onChanged)}>
            <Field label="Groups" name="groups" defaultValue={user.groups.join(", ")} hint={GROUPS_HINT} />
            <Field
              label="Most events a second"
              name="rate"
              type="number"
              min={0}
              defaultValue={String(user.quota.rate ?? "")}
              placeholder="as the server's setting"
            />
            <label class="tick">
              <input type="checkbox" name="disabled" defaultChecked={user.disabled} />
              Disabled: it has no permission, and its tokens are refused
            </label>
          </Form>
        )}
      </Opener>
      <Confirm
        verb="Remove"
        what={user.name}
        class="small risky"
        onConfirm={() => send(route, { method: "DELETE" }).then(onChanged)}
      >
        Its tokens, rules, queries and subscriptions go with it. Its streams stay, and are the administrator's.
      </Confirm>
    </>
  );
}

export function Users({ me, users, onChanged }: { me: Me; users: User[]; onChanged: () => void }): JSX.Element {
  const add = me.administrator && (
    <Opener
      label={
        <>
          <Icon name="plus" />
          Add a user
        </>
      }
      title="Add a user"
    >
      {() => <NewUser onChanged={onChanged} />}
    </Opener>
  );
  return (
    <Card title={me.administrator ? "Users" : "You"} actions={add}>
      {users.length === 0 ? (
        <Empty title="No user">
          Give each person and program a user of its own, so that the administrator's token stays in its file.
        </Empty>
      ) : (
        <Table label="Users" columns={["User", "Groups", "Tokens#", "-Actions"]}>
          {users.slice(0, MOST_SHOWN).map((user) => (
            <tr key={user.name}>
              <td>
                <div class="row">
                  <strong>{user.name}</strong>
                  {user.administrator && <Badge tone="warn">administrator</Badge>}
                  {user.disabled && <Badge tone="bad">disabled</Badge>}
                  {user.oidc && <Badge>single sign-on</Badge>}
                </div>
              </td>
              <td>
                <div class="row">
                  {[...user.groups, ...(user.issuer_groups ?? [])].map((group) => (
                    <Badge key={group}>{group}</Badge>
                  ))}
                </div>
              </td>
              <td class="number">{user.tokens.length}</td>
              <td class="actions">
                <Opener label="Tokens" title={`Tokens of ${user.name}`} class="small">
                  {() => <Tokens user={user} onChanged={onChanged} />}
                </Opener>
                {me.administrator && <Changes user={user} onChanged={onChanged} />}
              </td>
            </tr>
          ))}
        </Table>
      )}
      {users.length > MOST_SHOWN && (
        <footer>
          <small>
            These are {MOST_SHOWN} of {whole(users.length)}. Search for the others.
          </small>
        </footer>
      )}
    </Card>
  );
}
