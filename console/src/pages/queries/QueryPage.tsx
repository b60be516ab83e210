import type { JSX } from "preact";
import { useEffect } from "preact/hooks";
import { json, path, send } from "../../api/client";
import { listStreams } from "../../api/streams";
import type { Query } from "../../api/types";
import { Confirm, Opener } from "../../ui/controls";
import { bytes, processorTime, sentence } from "../../ui/format";
import { useAction, useDraft, useLatest, useLoaded } from "../../ui/hooks";
import { Await, Failure, Notice, Page } from "../../ui/layout";
import { goTo, linkTo } from "../../ui/place";
import { Clock } from "./Clock";
import { Matches } from "./Matches";
import { StateBadge, StreamLinks } from "./Queries";
import { Workbench } from "./Workbench";

export function QueryPage({ id }: { id: string }): JSX.Element {
  const route = path`queries/${id}`;
  const loaded = useLoaded(id, (signal) => json<Query>(route, { signal }), 1000);
  const catalogue = useLoaded("streams", (signal) => listStreams(signal), 10_000);
  const [draft, setDraft] = useDraft(`query.${id}`);
  const saving = useAction();
  const query = loaded.value;
  const isChanged = draft !== undefined && draft !== query?.text;
  const save = (): void =>
    saving.run(async () => {
      await send(route, {
        method: "PUT",
        body: draft ?? query?.text,
        parameters: { time: query?.arrival_time ? "arrival" : undefined, spread: query?.spread ? "key" : undefined },
      });
      loaded.reload();
    });
  const isSaved = draft !== undefined && !isChanged;
  const forget = useLatest(setDraft);
  useEffect(() => void (isSaved && forget.current(undefined)), [isSaved, forget]);
  const remove = async (): Promise<void> => {
    await send(route, { method: "DELETE" });
    setDraft(undefined);
    goTo(linkTo("queries"));
  };
  const about = query && (
    <>
      Reads <StreamLinks names={query.reads} />, and writes <StreamLinks names={query.writes} />. Owned by {query.owner}
      . It holds {bytes(query.state_bytes ?? 0)} in memory
      {query.disk_bytes ? ` and ${bytes(query.disk_bytes)} on disk` : ""}, and has used{" "}
      {processorTime(query.cpu_seconds)} of CPU.
    </>
  );
  const actions = query && (
    <>
      <Opener label="Plan" title={`Plan of ${id}`} isWide>
        {() => <pre tabIndex={0}>{query.plan}</pre>}
      </Opener>
      <Confirm verb="Remove" what={id} class="risky" onConfirm={remove}>
        It stops, and what waits in it is dropped. Its results stay.
      </Confirm>
    </>
  );
  return (
    <Page
      title={id}
      up={["Queries", linkTo("queries")]}
      badge={query && <StateBadge state={query.state} />}
      about={about}
      actions={actions}
    >
      <Await loaded={loaded}>
        {(query) => (
          <>
            {query.last_error && <Notice tone="bad">{sentence(query.last_error)}</Notice>}
            <Failure error={saving.error} />
            <Workbench text={draft ?? query.text} onChange={setDraft} streams={catalogue.value ?? []} query={query}>
              {isChanged && (
                <button type="button" onClick={() => setDraft(undefined)}>
                  Undo changes
                </button>
              )}
              <button
                type="button"
                class="primary"
                disabled={!isChanged && query.state !== "suspended"}
                aria-busy={saving.isBusy}
                onClick={save}
              >
                {!isChanged && query.state === "suspended" ? "Start afresh" : "Replace"}
              </button>
            </Workbench>
            <Clock query={query} />
            <Matches query={query} />
          </>
        )}
      </Await>
    </Page>
  );
}
