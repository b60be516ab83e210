import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { isRefusal } from "../../api/client";
import { listStreams } from "../../api/streams";
import { Editor, type Mark } from "../../editor/Editor";
import { Examples } from "../../ui/Examples";
import { Icon } from "../../ui/Icon";
import { ZONE } from "../../ui/format";
import { useAction, useDraft, useLoaded } from "../../ui/hooks";
import { Await, Card, Empty, Failure, Page } from "../../ui/layout";
import { type Answer, AnswerCard, answer } from "./Answer";
import { EXAMPLES, example } from "./examples";

export function History({ stream }: { stream?: string }): JSX.Element {
  const catalogue = useLoaded("streams", (signal) => listStreams(signal), 10_000);
  const [text = "", setText] = useDraft(`sparql.${stream ?? ""}`);
  const [asOf, setAsOf] = useState("");
  const [asked, setAsked] = useState("");
  const [found, setFound] = useState<Answer>();
  const action = useAction();
  const run = (): void =>
    action.run(async (signal) => {
      setAsked(text);
      setFound(await answer(text, asOf ? new Date(asOf).toISOString() : undefined, signal));
    });
  const marks = useMemo(() => {
    if (!isRefusal(action.error, "bad-query")) return undefined;
    const { line = 1, column = 1, detail } = action.error.problem;
    const mark: Mark = {
      line,
      column,
      severity: "error",
      message: detail.split("\n")[0]?.replace(/^\w+:\d+:\d+: /, "") ?? "",
    };
    return { text: asked, all: [mark] };
  }, [action.error, asked]);
  return (
    <Page title="History" about="SPARQL over every stored event and all static data that you may read.">
      <Await loaded={catalogue}>
        {(streams) => (
          <>
            <Examples
              kinds={EXAMPLES}
              streams={streams}
              wanted={stream}
              hasText={text !== ""}
              onChosen={(kind, sample) => setText(example(kind, sample))}
            />
            <Card title="SPARQL">
              <Editor
                label="SPARQL text"
                text={text}
                onChange={setText}
                onRun={run}
                marks={marks}
                streams={streams}
                isBdpl={false}
              />
              <footer>
                <label class="row" title="Answer from what had arrived by then">
                  <span class="muted">As of, in {ZONE}</span>
                  <input
                    type="datetime-local"
                    step={1}
                    value={asOf}
                    onInput={(event) => setAsOf(event.currentTarget.value)}
                  />
                </label>
                <button
                  type="button"
                  class="primary"
                  title="Ctrl-Enter"
                  aria-busy={action.isBusy}
                  onClick={action.isBusy ? action.cancel : run}
                >
                  <Icon name={action.isBusy ? "close" : "play"} />
                  {action.isBusy ? "Cancel" : "Run"}
                </button>
              </footer>
            </Card>
            {!marks && <Failure error={action.error} />}
            {found && !action.error && <AnswerCard answer={found} />}
            {!found && !action.error && (
              <div class="card">
                <Empty title="No answer yet">Run the query, or press Ctrl-Enter in it.</Empty>
              </div>
            )}
          </>
        )}
      </Await>
    </Page>
  );
}
