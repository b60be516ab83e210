import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Tail, type TailState } from "../api/tail";
import type { StreamEvent } from "../rdf/events";
import { useLatest } from "./hooks";
import { Badge } from "./layout";

export interface Live {
  events: StreamEvent[];
  state: TailState;
  received: number;
  error?: Error;
}

const REDRAW = 250;
/** In redraws: how far a tail may fall behind. */
const PATIENCE = 12;
const BEFORE: Live = { events: [], state: "connecting", received: 0 };

/** The latest events of some streams, newest first. `head` is the last position that the first of them is known to have. */
export function useLive(
  streams: string[],
  options: { text?: string; isPaused?: boolean; head?: number | null } = {},
): Live {
  const [live, setLive] = useState(BEFORE);
  const latest = useLatest(options);
  const names = JSON.stringify(streams);
  const { text = "" } = options;
  // A browser opens six connections to a host, for all its tabs together, so one that is not seen gives up its own.
  const [isHidden, setHidden] = useState(document.hidden);
  useEffect(() => {
    const follow = (): void => setHidden(document.hidden);
    document.addEventListener("visibilitychange", follow);
    return () => document.removeEventListener("visibilitychange", follow);
  }, []);
  useEffect(() => {
    if (isHidden) return;
    const tails = (JSON.parse(names) as string[]).map((stream) => new Tail(stream, text));
    const heads: number[] = [];
    const timer = setInterval(() => {
      if (heads.push(latest.current.head ?? 0) > PATIENCE) tails[0]?.skipIfBehind(heads.shift() ?? 0);
      if (latest.current.isPaused) return;
      const all = tails.flatMap((tail) => tail.events());
      const events = tails.length > 1 ? all.sort((a, b) => b.time - a.time) : all;
      const next = {
        events,
        state: tails.find(({ state }) => state !== "live")?.state ?? "live",
        received: tails.reduce((sum, { received }) => sum + received, 0),
        error: tails.find(({ error }) => error)?.error,
      };
      setLive((old) =>
        old.received === next.received &&
        old.state === next.state &&
        old.error === next.error &&
        old.events[0] === events[0]
          ? old
          : next,
      );
    }, REDRAW);
    return () => {
      clearInterval(timer);
      tails.forEach((tail) => tail.close());
    };
  }, [names, text, isHidden, latest]);
  return live;
}

export function LiveBadge({ live, isPaused }: { live: Live; isPaused?: boolean }): JSX.Element {
  if (live.error) return <Badge tone="bad">ended</Badge>;
  if (isPaused) return <Badge>paused</Badge>;
  return (
    <Badge tone={live.state === "live" ? "good" : "warn"}>
      <i class="pulse" />
      {live.state}
    </Badge>
  );
}
