// Boxes and arrows. The boxes are ordinary elements, so their text wraps, and links in them take the focus.

import { graphlib, layout } from "@dagrejs/dagre";
import type { ComponentChildren, JSX } from "preact";
import { useId, useMemo } from "preact/hooks";
import { useWidth } from "./hooks";

export interface Box {
  id: string;
  width: number;
  height: number;
  content: ComponentChildren;
}

export interface Arrow {
  from: string;
  to: string;
  label?: string;
  kind?: "forbids" | "aside";
  isFlowing?: boolean;
}

interface Point {
  x: number;
  y: number;
}

interface Shape {
  direction: "LR" | "TB";
  boxes: [string, number, number][];
  arrows: [string, string, string][];
}

interface Placed {
  width: number;
  height: number;
  centres: Point[];
  paths: { curve: string; label: Point }[];
}

/** Smaller than this, it scrolls. */
const SMALLEST = 0.6;

function place({ direction, boxes, arrows }: Shape): Placed {
  const graph = new graphlib.Graph({ multigraph: true });
  graph.setGraph({
    rankdir: direction,
    nodesep: 18,
    edgesep: 10,
    ranksep: direction === "LR" ? 48 : 34,
    marginx: 4,
    marginy: 4,
  });
  // Users' names are no keys for the library, which keeps them in plain objects.
  const keys = new Map(boxes.map(([id], at) => [id, `n${at}`]));
  boxes.forEach(([, width, height], at) => graph.setNode(`n${at}`, { width, height }));
  const edges = arrows.map(([from, to], at) => ({ v: keys.get(from) ?? "", w: keys.get(to) ?? "", name: `e${at}` }));
  edges.forEach((edge, at) => {
    const label = arrows[at]?.[2] ?? "";
    graph.setEdge(edge, label ? { width: label.length * 6, height: 10, labelpos: "c" } : {});
  });
  // A pattern is a tree, whose blocks are to stay in the order of its text.
  layout(graph, { disableOptimalOrderHeuristic: direction === "TB" });
  const { width = 0, height = 0 } = graph.graph() as { width?: number; height?: number };
  const port = (key: string, toward: Point): Point => {
    const box = graph.node(key) as Point & { width: number; height: number };
    return direction === "LR"
      ? {
          x: box.x + (Math.sign(toward.x - box.x) * box.width) / 2,
          y: box.y + (toward.y - box.y) / (8 + Math.abs(toward.y - box.y) / 16),
        }
      : {
          x: box.x + (toward.x - box.x) / (3 + Math.abs(toward.x - box.x) / 80),
          y: box.y + (Math.sign(toward.y - box.y) * box.height) / 2,
        };
  };
  const paths = edges.map((edge) => {
    const inner = (graph.edge(edge) as { points: Point[] }).points.slice(1, -1);
    const [first = { x: 0, y: 0 }, last = first] = [inner[0], inner.at(-1)];
    const [start, end] = [port(edge.v, first), port(edge.w, last)];
    const points = inner.length > 1 ? [start, ...inner.slice(1, -1), end] : [start, end];
    const label =
      inner.length > 1 ? (inner[inner.length >> 1] ?? first) : { x: (start.x + end.x) / 2, y: (start.y + end.y) / 2 };
    return { curve: curveThrough(points, direction), label };
  });
  return { width, height, centres: boxes.map((_, at) => graph.node(`n${at}`) as Point), paths };
}

function curveThrough(points: Point[], direction: Shape["direction"]): string {
  const segment = ({ x, y }: Point, at: number): string => {
    const from = points[at - 1];
    if (!from) return `M${x},${y}`;
    const [halfX, halfY] = [(from.x + x) / 2, (from.y + y) / 2];
    return direction === "LR"
      ? `C${halfX},${from.y} ${halfX},${y} ${x},${y}`
      : `C${from.x},${halfY} ${x},${halfY} ${x},${y}`;
  };
  return points.map(segment).join("");
}

export function Diagram({
  label,
  direction,
  boxes,
  arrows,
}: {
  label: string;
  direction: Shape["direction"];
  boxes: Box[];
  arrows: Arrow[];
}): JSX.Element {
  const [holder, room] = useWidth<HTMLDivElement>();
  const head = useId();
  const shape = JSON.stringify({
    direction,
    boxes: boxes.map(({ id, width, height }) => [id, width, height]),
    arrows: arrows.map(({ from, to, label }) => [from, to, label ?? ""]),
  } satisfies Shape);
  const { width, height, centres, paths } = useMemo(() => place(JSON.parse(shape) as Shape), [shape]);
  const scale = Math.max(SMALLEST, Math.min(1, room / width));
  return (
    <div class="diagram" ref={holder} tabIndex={0} role="group" aria-label={label}>
      <div class="diagram-room" style={{ width: Math.floor(width * scale), height: Math.ceil(height * scale) }}>
        <div style={{ width, height, transform: `scale(${scale})` }}>
          <svg width={width} height={height} aria-hidden="true">
            <marker id={head} viewBox="0 0 8 8" refX="7" refY="4" markerWidth="5" markerHeight="5" orient="auto">
              <path d="M0 0L8 4L0 8z" />
            </marker>
            {arrows.map(({ kind = "", isFlowing, label }, at) => (
              <g key={at} class={`arrow ${kind}`}>
                <path d={paths[at]?.curve} marker-end={`url(#${head})`} />
                {isFlowing && <path class="flow" d={paths[at]?.curve} />}
                {label && <text {...paths[at]?.label}>{label}</text>}
              </g>
            ))}
          </svg>
          {boxes.map(({ id, width, height, content }, at) => (
            <div
              key={id}
              class="box"
              style={{
                width,
                height,
                left: (centres[at]?.x ?? 0) - width / 2,
                top: (centres[at]?.y ?? 0) - height / 2,
              }}
            >
              {content}
            </div>
          ))}
        </div>
      </div>
    </div>
  );
}
