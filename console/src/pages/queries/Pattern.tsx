// A query's pattern as a picture. With counts, it shows where events stop.

import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { PatternRule, Stage } from "../../api/types";
import { type Arrow, type Box, Diagram } from "../../ui/Diagram";
import { counted, whole } from "../../ui/format";

const MOST_RULES = 80;
const RESULTS = "results";

function labelOf(rule: PatternRule): string {
  return rule.operator === "EVENT" ? (/^EVENT\s*(\S+?)\s*\{/i.exec(rule.text)?.[1] ?? "") : "";
}

/** A block by its stream and classes, and an operator by its operands and window. */
function summaryOf(rule: PatternRule, all: Map<string, PatternRule>): string {
  if (rule.operator === "EVENT") {
    const streams = /^on (.*), matched by/
      .exec(rule.notes[0] ?? "")?.[1]
      ?.replace(/<[^>]*[/:]([^>]*?)(#stream)?>/g, "$1");
    const type = /\sa\s+[\w-]*:([\w-]+)/.exec(rule.text)?.[1];
    const filter = rule.notes.find((note) => note.startsWith("FILTER "))?.replace(/^FILTER \(?|\)$/g, "");
    return `${type ? `${type} ` : ""}on ${streams ?? "a stream"}${filter ? `, ${filter}` : ""}`;
  }
  const text = rule.text.replace(/\br\d+\b/g, (name) => {
    const operand = all.get(name);
    return operand ? labelOf(operand) || "(…)" : name;
  });
  const window = rule.notes.flatMap((note) => /^in a \w+ window of (\S+)/.exec(note)?.[1] ?? [])[0];
  return window ? `${text}, in ${window}` : text;
}

interface Props {
  rules: PatternRule[];
  results?: number | null;
  stages: Stage[];
}

export function Pattern({ rules, results, stages }: Props): JSX.Element {
  const all = new Map(rules.map((rule) => [rule.rule, rule]));
  const counts = new Map<string, number | null | undefined>([
    ...rules.map(({ rule, matches }) => [rule, matches] as const),
    [RESULTS, results],
  ]);
  // When each count last rose.
  const seen = useRef(new Map<string, { count: unknown; time: number }>());
  useEffect(() => {
    for (const [name, count] of counts) {
      const old = seen.current.get(name);
      if (old?.count !== count)
        seen.current.set(name, { count, time: typeof old?.count === "number" && count ? Date.now() : 0 });
    }
  });
  const isFlowing = (name: string): boolean => Date.now() - (seen.current.get(name)?.time ?? 0) < 4000;
  const root = rules.at(-1);
  if (!root || rules.length > MOST_RULES)
    return <p class="padded muted">It has {counted(rules.length, "rule")}, which are too many to draw.</p>;

  // Only what leads to the results counts: a forbidden block with no match stops nothing.
  const stops = new Set<string>();
  const look = (rule: PatternRule): void => {
    const starved = rule.operands.flatMap((name) => all.get(name) ?? []).filter(({ matches }) => matches === 0);
    if (starved.length === 0) stops.add(rule.rule);
    starved.forEach(look);
  };
  if (root.matches === 0) look(root);
  else if (results === 0) stops.add(RESULTS);

  const boxes: Box[] = rules.map((rule) => ({
    id: rule.rule,
    width: rule.operator === "EVENT" ? 196 : 250,
    height: rule.matches === null ? 56 : 82,
    content: (
      <div
        class={`node ${rule.operator === "EVENT" ? "block" : "operator"} ${stops.has(rule.rule) ? "stops" : ""}`}
        title={[rule.text, ...rule.notes].join("\n")}
      >
        <strong>
          <span class="word">{rule.operator}</span>
          <span class="clipped">{labelOf(rule)}</span>
          {stops.has(rule.rule) && <em>stops here</em>}
        </strong>
        <small>{summaryOf(rule, all)}</small>
        {rule.matches !== null && (
          <span class="counts">
            <span>
              <b>{whole(rule.matches)}</b> {rule.matches === 1 ? "match" : "matches"}
            </span>
            {Boolean(rule.waiting) && (
              <span>
                <b>{whole(rule.waiting)}</b> waiting
              </span>
            )}
          </span>
        )}
      </div>
    ),
  }));
  boxes.push({
    id: RESULTS,
    width: 196,
    height: stops.has(RESULTS) ? 72 : 42,
    content: (
      <div class={`node end ${stops.has(RESULTS) ? "stops" : ""}`}>
        <strong>{typeof results === "number" ? counted(results, "result") : "Results"}</strong>
        {stops.has(RESULTS) && (
          <small class="wraps">None has passed the historic part, a window's end or HAVING.</small>
        )}
      </div>
    ),
  });
  const arrows = rules.flatMap(({ rule: to, operands, forbidden, switches }): Arrow[] => [
    ...operands.map((from) => ({ from, to, isFlowing: isFlowing(from) })),
    ...forbidden.map((from): Arrow => ({ from, to, kind: "forbids", label: "cancels", isFlowing: isFlowing(from) })),
    ...switches.map((from): Arrow => ({ from, to, kind: "aside", label: "switches" })),
  ]);
  const way = [root.rule, ...stages.map((_, at) => `stage ${at}`), RESULTS];
  stages.forEach(({ name, text }, at) => {
    const content = (
      <div class="node operator" title={text}>
        <strong>
          <span class="word">{name}</span>
        </strong>
        <small>{text}</small>
      </div>
    );
    boxes.push({ id: `stage ${at}`, width: 250, height: 56, content });
  });
  way
    .slice(1)
    .forEach((to, at) =>
      arrows.push({ from: way[at] ?? to, to, isFlowing: isFlowing(to === RESULTS ? to : root.rule) }),
    );
  return <Diagram label="The pattern" direction="TB" boxes={boxes} arrows={arrows} />;
}
