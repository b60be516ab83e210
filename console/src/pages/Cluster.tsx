import type { JSX } from "preact";
import { isRefusal, json, path, send } from "../api/client";
import type { ClusterStatus } from "../api/types";
import { Confirm } from "../ui/controls";
import { NOTHING, bytes, sentence, whole } from "../ui/format";
import { useLoaded } from "../ui/hooks";
import { Await, Badge, Card, Empty, Figures, Notice, Page, Table } from "../ui/layout";

const TONES = { up: "good", silent: "warn", gone: "plain" } as const;

function Nodes({ status, onChanged }: { status: ClusterStatus; onChanged: () => void }): JSX.Element {
  return (
    <Card title="Nodes">
      <Table label="Nodes" columns={["Node", "State", "Lanes#", "Queries#", "Webhooks#", "-Actions"]}>
        {status.nodes.map(({ name, state, leads, url, version, lanes, queries, webhooks, trouble }) => (
          <tr key={name}>
            <td class="named">
              <strong>{name}</strong>
              {name === status.node && <span class="muted"> (this one)</span>}
              {url && (
                <small>
                  {url}, version {version}
                </small>
              )}
              {trouble && <small class="unwell">{sentence(trouble)}</small>}
            </td>
            <td>
              <div class="row">
                <Badge tone={TONES[state]}>{state}</Badge>
                {leads && <Badge tone="accent">leads</Badge>}
              </div>
            </td>
            <td class="number">{lanes}</td>
            <td class="number">{whole(queries)}</td>
            <td class="number">{whole(webhooks)}</td>
            <td class="actions">
              {state === "gone" && (
                <Confirm
                  verb="Forget"
                  what={name}
                  class="small risky"
                  onConfirm={() => send(path`cluster/nodes/${name}`, { method: "DELETE" }).then(onChanged)}
                >
                  The administrator's token in its folder no longer counts, unless it joins again.
                </Confirm>
              )}
            </td>
          </tr>
        ))}
      </Table>
    </Card>
  );
}

export function Cluster(): JSX.Element {
  const loaded = useLoaded("cluster", (signal) => json<ClusterStatus>("cluster", { signal }), 1000);
  if (isRefusal(loaded.error, "not-found")) {
    return (
      <Page title="Cluster">
        <div class="card">
          <Empty title="This server is on its own">
            Servers that are started with <code>--nats</code> share their log and their work, and outlast the loss of a
            machine.
          </Empty>
        </div>
      </Page>
    );
  }
  return (
    <Page
      title="Cluster"
      about="Any node takes any request. Queries run in lanes, which are dealt out among the nodes."
    >
      <Await loaded={loaded}>
        {(status) => {
          const { journal, nodes, lanes, trouble } = status;
          return (
            <>
              {trouble && <Notice tone="bad">{sentence(trouble)}</Notice>}
              {journal && journal.lagging.length > 0 && (
                <Notice tone="warn">The journal's replica on {journal.lagging.join(" and ")} is down or behind.</Notice>
              )}
              <Figures
                of={{
                  "Nodes up": `${nodes.filter(({ state }) => state === "up").length} of ${nodes.length}`,
                  "Journal's replicas": journal
                    ? `${journal.replicas - journal.lagging.length} of ${journal.replicas}`
                    : NOTHING,
                  "Led by": journal?.leader ?? NOTHING,
                  "Journal's size": bytes(journal?.bytes ?? null),
                }}
              />
              <Nodes status={status} onChanged={loaded.reload} />
              <Card title="Lanes">
                {lanes.length === 0 ? (
                  <Empty title="No lane yet">One is made when a query needs it.</Empty>
                ) : (
                  <Table label="Lanes" columns={["Lane", "Node", "Queries#", "Lag#"]}>
                    {lanes.map(({ name, node, queries, lag }) => (
                      <tr key={name}>
                        <td>{name}</td>
                        <td>{node ?? <Badge tone="warn">being taken over</Badge>}</td>
                        <td class="number">{whole(queries)}</td>
                        <td class="number">{whole(lag)}</td>
                      </tr>
                    ))}
                  </Table>
                )}
              </Card>
            </>
          );
        }}
      </Await>
    </Page>
  );
}
