import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { json } from "../../api/client";
import type { Connector } from "../../api/types";
import { Icon } from "../../ui/Icon";
import { Opener, Search } from "../../ui/controls";
import { useLoaded } from "../../ui/hooks";
import { Await, Empty, Page } from "../../ui/layout";
import { ConnectorCard } from "./ConnectorCard";
import { NewConnector } from "./forms";

function fits({ id, links }: Connector, words: string): boolean {
  const texts = [id, ...links.flatMap(({ topic, streams }) => [topic, ...streams])];
  return texts.join(" ").toLowerCase().includes(words.toLowerCase());
}

export function Connectors(): JSX.Element {
  const loaded = useLoaded("connectors", (signal) => json<Connector[]>("connectors", { signal }), 1000);
  const [words, setWords] = useState("");
  const taken = loaded.value?.map(({ id }) => id);
  const actions = taken && (
    <>
      <Search label="Search connectors" value={words} onChange={setWords} />
      <Opener
        label={
          <>
            <Icon name="plus" />
            New connector
          </>
        }
        title="New connector"
        class="primary"
        isWide
      >
        {(close) => (
          <NewConnector
            taken={taken}
            onSaved={() => {
              close();
              loaded.reload();
            }}
          />
        )}
      </Opener>
    </>
  );
  return (
    <Page title="Connectors" about="Sources and sinks in Kafka, MQTT and PostgreSQL." actions={actions}>
      <Await loaded={loaded}>
        {(all) => {
          const fitting = all.filter((connector) => fits(connector, words));
          if (fitting.length > 0) {
            return fitting.map((one) => <ConnectorCard key={one.id} of={one} onChanged={loaded.reload} />);
          }
          return (
            <div class="card">
              <Empty title={words ? "No connector has these words" : "There is no connector yet"}>
                {!words && "A connector brings events from a broker or a database, or sends events to a broker."}
              </Empty>
            </div>
          );
        }}
      </Await>
    </Page>
  );
}
