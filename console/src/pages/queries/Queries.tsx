import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { json } from "../../api/client";
import type { Flow, QueryState, QuerySummary } from "../../api/types";
import { Icon } from "../../ui/Icon";
import { Search } from "../../ui/controls";
import { bytes, processorTime, sentence, whole } from "../../ui/format";
import { useLoaded, useSettled } from "../../ui/hooks";
import { Await, Badge, Empty, Page, Table, type Tone } from "../../ui/layout";
import { linkTo } from "../../ui/place";

const MOST_SHOWN = 100;

const TONES: Record<QueryState, Tone> = {
  running: "good",
  "catching-up": "warn",
  behind: "warn",
  paused: "bad",
  stalled: "bad",
  suspended: "bad",
};

export function StateBadge({ state }: { state: QueryState }): JSX.Element {
  return <Badge tone={TONES[state]}>{state.replace("-", " ")}</Badge>;
}

export function StreamLinks({ names = [] }: { names?: Flow["reads"] }): JSX.Element {
  if (names === "*") return <>any stream</>;
  return (
    <>
      {names.map((name, at) => (
        <span key={name}>
          {at > 0 && ", "}
          <a href={linkTo("streams", name)}>{name}</a>
        </span>
      ))}
    </>
  );
}

export function Queries(): JSX.Element {
  const [typed, setTyped] = useState("");
  const words = useSettled(typed);
  const parameters = { q: words, with: "streams", limit: MOST_SHOWN + 1 };
  const loaded = useLoaded(words, (signal) => json<QuerySummary[]>("queries", { parameters, signal }), 1000);
  const actions = (
    <>
      <Search label="Search by name" value={typed} onChange={setTyped} />
      <a class="button primary" href={linkTo("queries", undefined, { new: "" })}>
        <Icon name="plus" />
        New query
      </a>
    </>
  );
  return (
    <Page
      title="Queries"
      about="Each stands watch over streams, and publishes what it finds as new events."
      actions={actions}
    >
      <div class="card">
        <Await loaded={loaded}>
          {(queries) =>
            queries.length === 0 ? (
              <Empty title={words ? "No query has this in its name" : "There is no query yet"}>
                {!words && "New query starts you off with one that is made for your own events."}
              </Empty>
            ) : (
              <>
                <Table
                  label="Queries"
                  columns={["Query", "State", "Reads", "Writes", "Owner", "Results#", "State size#", "CPU#"]}
                >
                  {queries.slice(0, MOST_SHOWN).map(({ id, state, streams, owner, results, last_error, ...use }) => (
                    <tr key={id}>
                      <td class="named">
                        <a href={linkTo("queries", id)}>{id}</a>
                        {last_error && <small class="unwell">{sentence(last_error)}</small>}
                      </td>
                      <td>
                        <StateBadge state={state} />
                      </td>
                      <td>
                        <StreamLinks names={streams?.reads} />
                      </td>
                      <td>
                        <StreamLinks names={streams?.writes} />
                      </td>
                      <td>{owner}</td>
                      <td class="number">{whole(results)}</td>
                      <td class="number">{bytes((use.state_bytes ?? 0) + (use.disk_bytes ?? 0))}</td>
                      <td class="number">{processorTime(use.cpu_seconds)}</td>
                    </tr>
                  ))}
                </Table>
                {queries.length > MOST_SHOWN && (
                  <footer>
                    <small>These are the first {MOST_SHOWN}. Search for the others.</small>
                  </footer>
                )}
              </>
            )
          }
        </Await>
      </div>
    </Page>
  );
}
