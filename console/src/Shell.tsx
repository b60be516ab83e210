import type { JSX } from "preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { Refusal, json } from "./api/client";
import type { Health, Me } from "./api/types";
import { Cluster } from "./pages/Cluster";
import { Overview } from "./pages/Overview";
import { Access } from "./pages/access/Access";
import { Connectors } from "./pages/connectors/Connectors";
import { GraphPage, Graphs } from "./pages/graphs/Graphs";
import { History } from "./pages/history/History";
import { NewQuery } from "./pages/queries/NewQuery";
import { QueryPage } from "./pages/queries/QueryPage";
import { Queries } from "./pages/queries/Queries";
import { StreamPage } from "./pages/streams/StreamPage";
import { Streams } from "./pages/streams/Streams";
import { SubscriptionPage } from "./pages/subscriptions/SubscriptionPage";
import { Subscriptions } from "./pages/subscriptions/Subscriptions";
import { Icon, type IconName } from "./ui/Icon";
import { counted } from "./ui/format";
import { useLoaded } from "./ui/hooks";
import { Empty, Failure, Notice, Page } from "./ui/layout";
import { type Place, linkTo, usePlace } from "./ui/place";
import { chooseTheme, useTheme } from "./ui/theme";

const SECTIONS: [string, string, IconName][] = [
  ["", "Overview", "overview"],
  ["streams", "Streams", "streams"],
  ["graphs", "Static data", "graphs"],
  ["queries", "Queries", "queries"],
  ["history", "History", "history"],
  ["subscriptions", "Subscriptions", "subscriptions"],
  ["connectors", "Connectors", "connectors"],
  ["access", "Access", "access"],
  ["cluster", "Cluster", "cluster"],
];
const FOR_ADMINISTRATORS = ["connectors", "cluster"];

function Content({ place: { section, name, parameters }, me }: { place: Place; me: Me }): JSX.Element {
  const [fault] = useErrorBoundary() as [Error | undefined, unknown];
  const stream = parameters.get("stream") ?? undefined;
  if (fault) return <Failure error={new Error(`This page has a fault, which please report: ${fault.message}`)} />;
  switch (section) {
    case "":
      return <Overview />;
    case "streams":
      return name === undefined ? <Streams /> : <StreamPage name={name} />;
    case "graphs":
      return name === undefined ? <Graphs /> : <GraphPage name={name} />;
    case "queries":
      if (name !== undefined) return <QueryPage id={name} />;
      return parameters.has("new") ? <NewQuery stream={stream} /> : <Queries />;
    case "history":
      return <History stream={stream} />;
    case "subscriptions":
      return name === undefined ? <Subscriptions /> : <SubscriptionPage id={name} />;
    case "connectors":
      return <Connectors />;
    case "access":
      return <Access me={me} />;
    case "cluster":
      return <Cluster />;
    default:
      return (
        <Page title="Not found">
          <Empty title="There is no such page" actions={<a href={linkTo("")}>Go to the overview</a>} />
        </Page>
      );
  }
}

function searchOnSlash(event: KeyboardEvent): void {
  const isTyping = (event.target as Element).closest("input, textarea, select, dialog, .editor");
  const search = document.querySelector<HTMLElement>("input[type=search]");
  if (event.key !== "/" || isTyping || !search) return;
  event.preventDefault();
  search.focus();
}

function IdleQueries({ health }: { health: Health }): JSX.Element | null {
  const counts = Object.entries({ paused: health.paused_queries, suspended: health.suspended_queries });
  const told = counts.flatMap(([state, count]) =>
    count ? [`${counted(count, "query is", "queries are")} ${state}`] : [],
  );
  if (told.length === 0) return null;
  return (
    <Notice tone="warn">
      On this server, {told.join(" and ")}. <a href={linkTo("queries")}>See whether any is yours.</a>
    </Notice>
  );
}

export function Shell({ me, onSignOut }: { me: Me; onSignOut?: () => void }): JSX.Element {
  const place = usePlace();
  const other = useTheme() === "dark" ? "light" : "dark";
  const health = useLoaded("health", (signal) => json<Health>("health", { signal }), 5000);
  const main = useRef<HTMLElement>(null);
  const key = JSON.stringify([place.section, place.name, place.parameters.toString()]);
  const sections = SECTIONS.filter(([section]) => me.administrator || !FOR_ADMINISTRATORS.includes(section));
  const first = useRef(key);
  useEffect(() => {
    // As after a link to another document: a screen reader and the Tab key go on from the new page's top.
    if (first.current !== key) main.current?.focus();
    first.current = "";
    scrollTo(0, 0);
  }, [key]);
  useEffect(() => {
    addEventListener("keydown", searchOnSlash);
    return () => removeEventListener("keydown", searchOnSlash);
  }, []);
  return (
    <div class="shell">
      <header class="side">
        <button type="button" class="skip" onClick={() => main.current?.focus()}>
          Skip to the content
        </button>
        <a class="brand" href={linkTo("")}>
          <img src="console/icon.svg" alt="" />
          bdpl
        </a>
        <nav aria-label="Sections">
          {sections.map(([section, title, icon]) => (
            <a key={section} href={linkTo(section)} aria-current={section === place.section ? "page" : undefined}>
              <Icon name={icon} />
              {title}
            </a>
          ))}
        </nav>
        <div class="account">
          <span class="clipped">
            <strong>{me.name}</strong>
            <small class={health.error ? "unwell" : undefined} title={health.error?.message} role="status">
              {health.error ? "Server in trouble" : health.value && `Version ${health.value.version}`}
            </small>
          </span>
          <button
            type="button"
            class="quiet"
            aria-label={`Use the ${other} theme`}
            title={`Use the ${other} theme`}
            onClick={() => chooseTheme(other)}
          >
            <Icon name={other} />
          </button>
          {onSignOut && (
            <button type="button" class="quiet" aria-label="Sign out" title="Sign out" onClick={onSignOut}>
              <Icon name="leave" />
            </button>
          )}
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        {health.error instanceof Refusal && <Failure error={health.error} />}
        {health.value && <IdleQueries health={health.value} />}
        <Content key={key} place={place} me={me} />
      </main>
    </div>
  );
}
