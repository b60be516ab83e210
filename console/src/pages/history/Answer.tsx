// Asking SPARQL, and what comes back.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { send } from "../../api/client";
import { RESULTS_JSON, type Solutions, ask } from "../../rdf/sparql";
import { Icon } from "../../ui/Icon";
import { Rows } from "../../ui/Rows";
import { Choice } from "../../ui/controls";
import { counted, duration } from "../../ui/format";
import { useAction } from "../../ui/hooks";
import { Card, Empty, Failure, Notice } from "../../ui/layout";
import { Plot } from "./Plot";

export interface Answer {
  text: string;
  asOf?: string;
  /** Turtle is text, and an update has nothing. */
  found?: Solutions | string;
  milliseconds: number;
}

const LONGEST_SHOWN = 100_000;
const OF_ROWS = { CSV: ["text/csv", "csv"], JSON: [RESULTS_JSON, "json"] };
const OF_GRAPHS = { Turtle: ["text/turtle", "ttl"], "JSON-LD": ["application/ld+json", "jsonld"] };

function isUpdate(text: string): boolean {
  const body = text.replace(/<[^\s>]*>|#.*/g, "").replace(/\b(PREFIX\s+\S*:|BASE\b)/gi, "");
  return /^\s*(INSERT|DELETE|WITH|CLEAR|DROP|CREATE|LOAD|ADD|MOVE|COPY)\b/i.test(body);
}

export async function answer(text: string, asOf: string | undefined, signal: AbortSignal): Promise<Answer> {
  const began = performance.now();
  let found: Answer["found"];
  if (isUpdate(text)) {
    await send("sparql", {
      body: text,
      headers: { "Content-Type": "application/sparql-update" },
      parameters: { "as-of": asOf },
      signal,
    });
  } else {
    const response = await ask(text, `${RESULTS_JSON}, text/turtle`, signal, asOf);
    found = response.headers.get("Content-Type")?.startsWith(RESULTS_JSON)
      ? ((await response.json()) as Solutions)
      : await response.text();
  }
  return { text, asOf, found, milliseconds: performance.now() - began };
}

export function AnswerCard({ answer: { text, asOf, found, milliseconds } }: { answer: Answer }): JSX.Element {
  const [view, setView] = useState<"Table" | "Chart">("Table");
  const saving = useAction();
  if (found === undefined) return <Notice tone="good">The static data is updated.</Notice>;
  // The server writes the file, so that it is whole, and no cell of a CSV can run as a formula.
  const save = ([type = "", extension]: string[]): void =>
    saving.run(async (signal) => {
      const link = document.createElement("a");
      link.href = URL.createObjectURL(await (await ask(text, type, signal, asOf)).blob());
      link.download = `answer.${extension}`;
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    });
  const rows = typeof found === "string" ? undefined : found.results?.bindings;
  const actions = (
    <>
      <small role="status">
        {rows && `${counted(rows.length, "row")} `}in {duration(milliseconds)}
      </small>
      {rows && <Choice label="View" of={["Table", "Chart"]} value={view} onChange={setView} />}
      {Object.entries(typeof found === "string" ? OF_GRAPHS : OF_ROWS).map(([name, format]) => (
        <button
          key={name}
          type="button"
          title="Asks again, and saves the answer"
          aria-label={`Download ${name}`}
          onClick={() => save(format)}
        >
          <Icon name="download" />
          {name}
        </button>
      ))}
    </>
  );
  return (
    <Card title="Answer" actions={actions}>
      <Failure error={saving.error} />
      {typeof found === "string" ? (
        <pre class="padded" tabIndex={0}>
          {found.length > LONGEST_SHOWN
            ? `${found.slice(0, LONGEST_SHOWN)}\n… A download has all.`
            : found || "The graph is empty."}
        </pre>
      ) : !rows ? (
        <Empty title={found.boolean ? "Yes" : "No"} />
      ) : rows.length === 0 ? (
        <Empty title="No row">Nothing that you may read fits the query.</Empty>
      ) : view === "Table" ? (
        <Rows columns={found.head.vars ?? []} rows={rows} />
      ) : (
        <Plot columns={found.head.vars ?? []} rows={rows} />
      )}
    </Card>
  );
}
