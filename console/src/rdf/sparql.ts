import { send } from "../api/client";
import { type StreamEvent, eventOf, valuesOf } from "./events";
import { TYPES, type Term, type Triple } from "./terms";

export type Row = Partial<Record<string, Term>>;

export interface Solutions {
  head: { vars?: string[] };
  results?: { bindings: Row[] };
  boolean?: boolean;
}

export const RESULTS_JSON = "application/sparql-results+json";

export function ask(text: string, accept: string, signal?: AbortSignal, asOf?: string): Promise<Response> {
  const headers = { "Content-Type": "application/sparql-query", Accept: accept };
  return send("sparql", { body: text, headers, parameters: { "as-of": asOf }, signal });
}

export const MOST_MEMBERS = 40;

/** The events that a match was made of, as far as they are kept and the caller may read them. */
export async function membersOf(match: StreamEvent, signal: AbortSignal): Promise<StreamEvent[]> {
  // The server has checked that these are IRIs, so none can hold a `>`.
  const nodes = valuesOf(match, `${TYPES}members`)
    .filter(({ type }) => type === "uri")
    .slice(0, MOST_MEMBERS);
  if (nodes.length === 0) return [];
  const text = `SELECT ?g ?s ?p ?o {
    VALUES ?node { ${nodes.map(({ value }) => `<${value}>`).join(" ")} }
    GRAPH ?g { ?node <${TYPES}stream> ?stream . ?s ?p ?o }
  } LIMIT 20000`;
  const answer = (await (await ask(text, RESULTS_JSON, signal)).json()) as Solutions;
  const graphs = new Map<string, Triple[]>();
  for (const { g, s, p, o } of answer.results?.bindings ?? []) {
    if (!g || !s || !p || !o) continue;
    const triples = graphs.get(g.value) ?? [];
    graphs.set(g.value, triples);
    triples.push({ subject: s, predicate: p.value, object: o });
  }
  return [...graphs]
    .map(([id, triples]) => eventOf(id, triples))
    .sort((a, b) => a.time - b.time)
    .slice(-MOST_MEMBERS);
}
