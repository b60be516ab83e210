import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Row } from "../rdf/sparql";
import { numberOf } from "../rdf/terms";
import { whole } from "./format";
import { Table } from "./layout";
import { Value } from "./values";

const PAGE = 50;

/** The solutions of a SELECT, a page at a time. */
export function Rows({ columns, rows }: { columns: string[]; rows: Row[] }): JSX.Element {
  const [wanted, setFirst] = useState(0);
  const first = wanted < rows.length ? wanted : 0;
  const shown = rows.slice(first, first + PAGE);
  const numeric = new Set(columns.filter((name) => shown.every((row) => numberOf(row[name]) !== undefined)));
  return (
    <>
      <Table label="Rows" columns={columns.map((name) => `?${name}${numeric.has(name) ? "#" : ""}`)}>
        {shown.map((row, at) => (
          <tr key={first + at}>
            {columns.map((name) => (
              <td key={name} class={numeric.has(name) ? "number" : undefined}>
                <Value term={Object.hasOwn(row, name) ? row[name] : undefined} />
              </td>
            ))}
          </tr>
        ))}
      </Table>
      {rows.length > PAGE && (
        <footer>
          <small>
            {whole(first + 1)} to {whole(first + shown.length)} of {whole(rows.length)}
          </small>
          <button type="button" class="small" disabled={first === 0} onClick={() => setFirst(first - PAGE)}>
            Previous
          </button>
          <button
            type="button"
            class="small"
            disabled={first + PAGE >= rows.length}
            onClick={() => setFirst(first + PAGE)}
          >
            Next
          </button>
        </footer>
      )}
    </>
  );
}
