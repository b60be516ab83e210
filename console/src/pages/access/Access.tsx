import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { json } from "../../api/client";
import type { Me, Permission, User } from "../../api/types";
import { Search } from "../../ui/controls";
import { useLoaded } from "../../ui/hooks";
import { Await, Page } from "../../ui/layout";
import { Permissions } from "./Permissions";
import { Users } from "./Users";

export function Access({ me }: { me: Me }): JSX.Element {
  const [words, setWords] = useState("");
  const loaded = useLoaded(
    "access",
    (signal) =>
      Promise.all([
        me.administrator ? json<User[]>("users", { signal }) : json<User>("me", { signal }).then((user) => [user]),
        json<Permission[]>("permissions", { signal }),
      ]),
    5000,
  );
  const fits = (...texts: (string | null | undefined)[]): boolean =>
    texts.join(" ").toLowerCase().includes(words.toLowerCase());
  return (
    <Page
      title="Access"
      about="Who may do what on which stream. Nothing is allowed until it is granted."
      actions={<Search label="Search users and rules" value={words} onChange={setWords} />}
    >
      <Await loaded={loaded}>
        {([users, rules]) => (
          <>
            <Users
              me={me}
              users={users.filter(({ name, groups }) => fits(name, ...groups))}
              onChanged={loaded.reload}
            />
            <Permissions
              users={users}
              rules={rules.filter(({ agent, stream, graph }) => fits(agent, stream, graph))}
              onChanged={loaded.reload}
            />
          </>
        )}
      </Await>
    </Page>
  );
}
