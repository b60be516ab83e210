// The editor beside the picture of its pattern, and the trial below them.

import type { ComponentChildren, JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { json } from "../../api/client";
import { may } from "../../api/streams";
import type { Check, Query, Stream } from "../../api/types";
import { Editor, type Mark } from "../../editor/Editor";
import { Icon } from "../../ui/Icon";
import { sentence } from "../../ui/format";
import { useAction, useLoaded, useSettled } from "../../ui/hooks";
import { Badge, Card, Empty, Failure, Notice } from "../../ui/layout";
import { Pattern } from "./Pattern";
import { SPANS, type Trial, TrialCard, tryOut } from "./Trial";

interface Props {
  text: string;
  onChange: (text: string) => void;
  streams: Stream[];
  /** As it is registered, if it is. */
  query?: Query;
  /** The buttons that register it. */
  children: ComponentChildren;
}

export function Workbench({ text, onChange, streams, query, children }: Props): JSX.Element {
  const settled = useSettled(text, 300);
  const checked = useLoaded(settled, async (signal) => {
    if (!settled.trim()) return null;
    return {
      text: settled,
      check: await json<Check>("check", { body: settled, parameters: { id: query?.id }, signal }),
    };
  });
  const check = checked.value?.check;
  const marks = useMemo(() => {
    if (!checked.value) return undefined;
    const { errors, warnings } = checked.value.check;
    const all = [
      ...errors.map((one): Mark => ({ ...one, severity: "error" })),
      ...warnings.map((one): Mark => ({ ...one, severity: "warning" })),
    ];
    return { text: checked.value.text, all };
  }, [checked.value]);
  // While the text has an error, the picture stays as it was.
  const [drawn, setDrawn] = useState<Check>();
  if (check && check !== drawn && check.errors.length === 0) setDrawn(check);

  const [span, setSpan] = useState<keyof typeof SPANS>("All history");
  const [trial, setTrial] = useState<Trial & { key: number }>();
  const trying = useAction();
  const run = (): void =>
    trying.run(async (signal) =>
      setTrial({ ...(await tryOut(text, span, query?.arrival_time ?? false, signal)), key: Date.now() }),
    );

  const [rules, results, source] =
    trial?.text === text
      ? [trial.trace.rules, trial.trace.results, "counts of the trial"]
      : query?.text === text
        ? [query.rules, query.results, "live counts"]
        : [drawn?.rules, undefined, undefined];
  const isLarge = (rules?.filter(({ operator }) => operator === "EVENT").length ?? 0) > 3 || (rules?.length ?? 0) > 5;
  const verdict =
    check &&
    (check.errors.length > 0 ? (
      <Badge tone="bad">has an error</Badge>
    ) : check.warnings.length > 0 ? (
      <Badge tone="warn">valid, with warnings</Badge>
    ) : (
      <Badge tone="good">valid</Badge>
    ));
  return (
    <>
      <div class={isLarge ? "stack" : "columns uneven"}>
        <Card title="Text" actions={verdict}>
          <Editor
            label="Query text"
            text={text}
            onChange={onChange}
            onRun={run}
            marks={marks}
            streams={streams}
            isBdpl
          />
          <Failure error={checked.error} />
          {check?.refusal && <Notice tone="warn">{sentence(check.refusal)}</Notice>}
          <footer>
            <select
              aria-label="History to try it on"
              value={span}
              onChange={(event) => setSpan(event.currentTarget.value as keyof typeof SPANS)}
            >
              {Object.keys(SPANS).map((name) => (
                <option key={name}>{name}</option>
              ))}
            </select>
            <button
              type="button"
              title="Ctrl-Enter"
              aria-busy={trying.isBusy}
              onClick={trying.isBusy ? trying.cancel : run}
              disabled={!streams.some((stream) => may(stream, "read"))}
            >
              <Icon name={trying.isBusy ? "close" : "play"} />
              {trying.isBusy ? "Cancel" : "Try on history"}
            </button>
            {children}
          </footer>
        </Card>
        <Card
          title="Pattern"
          actions={source && <Badge tone={source === "live counts" ? "good" : "plain"}>{source}</Badge>}
        >
          {rules ? (
            <Pattern rules={rules} results={results} stages={drawn?.stages ?? []} />
          ) : (
            <Empty title="No pattern yet">Its blocks and operators are drawn here as you type.</Empty>
          )}
        </Card>
      </div>
      <Failure error={trying.error} />
      {trial && (
        <TrialCard key={trial.key} trial={trial} isStale={trial.text !== text} onClose={() => setTrial(undefined)} />
      )}
    </>
  );
}
