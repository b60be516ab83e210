import type { JSX } from "preact";
import { path, send } from "../../api/client";
import type { Connector } from "../../api/types";
import { Icon } from "../../ui/Icon";
import { Confirm, Opener } from "../../ui/controls";
import { sentence, whole } from "../../ui/format";
import { useAction } from "../../ui/hooks";
import { Badge, Card, Failure, Notice, Table, type Tone } from "../../ui/layout";
import { linkTo } from "../../ui/place";
import { EditConnector } from "./forms";
import { isPostgres, lagText } from "./protocols";

interface Props {
  of: Connector;
  onChanged: () => void;
}

const TONES: Record<Connector["state"], Tone> = {
  running: "good",
  connecting: "accent",
  failing: "bad",
  paused: "plain",
  removing: "warn",
  removed: "plain",
};

function Links({ of }: { of: Connector }): JSX.Element {
  return (
    <Table
      label={`Links of ${of.id}`}
      columns={[isPostgres(of) ? "Tables" : "Topic", "Direction", "Streams", "State", "Lag#", "Messages#", "Rejected#"]}
    >
      {of.links.map((link) => (
        <tr key={link.name}>
          <td class="named">
            <strong title={link.name}>{link.topic}</strong>
            {link.last_error && link.last_error !== of.last_error && (
              <small class={link.state === "failing" ? "unwell" : undefined}>
                {link.state === "failing" ? sentence(link.last_error) : `Earlier: ${link.last_error}`}
              </small>
            )}
          </td>
          <td>{link.direction}</td>
          <td>
            <div class="row">
              {link.streams.map((stream) => (
                <a key={stream} href={linkTo("streams", stream)}>
                  {stream}
                </a>
              ))}
            </div>
          </td>
          <td>
            <Badge tone={TONES[link.state]}>{link.state}</Badge>
          </td>
          <td class="number">{lagText(of, link.lag)}</td>
          <td class="number">{whole(link.messages)}</td>
          <td class="number">{whole(link.rejected)}</td>
        </tr>
      ))}
    </Table>
  );
}

function Removal({ of, onChanged }: Props): JSX.Element {
  const remove = (force?: "true"): Promise<void> =>
    send(path`connectors/${of.id}`, { method: "DELETE", parameters: { force } }).then(onChanged);
  if (of.state === "removing") {
    return (
      <Confirm key="force" verb="Remove by force" what={of.id} class="small risky" onConfirm={() => remove("true")}>
        The connector is removed without waiting for the other system.{" "}
        {isPostgres(of)
          ? "Its replication slot stays behind in PostgreSQL, and holds WAL until the disk is full. Drop the slot there with pg_drop_replication_slot."
          : "What the broker keeps for the connector stays behind there."}
      </Confirm>
    );
  }
  return (
    <Confirm key="plain" verb="Remove" what={of.id} class="small risky" onConfirm={() => remove()}>
      {isPostgres(of)
        ? "The connector stops, and its replication slot is dropped."
        : "The connector stops. Its sources forget their positions, and the events that wait for its sinks are never sent."}{" "}
      The events that it has brought stay.
      {of.from_file && " It stays in this list until you take it out of the settings file."}
    </Confirm>
  );
}

export function ConnectorCard({ of, onChanged }: Props): JSX.Element {
  const pausing = useAction();
  const isHalted = of.state === "paused" || of.state === "removing" || of.state === "removed";
  const togglePause = (): void =>
    pausing.run(() =>
      send(path`connectors/${of.id}/${isHalted ? "resume" : "pause"}`, { method: "POST" }).then(onChanged),
    );
  const actions = (
    <>
      {of.lag !== null && <small>Lag: {lagText(of, of.lag)}</small>}
      <Badge tone={TONES[of.state]}>{of.state}</Badge>
      <button type="button" class="small" aria-busy={pausing.isBusy} onClick={togglePause}>
        <Icon name={isHalted ? "play" : "pause"} />
        {isHalted ? "Resume" : "Pause"}
      </button>
      {of.from_file ? (
        <Opener label="View" title={`Settings of ${of.id}`} class="small" isWide>
          {() => <pre class="wraps">{of.toml}</pre>}
        </Opener>
      ) : (
        <Opener label="Edit" title={`Edit ${of.id}`} class="small" isWide>
          {(close) => (
            <EditConnector
              of={of}
              onSaved={() => {
                close();
                onChanged();
              }}
            />
          )}
        </Opener>
      )}
      {of.state !== "removed" && <Removal of={of} onChanged={onChanged} />}
    </>
  );
  const isErrorCurrent = of.state === "failing" || of.state === "removing";
  return (
    <Card title={of.id} actions={actions}>
      <Failure error={pausing.error} />
      {of.state === "removing" && (
        <Notice tone="warn">
          The connector has stopped, and goes once the other system has let go of it. If that system is gone for good,
          remove the connector by force. Resume calls the removal off.
        </Notice>
      )}
      {of.last_error && (
        <Notice tone={isErrorCurrent ? "bad" : "plain"}>
          {isErrorCurrent ? sentence(of.last_error) : `Earlier: ${of.last_error}`}
        </Notice>
      )}
      {of.links.length > 0 && <Links of={of} />}
      {of.from_file && (
        <footer>
          <small>This connector is in the settings file, and can be edited only there.</small>
        </footer>
      )}
    </Card>
  );
}
