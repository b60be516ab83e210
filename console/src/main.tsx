import "uplot/dist/uPlot.min.css";
import "./style/base.css";
import "./style/parts.css";
import "./style/pictures.css";
import { type JSX, render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Shell } from "./Shell";
import { Refusal, credentials, hasToken, json, setToken } from "./api/client";
import type { Me } from "./api/types";
import { SignIn } from "./pages/SignIn";
import { Loading } from "./ui/layout";
import { startTheme } from "./ui/theme";

/** A link may bring a token. It leaves the address, and so the browser's history, at once. */
function takeTokenFromLink(): boolean {
  const token = /^#token=([\w.~+/=-]+)$/.exec(location.hash)?.[1];
  if (!token) return false;
  setToken(null);
  setToken(token);
  history.replaceState(null, "", "#/");
  return true;
}

function App(): JSX.Element {
  const [state, setState] = useState<{ me?: Me; reason?: Error }>();
  useEffect(() => {
    const hadToken = hasToken();
    // A server with --no-auth needs none.
    json<Me>("me").then(
      (me) => setState({ me }),
      (error: Error) => setState({ reason: hadToken || !(error instanceof Refusal) ? error : undefined }),
    );
    const expire = (): void =>
      setState((old) => (old?.me ? { reason: new Error("Your token has expired or was revoked.") } : old));
    credentials.addEventListener("expired", expire);
    return () => credentials.removeEventListener("expired", expire);
  }, []);
  const signOut = (): void => {
    setToken(null);
    setState({});
  };
  if (!state) return <Loading />;
  if (!state.me) return <SignIn reason={state.reason} onSignedIn={(me) => setState({ me })} />;
  return <Shell me={state.me} onSignOut={hasToken() ? signOut : undefined} />;
}

startTheme();
takeTokenFromLink();
addEventListener("hashchange", () => takeTokenFromLink() && location.reload());
render(<App />, document.body.appendChild(document.createElement("div")));
