// Completion from the catalogue: streams, and the classes and properties that they have carried.

import {
  type Completion,
  type CompletionContext,
  type CompletionResult,
  pickedCompletion,
  snippetCompletion,
} from "@codemirror/autocomplete";
import type { EditorView } from "@codemirror/view";
import type { Stream } from "../api/types";
import { RDF_TYPE, Speller, TYPES, localName, prefixesIn } from "../rdf/terms";
import { BDPL_FUNCTIONS, BDPL_WORDS, FUNCTIONS, SPARQL_WORDS } from "./language";

const WORD = /[?$]?[\p{L}\d_:%\\-]*(\\#\w*)?/u;
const MOST_NAMES = 5000;

const SNIPPETS = [
  ["EVENT", "one event that fits", "EVENT ?${event} { ?${x} ${} }"],
  ["WINDOW", "within a time", 'WINDOW {\n\t${}\n} ("${PT1M}", sliding)'],
  ["SEQ NOT", "and then none", 'SEQ NOT EVENT ?${other} { ?${y} ${} } FOR "${PT1M}"'],
  ["FILTER", "a condition", "FILTER (${})"],
].map(([label = "", detail, template = ""]) =>
  snippetCompletion(template, { label, detail, type: "keyword", boost: 2 }),
);

/** It declares the prefix too, if the text lacks it. */
function insert(iri: string): Completion["apply"] {
  return (view: EditorView, completion: Completion, from: number, to: number) => {
    const speller = new Speller(prefixesIn(view.state.doc.toString()));
    const spelled = speller.spell(iri);
    const declarations = speller.declarations();
    view.dispatch({
      changes: [
        { from: 0, insert: declarations },
        { from, to, insert: spelled },
      ],
      selection: { anchor: declarations.length + from + spelled.length },
      annotations: pickedCompletion.of(completion),
    });
  };
}

/** The stream that the block around the cursor names, if it does. */
function streamOfBlock(text: string, at: number, streams: Stream[], speller: Speller): Stream | undefined {
  const end = text.indexOf("}", at);
  const block = text.slice(text.lastIndexOf("{", at - 1) + 1, end < 0 ? undefined : end);
  return streams.find(({ iri }) => block.includes(`<${iri}>`) || block.includes(speller.spell(iri)));
}

function names(text: string, from: number, streams: Stream[]): Completion[] {
  const speller = new Speller(prefixesIn(text));
  const before = text.slice(Math.max(0, from - 80), from);
  const option = (iri: string, type: string, detail?: string, boost = 0): Completion => ({
    label: speller.spell(iri),
    type,
    detail,
    boost,
    apply: insert(iri),
  });
  if (/(:stream|HISTORIC)\s+$/i.test(before))
    return streams.map(({ iri, title }) => option(iri, "namespace", title ?? "stream"));
  const wantsClass = /(\sa|:type)\s+$/.test(before);
  const own = streamOfBlock(text, from, streams, speller);
  const options = new Map<string, Completion>();
  for (const stream of own ? [own, ...streams] : streams) {
    const [classes, properties] = [stream.classes ?? [], wantsClass ? [] : (stream.properties ?? [])];
    for (const iri of [...properties, ...classes]) {
      if (options.has(iri) || iri === RDF_TYPE || options.size >= MOST_NAMES) continue;
      const isClass = classes.includes(iri);
      const boost = (stream === own ? 20 : 0) + (isClass ? 0 : 5) - (iri.startsWith(TYPES) ? 3 : 0);
      options.set(iri, option(iri, isClass ? "class" : "property", `on ${localName(stream.iri)}`, boost));
    }
  }
  if (!wantsClass && !options.has(`${TYPES}stream`)) options.set("", option(`${TYPES}stream`, "property"));
  return [...options.values()];
}

export function complete(context: CompletionContext, streams: Stream[], isBdpl: boolean): CompletionResult | null {
  const { from, text: word } = context.matchBefore(WORD) ?? { from: context.pos, text: "" };
  const line = context.state.sliceDoc(context.state.doc.lineAt(from).from, from);
  const isInText = /(^|[^\\])#|["']|<\S*$|^\s*PREFIX\s/i.test(line.replace(/"[^"]*"|'[^']*'|<\S*>/g, ""));
  const isForName = /(:stream|\sa) $/.test(line);
  if (isInText || /^\d/.test(word) || (!context.explicit && word.length < 2 && !/^[?:]/.test(word) && !isForName))
    return null;
  const text = context.state.doc.toString();
  if (/^[?$]/.test(word)) {
    const others = (text.slice(0, from) + text.slice(context.pos)).match(/\?[\p{L}\d_]+/gu);
    return { from, options: [...new Set(others)].map((label) => ({ label, type: "variable" })) };
  }
  const options = names(text, from, streams);
  if (!isForName) {
    const snippets = SNIPPETS.filter(({ label }) => isBdpl || label === "FILTER");
    const words = [...SPARQL_WORDS, ...(isBdpl ? BDPL_WORDS : [])].filter(
      (word) => !snippets.some(({ label }) => label === word),
    );
    options.push(...snippets, ...words.map((label) => ({ label, type: "keyword" })));
    for (const label of [...FUNCTIONS, ...(isBdpl ? BDPL_FUNCTIONS : [])]) {
      options.push(snippetCompletion(`${label}(\${})`, { label, type: "function", boost: -1 }));
    }
  }
  return { from, options };
}
