// The static graphs: the reference data that queries join with.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { json, send } from "../../api/client";
import { RESULTS_JSON, type Solutions, ask } from "../../rdf/sparql";
import { Icon } from "../../ui/Icon";
import { Rows } from "../../ui/Rows";
import { Confirm, type Entries, Field, Form, Opener, Search } from "../../ui/controls";
import { counted, whole } from "../../ui/format";
import { useLoaded } from "../../ui/hooks";
import { Await, Card, Empty, Notice, Page, Table } from "../../ui/layout";
import { linkTo } from "../../ui/place";
import { Warnings } from "../streams/Preview";
import { LayoutFields, Source, dropHandlers, rephrase, sendable } from "../streams/reading";

const MOST_LISTED = 100;
const MOST_TRIPLES = 1000;
const EXAMPLE = "id,name\n1,Ring Road\n\nor Turtle, TriG, N-Triples, JSON-LD, RDF/XML or JSON";

/** Asks a SELECT of one graph. Its name goes into the query only if it can be nothing but an IRI there. */
async function select(graph: string, columns: string, rest: string, signal: AbortSignal): Promise<Solutions> {
  if (/[\s<>"{}|^`\\]/.test(graph)) throw new Error("A graph's name is an IRI, and this is none.");
  const text = `SELECT ${columns} { GRAPH <${graph}> { ?subject ?property ?value } } ${rest}`;
  return (await (await ask(text, RESULTS_JSON, signal)).json()) as Solutions;
}

function Loader({ graph, names, onLoaded }: { graph?: string; names: string[]; onLoaded: () => void }): JSX.Element {
  const [file, setFile] = useState<File>();
  const [name, setName] = useState(graph ?? "");
  const [done, setDone] = useState<{ graph: string; warning: string | null }>();
  const load = async (entries: Entries): Promise<void> => {
    setDone(undefined);
    const { parameters, ...rest } = sendable(entries, file);
    const [graph, method] = [entries.text("graph"), entries.text("replaces") ? "PUT" : "POST"] as const;
    const response = await send("graphs", { ...rest, method, parameters: { ...parameters, graph } }).catch(rephrase);
    setDone({ graph, warning: response.headers.get("Bdpl-Warning") });
    onLoaded();
  };
  return (
    <div {...dropHandlers(setFile)}>
      <Form submit="Load" onSubmit={load}>
        <Field
          label="Graph"
          name="graph"
          required
          value={name}
          onInput={(event) => setName(event.currentTarget.value)}
          readOnly={graph !== undefined}
          choices={names}
          placeholder="http://example.org/customers"
          hint="An IRI. A new one makes a graph."
        />
        <Source label="Data" example={EXAMPLE} file={file} onFile={setFile} />
        {names.includes(name.trim()) && (
          <label class="tick">
            <input type="checkbox" name="replaces" value="yes" />
            Delete all that this graph has now, in place of adding to it
          </label>
        )}
        <details>
          <summary>Options for CSV and JSON</summary>
          <div class="columns">
            <LayoutFields />
          </div>
        </details>
        {done && (
          <Notice tone="good">
            The data is loaded. {graph === undefined && <a href={linkTo("graphs", done.graph)}>Open the graph</a>}
          </Notice>
        )}
        {done?.warning && <Warnings of={[done.warning]} />}
      </Form>
    </div>
  );
}

function Load(props: { graph?: string; names: string[]; onLoaded: () => void }): JSX.Element {
  const label = (
    <>
      <Icon name="upload" />
      Load data
    </>
  );
  return (
    <Opener label={label} title="Load static data" class="primary" isWide>
      {() => <Loader {...props} />}
    </Opener>
  );
}

export function Graphs(): JSX.Element {
  const [words, setWords] = useState("");
  const loaded = useLoaded("graphs", (signal) => json<string[]>("graphs", { signal }), 5000);
  const actions = (
    <>
      <Search label="Search names" value={words} onChange={setWords} />
      <Load names={loaded.value ?? []} onLoaded={loaded.reload} />
    </>
  );
  const list = (all: string[]): JSX.Element => {
    const names = all.filter((name) => name.toLowerCase().includes(words.toLowerCase())).sort();
    if (names.length === 0) {
      return (
        <Empty title={words ? "No graph has this in its name" : "There is no static graph yet"}>
          Load a table or an RDF file of reference data, such as customers or sensors.
        </Empty>
      );
    }
    return (
      <>
        <Table label="Graphs" columns={["Graph"]}>
          {names.slice(0, MOST_LISTED).map((name) => (
            <tr key={name}>
              <td class="named">
                <a href={linkTo("graphs", name)}>{name}</a>
              </td>
            </tr>
          ))}
        </Table>
        {names.length > MOST_LISTED && (
          <footer>
            <small>
              These are {MOST_LISTED} of {whole(names.length)}. Search for the others.
            </small>
          </footer>
        )}
      </>
    );
  };
  return (
    <Page title="Static data" about="Graphs of reference data, which queries join with events." actions={actions}>
      <div class="card">
        <Await loaded={loaded}>{list}</Await>
      </div>
    </Page>
  );
}

export function GraphPage({ name }: { name: string }): JSX.Element {
  const first = useLoaded(name, (signal) => select(name, "?subject ?property ?value", `LIMIT ${MOST_TRIPLES}`, signal));
  const size = useLoaded(name, async (signal) => {
    const { results } = await select(name, "(COUNT(*) AS ?count)", "", signal);
    return Number(results?.bindings[0]?.count?.value);
  });
  const reload = (): void => {
    first.reload();
    size.reload();
  };
  const remove = async (): Promise<void> => {
    await send("graphs", { method: "DELETE", parameters: { graph: name } });
    location.hash = linkTo("graphs");
  };
  const triples = size.value === undefined ? "triples" : counted(size.value, "triple");
  const actions = (
    <>
      <Confirm verb="Delete" what="the graph" onConfirm={remove}>
        Its {triples} will be deleted, and queries will no longer find them.
      </Confirm>
      <Load graph={name} names={[name]} onLoaded={reload} />
    </>
  );
  const about = size.value === undefined ? undefined : triples;
  return (
    <Page title={name} up={["Static data", linkTo("graphs")]} about={about} actions={actions}>
      <Card title={(size.value ?? 0) > MOST_TRIPLES ? `The first ${whole(MOST_TRIPLES)} triples` : "Triples"}>
        <Await loaded={first}>
          {({ head, results }) =>
            results?.bindings.length ? (
              <Rows columns={head.vars ?? []} rows={results.bindings} />
            ) : (
              <Empty title="There is no such graph that you may read" />
            )
          }
        </Await>
      </Card>
    </Page>
  );
}
