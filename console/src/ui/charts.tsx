import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { localTime, moment, short, zoneAt } from "./format";
import { useLatest, useWidth } from "./hooks";
import { useTheme } from "./theme";

export const MOST_SERIES = 8;

export interface Lines {
  /** Ascending. Times are in seconds. */
  x: number[];
  series: { name: string; values: (number | null)[] }[];
  isOverTime: boolean;
}

function optionsFor(names: string[], isOverTime: boolean, height: number): uPlot.Options {
  const style = getComputedStyle(document.documentElement);
  const colour = (name: string): string => style.getPropertyValue(`--${name}`).trim();
  const axis: uPlot.Axis = {
    stroke: colour("muted"),
    font: `11px ${style.fontFamily}`,
    ticks: { show: false },
    grid: { stroke: colour("line"), width: 1 },
  };
  const ofTime = (_: uPlot, times: number[], _axis: number, _space: number, step: number): string[] =>
    times.map(
      (time) => `${localTime(time * 1000, step < 1).slice(0, step >= 60 ? -3 : undefined)} ${zoneAt(time * 1000)}`,
    );
  return {
    width: 0,
    height,
    padding: [10, 24, 0, 0],
    cursor: { y: false, drag: { x: false, y: false } },
    scales: {
      x: { time: isOverTime },
      y: { range: (_, least, most) => [Math.min(0, least), most > 0 ? most * 1.15 : 1] },
    },
    axes: [
      { ...axis, size: 28, space: 150, grid: { show: false }, values: isOverTime ? ofTime : undefined },
      { ...axis, size: 48, values: (_, values) => values.map(short) },
    ],
    series: [
      {
        label: isOverTime ? "Time" : "x",
        value: (_, x: number | null) => (x === null ? "" : isOverTime ? moment(x * 1000) : x),
      },
      ...names.map((label, at): uPlot.Series => ({
        label,
        stroke: colour(`series-${at + 1}`),
        fill: names.length === 1 ? `${colour("series-1")}22` : undefined,
        width: 1.75,
        spanGaps: true,
        points: { show: (plot) => plot.data[0].length < 20 },
        value: (_, y: number | null) => (y === null ? "" : Number(y.toPrecision(6))),
      })),
    ],
  };
}

export function LineChart({
  label,
  lines,
  height = 190,
}: {
  label: string;
  lines: Lines;
  height?: number;
}): JSX.Element {
  const [holder, width] = useWidth<HTMLDivElement>();
  const plot = useRef<uPlot>();
  const theme = useTheme();
  const latest = useLatest(lines);
  const names = JSON.stringify(lines.series.map(({ name }) => name));
  useEffect(() => {
    const { x, series, isOverTime } = latest.current;
    const options = {
      ...optionsFor(
        series.map(({ name }) => name),
        isOverTime,
        height,
      ),
      width,
    };
    if (holder.current && width > 0)
      plot.current = new uPlot(options, [x, ...series.map(({ values }) => values)], holder.current);
    return () => plot.current?.destroy();
  }, [holder, latest, names, lines.isOverTime, theme, width, height]);
  useEffect(() => plot.current?.setData([lines.x, ...lines.series.map(({ values }) => values)]), [lines]);
  return <div class="chart" ref={holder} role="img" aria-label={label} style={{ minHeight: height + 30 }} />;
}

export function Sparkline({ values = [] }: { values?: number[] }): JSX.Element {
  const most = Math.max(...values, 1);
  const points = values
    .map((value, at) => `${(at * 120) / Math.max(1, values.length - 1)},${26 - (24 * value) / most}`)
    .join(" ");
  return (
    <svg class="sparkline" viewBox="0 0 120 28" preserveAspectRatio="none" aria-hidden="true">
      <polygon points={`0,28 ${points} 120,28`} />
      <polyline points={points} />
    </svg>
  );
}

export function BarChart({ label, bars }: { label: string; bars: { name: string; value: number }[] }): JSX.Element {
  const most = Math.max(...bars.map(({ value }) => Math.abs(value)), Number.MIN_VALUE);
  return (
    <ul class="bars" aria-label={label}>
      {bars.map(({ name, value }, at) => (
        <li key={at}>
          <span class="clipped" title={name}>
            {name}
          </span>
          <span>
            <i class={value < 0 ? "negative" : undefined} style={{ width: `${(100 * Math.abs(value)) / most}%` }} />
          </span>
          <span class="number">{value.toLocaleString("en", { maximumSignificantDigits: 7 })}</span>
        </li>
      ))}
    </ul>
  );
}
