import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { json, setToken } from "../api/client";
import type { Me } from "../api/types";
import { type Entries, Field, Form } from "../ui/controls";
import { Failure } from "../ui/layout";

export function SignIn({ reason, onSignedIn }: { reason?: Error; onSignedIn: (me: Me) => void }): JSX.Element {
  const [hasTried, setTried] = useState(false);
  const signIn = async ({ text }: Entries): Promise<void> => {
    setTried(true);
    if (!/^[!-~]+$/.test(text("token")))
      throw new Error("This is no token: one has only ASCII letters, digits and signs.");
    setToken(text("token"));
    onSignedIn(await json<Me>("me"));
  };
  return (
    <main class="sign-in">
      <div class="card">
        <h1 class="brand">
          <img src="console/icon.svg" alt="" />
          Sign in to bdpl
        </h1>
        {!hasTried && <Failure error={reason} />}
        <Form submit="Sign in" onSubmit={signIn}>
          <Field
            label="Token"
            name="token"
            type="password"
            required
            autofocus
            hint="The administrator's is in the file admin.token, in the server's data folder. It is kept until this tab is closed."
          />
        </Form>
      </div>
    </main>
  );
}
