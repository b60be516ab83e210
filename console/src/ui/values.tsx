// Users' terms. They are only ever text: an IRI is no link, since it could lead anywhere.

import type { JSX } from "preact";
import { type StreamEvent, contentOf, valuesOf } from "../rdf/events";
import { RDF_TYPE, type Term, XSD, localName, numberOf, parseTime } from "../rdf/terms";
import { wholeMoment } from "./format";
import { Badge } from "./layout";

export function textOf(term: Term): string {
  return { uri: localName(term.value), bnode: `[${term.value.slice(-4)}]`, literal: term.value }[term.type];
}

export function Value({ term, isWhole = false }: { term?: Term; isWhole?: boolean }): JSX.Element | null {
  if (!term) return null;
  const text = isWhole && term.type !== "bnode" ? term.value : textOf(term);
  const time = term.datatype === `${XSD}dateTime` && !isWhole ? parseTime(term.value) : NaN;
  if (Number.isFinite(time)) {
    return (
      <bdi class="text" title={term.value}>
        {wholeMoment(time)}
      </bdi>
    );
  }
  const most = isWhole ? 20_000 : 300;
  const sort = term.type !== "literal" ? "iri" : numberOf(term) === undefined ? "text" : "numeral";
  const title = term.type === "uri" ? term.value : (term["xml:lang"] ?? (term.datatype && localName(term.datatype)));
  return (
    <bdi class={sort} title={title}>
      {text.length > most ? `${text.slice(0, most)}…` : text}
    </bdi>
  );
}

export function Classes({ event }: { event: StreamEvent }): JSX.Element {
  return (
    <>
      {valuesOf(event, RDF_TYPE)
        .slice(0, 3)
        .map((term) => (
          <Badge key={term.value} tone="accent">
            {textOf(term)}
          </Badge>
        ))}
    </>
  );
}

export function Properties({ event }: { event: StreamEvent }): JSX.Element {
  const content = contentOf(event);
  return (
    <span class="properties">
      {content.slice(0, 8).map(({ predicate, object }, at) => (
        <span key={at}>
          <span class="muted" title={predicate}>
            {localName(predicate)}
          </span>{" "}
          <Value term={object} />{" "}
        </span>
      ))}
      {content.length > 8 && <span class="muted">and {content.length - 8} more</span>}
    </span>
  );
}
