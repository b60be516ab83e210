// The first rows as the server would read them, before anything is stored.

import type { JSX } from "preact";
import type { Preview as Shown } from "../../api/types";
import { parseTime } from "../../rdf/terms";
import { ZONE, counted, sentence, wholeMoment } from "../../ui/format";
import { Table } from "../../ui/layout";
import { inOurWords } from "./reading";

export function Preview({ shown, onZone }: { shown: Shown; onZone: (zone: string) => void }): JSX.Element {
  const { events, columns, rows, explanation, warnings } = shown;
  const { time, zone, is_zone_assumed } = explanation;
  const told = inOurWords(`Time: ${time}.${zone && !is_zone_assumed ? ` Zone: ${zone}.` : ""}`);
  return (
    <section aria-label="Preview">
      <p>
        <strong>{counted(events, "event")} would be read.</strong> <span class="muted">{told}</span>
      </p>
      {is_zone_assumed && (
        <div class="notice warn" role="group" aria-label="Zone">
          <div>
            The times name no zone, and are read as UTC.{" "}
            {ZONE !== "UTC" && (
              <button type="button" class="small" onClick={() => onZone(ZONE)}>
                They are in {ZONE}
              </button>
            )}
          </div>
        </div>
      )}
      {rows.length > 0 && (
        <Table label="First rows" columns={["Time", ...columns.slice(1).map((name) => ` ${name} `)]}>
          {rows.map((row, at) => (
            <tr key={at}>
              {row.map((cell, column) => (
                <td key={column}>
                  <bdi>{column === 0 ? wholeMoment(parseTime(cell)) : cell}</bdi>
                </td>
              ))}
            </tr>
          ))}
        </Table>
      )}
      {warnings.length > 0 && <Warnings of={warnings} />}
    </section>
  );
}

export function Warnings({ of }: { of: string[] }): JSX.Element {
  return (
    <div class="notice warn">
      <div>
        {of.map((warning, at) => (
          <p key={at}>{sentence(inOurWords(warning).split("\n")[0] ?? "")}</p>
        ))}
      </div>
    </div>
  );
}
