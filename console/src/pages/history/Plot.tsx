// A chart of a SELECT's rows: lines over a column of times, and otherwise bars.

import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Row } from "../../rdf/sparql";
import { type Term, numberOf, timeOf } from "../../rdf/terms";
import { BarChart, LineChart, type Lines, MOST_SERIES } from "../../ui/charts";
import { whole } from "../../ui/format";
import { Empty } from "../../ui/layout";
import { textOf } from "../../ui/values";

const MOST_BARS = 40;

/** There is a line for each value of `split`, if those are few. */
function linesOf(rows: Row[], time: string, measure: string, split: string | undefined): Lines {
  const nameOf = (row: Row): string => (split && row[split] ? textOf(row[split]) : `?${measure}`);
  const names = [...new Set(rows.map(nameOf))].sort();
  const isSplit = names.length <= MOST_SERIES;
  const x = [...new Set(rows.flatMap((row) => timeOf(row[time]) ?? []))].sort((a, b) => a - b);
  const places = new Map(x.map((time, at) => [time, at]));
  const series = (isSplit ? names : [`?${measure}`]).map((name) => ({
    name,
    values: x.map((): number | null => null),
  }));
  for (const row of rows) {
    const [line, at] = [series[isSplit ? names.indexOf(nameOf(row)) : 0], places.get(timeOf(row[time]) ?? NaN)];
    if (line && at !== undefined) line.values[at] = numberOf(row[measure]) ?? null;
  }
  return { x: x.map((time) => time / 1000), series, isOverTime: true };
}

export function Plot({ columns, rows }: { columns: string[]; rows: Row[] }): JSX.Element {
  const [chosen, setChosen] = useState<string>();
  const { measures, measure, label, lines } = useMemo(() => {
    const holding = (read: (term: Term | undefined) => number | undefined): string[] =>
      columns.filter((name) => rows.some((row) => read(row[name]) !== undefined));
    const [numeric, [time]] = [holding(numberOf), holding(timeOf)];
    const text = columns.find((name) => !numeric.includes(name) && name !== time);
    // With nothing but numbers, the first column is what the others are of.
    const label = text ?? (time === undefined && numeric.length > 1 ? numeric[0] : undefined);
    const measures = numeric.filter((name) => name !== label);
    const measure = measures.find((name) => name === chosen) ?? measures[0];
    return { measures, measure, label, lines: time && measure ? linesOf(rows, time, measure, text) : undefined };
  }, [columns, rows, chosen]);
  if (!measure) return <Empty title="Nothing to draw">A chart needs a column of numbers.</Empty>;
  const bar = (row: Row, at: number): { name: string; value: number } => ({
    name: label && row[label] ? textOf(row[label]) : `Row ${at + 1}`,
    value: numberOf(row[measure]) ?? 0,
  });
  return (
    <>
      {lines ? (
        <LineChart label={`${measure} over time`} lines={lines} height={280} />
      ) : (
        <BarChart label={`${measure} of each row`} bars={rows.slice(0, MOST_BARS).map(bar)} />
      )}
      <footer>
        {!lines && rows.length > MOST_BARS && (
          <small>
            The first {MOST_BARS} of {whole(rows.length)} rows.
          </small>
        )}
        {lines && lines.x.length * lines.series.length < rows.length && (
          <small>Of rows with the same time, the last is drawn.</small>
        )}
        <select aria-label="Column to draw" value={measure} onChange={(event) => setChosen(event.currentTarget.value)}>
          {measures.map((name) => (
            <option key={name} value={name}>
              ?{name}
            </option>
          ))}
        </select>
      </footer>
    </>
  );
}
