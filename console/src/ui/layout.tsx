// What pages are made of, and the states that any of them can be in.

import type { ComponentChildren, JSX } from "preact";
import { useEffect } from "preact/hooks";
import { Icon } from "./Icon";
import { sentence } from "./format";
import type { Loaded } from "./hooks";

interface Heading {
  title: string;
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

export function Page(
  props: Heading & { about?: ComponentChildren; up?: [string, string]; badge?: ComponentChildren },
): JSX.Element {
  useEffect(() => {
    document.title = `${props.title} · bdpl`;
  }, [props.title]);
  return (
    <>
      <header class="page-head">
        <div>
          {props.up && (
            <a class="up" href={props.up[1]}>
              {props.up[0]}
            </a>
          )}
          <div class="row">
            <h1>{props.title}</h1>
            {props.badge}
          </div>
          {props.about && <p class="muted">{props.about}</p>}
        </div>
        <div class="row">{props.actions}</div>
      </header>
      {props.children}
    </>
  );
}

export function Card({ title, actions, children }: Heading): JSX.Element {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        <div class="row">{actions}</div>
      </header>
      {children}
    </section>
  );
}

export function Figures({ of }: { of: Record<string, string> }): JSX.Element {
  return (
    <dl class="figures">
      {Object.entries(of).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export type Tone = "good" | "warn" | "bad" | "plain" | "accent";

export function Badge({ tone = "plain", children }: { tone?: Tone; children: ComponentChildren }): JSX.Element {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function Notice({ tone, children }: { tone: Tone; children: ComponentChildren }): JSX.Element {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Icon name={tone === "good" ? "check" : "warning"} />
      <div>{children}</div>
    </div>
  );
}

/** The server's words. Those that point at a line have a caret below it, which needs letters of one width. */
export function Failure({ error }: { error?: Error }): JSX.Element | null {
  if (!error) return null;
  const [first = "", ...excerpt] = error.message.split("\n");
  return (
    <Notice tone="bad">
      {sentence(first)}
      {excerpt.length > 0 && <pre>{excerpt.join("\n")}</pre>}
    </Notice>
  );
}

export function Empty({ title, children, actions }: Heading): JSX.Element {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
      {actions && <div class="row">{actions}</div>}
    </div>
  );
}

export function Loading(): JSX.Element {
  return (
    <div class="loading" role="status">
      Loading…
    </div>
  );
}

/** What was loaded stays in sight under a later failure. */
export function Await<T>({
  loaded,
  children,
}: {
  loaded: Loaded<T>;
  children: (value: T) => ComponentChildren;
}): JSX.Element {
  return (
    <>
      <Failure error={loaded.error} />
      {loaded.value !== undefined ? children(loaded.value) : !loaded.error && <Loading />}
    </>
  );
}

/** A column whose name ends in `#` holds numbers, and one that begins with `-` has no name to show. */
export function Table({
  label,
  columns,
  children,
}: {
  label: string;
  columns: string[];
  children: ComponentChildren;
}): JSX.Element {
  return (
    <div class="scroll" tabIndex={0} role="group" aria-label={label}>
      <table>
        <thead>
          <tr>
            {columns.map((name) => (
              <th key={name} scope="col" class={name.endsWith("#") ? "number" : undefined}>
                {name.startsWith("-") ? <span class="unseen">{name.slice(1)}</span> : name.replace(/#$/, "")}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}
