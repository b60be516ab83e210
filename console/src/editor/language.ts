// Colours for BDPL and SPARQL. The server does the parsing, so this only tells tokens apart.

import { HighlightStyle, StreamLanguage, type StringStream, syntaxHighlighting } from "@codemirror/language";
import type { Extension } from "@codemirror/state";
import { tags } from "@lezer/highlight";

export const SPARQL_WORDS =
  `PREFIX BASE SELECT CONSTRUCT ASK DESCRIBE WHERE FROM NAMED DISTINCT REDUCED AS GRAPH OPTIONAL UNION
  MINUS FILTER BIND VALUES SERVICE SILENT EXISTS NOT IN GROUP BY HAVING ORDER ASC DESC LIMIT OFFSET UNDEF INSERT DELETE DATA`.split(
    /\s+/,
  );

export const BDPL_WORDS =
  `EVENT SEQ AND OR EQUALS FOR WINDOW LATEST ANY OF CONSECUTIVE EVERY STATIC HISTORIC WHEN EACH STEP
  POLICY PARTITION AFTER MATCH RESET LATENESS THROTTLE REASONING TIME ISTREAM DSTREAM RSTREAM DISABLED ENABLED TOGGLED
  sliding tumbling session chronological recent next all arrival rdfs`.split(/\s+/);

export const FUNCTIONS =
  `COUNT SUM AVG MIN MAX SAMPLE GROUP_CONCAT IF COALESCE BOUND STR STRLEN SUBSTR CONCAT CONTAINS STRSTARTS
  STRENDS REGEX REPLACE LCASE UCASE ABS ROUND CEIL FLOOR NOW YEAR MONTH DAY HOURS MINUTES SECONDS IRI DATATYPE LANG`.split(
    /\s+/,
  );

export const BDPL_FUNCTIONS = "FIRST LAST PREV MATCHED WINDOW_START WINDOW_END STDDEV MEDIAN PERCENTILE XPATH".split(
  " ",
);

const [PLAIN, OWN] = [SPARQL_WORDS, BDPL_WORDS].map((words) => new Set(words.map((word) => word.toUpperCase())));

const TOKENS: [RegExp, string][] = [
  [/^#.*/, "comment"],
  [/^<[^\s<>"{}|^`]*>/, "url"],
  [/^("([^"\\]|\\.)*"?|'([^'\\]|\\.)*'?)/, "string"],
  [/^[?$][\p{L}\d_]+/u, "variableName"],
  [/^(\p{L}[\p{L}\d_-]*)?:([\p{L}\d_:%-]|\\.|\.(?=[\p{L}\d_]))*/u, "propertyName"],
  [/^(\d+(\.\d+)?(e[+-]?\d+)?|true\b|false\b)/i, "number"],
];

interface State {
  /** That of a string over several lines. */
  quote?: string;
}

function token(line: StringStream, state: State): string | null {
  state.quote ??= (line.match(/^("""|''')/) as RegExpMatchArray | null)?.[0];
  if (state.quote) {
    if (line.skipTo(state.quote) && line.match(state.quote)) state.quote = undefined;
    else line.skipToEnd();
    return "string";
  }
  const found = TOKENS.find(([pattern]) => line.match(pattern));
  if (found) return found[1];
  if (!line.match(/^\w+/)) line.next();
  const word = line.current().toUpperCase();
  if (OWN?.has(word) || word === "NOT") return "controlKeyword";
  return PLAIN?.has(word) || line.current() === "a" || line.peek() === "(" ? "keyword" : null;
}

export const language: Extension = [
  StreamLanguage.define<State>({
    startState: () => ({}),
    token,
    languageData: { commentTokens: { line: "#" }, closeBrackets: { brackets: ["(", "[", "{", '"'] } },
  }),
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: tags.controlKeyword, color: "var(--code-pattern)", fontWeight: "650" },
      { tag: tags.keyword, color: "var(--code-keyword)", fontWeight: "550" },
      { tag: tags.variableName, color: "var(--code-variable)" },
      { tag: tags.propertyName, color: "var(--code-name)" },
      { tag: [tags.string, tags.number], color: "var(--code-literal)" },
      { tag: [tags.comment, tags.url], color: "var(--muted)" },
    ]),
  ),
];
