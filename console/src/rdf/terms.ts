export const TYPES = "http://events.event-processing.org/types/";
export const IDS = "http://events.event-processing.org/ids/";
export const STREAMS = "http://streams.event-processing.org/ids/";
export const PATTERNS = "http://patterns.event-processing.org/patterns/";
export const XSD = "http://www.w3.org/2001/XMLSchema#";
const RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#";
export const RDF_TYPE = `${RDF}type`;

/** As SPARQL's results in JSON have it. */
export interface Term {
  type: "uri" | "literal" | "bnode";
  value: string;
  datatype?: string;
  "xml:lang"?: string;
}

export interface Triple {
  subject: Term;
  predicate: string;
  object: Term;
}

const NUMERIC = /#(integer|decimal|double|float|int|long|short|byte|unsigned\w+|\w+Integer)$/;

export function numberOf(term: Term | undefined): number | undefined {
  const number = term?.datatype && NUMERIC.test(term.datatype) ? Number(term.value) : NaN;
  return Number.isFinite(number) ? number : undefined;
}

/** In milliseconds. A time without a zone is UTC. */
export function parseTime(text: string): number {
  return Date.parse(/T[^Z+-]*$/.test(text) ? `${text}Z` : text);
}

export function timeOf(term: Term | undefined): number | undefined {
  const time = term?.datatype?.startsWith(`${XSD}date`) ? parseTime(term.value) : NaN;
  return Number.isFinite(time) ? time : undefined;
}

function bare(iri: string): string {
  return iri.replace(/#(event|stream)$/, "");
}

export function namespaceOf(iri: string): string {
  return /^.*[/#:]/.exec(bare(iri))?.[0] ?? "";
}

export function localName(iri: string): string {
  const name = bare(iri).slice(namespaceOf(iri).length) || iri;
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

/** Names by their namespaces. */
export type Prefixes = Map<string, string>;

const WELL_KNOWN: Prefixes = new Map([
  [TYPES, ""],
  [STREAMS, "s"],
  [IDS, "e"],
  [XSD, "xsd"],
  [RDF, "rdf"],
  ["http://www.w3.org/2000/01/rdf-schema#", "rdfs"],
  [`${TYPES}var/`, "var"],
  ["http://example.org/", "ex"],
]);

export function prefixesIn(text: string): Prefixes {
  return new Map(
    [...text.matchAll(/\bPREFIX\s+([\w-]*):\s*<([^>\s]*)>/gi)].map(([, name = "", iri = ""]) => [iri, name]),
  );
}

/** Writes IRIs for a query, and makes up the prefixes that it lacks. */
export class Speller {
  private readonly added: Prefixes = new Map();

  constructor(private readonly declared: Prefixes = new Map()) {}

  spell(iri: string): string {
    const namespace = namespaceOf(iri);
    const local = iri.slice(namespace.length);
    if (!/^[\p{L}\w]([\p{L}\w-]|%[\dA-F]{2})*(#\w+)?$/u.test(local) || /[ªµº]/.test(local)) return `<${iri}>`;
    return `${this.prefixFor(namespace)}:${local.replace("#", "\\#")}`;
  }

  /** For the prefixes that it has made up. */
  declarations(): string {
    return [...this.added].map(([namespace, name]) => `PREFIX ${name}: <${namespace}>\n`).join("");
  }

  private prefixFor(namespace: string): string {
    const known = this.declared.get(namespace) ?? this.added.get(namespace);
    if (known !== undefined) return known;
    const taken = new Set([...this.declared.values(), ...this.added.values()]);
    const word = /([a-z]+)[^a-z]*$/i.exec(namespace)?.[1]?.toLowerCase() ?? "ns";
    const wanted = WELL_KNOWN.get(namespace) ?? word;
    let name = wanted;
    for (let number = 2; taken.has(name); number++) name = `${wanted || "ev"}${number}`;
    this.added.set(namespace, name);
    return name;
  }
}
