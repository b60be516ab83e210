import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { choosable } from "../api/streams";
import type { Stream } from "../api/types";
import { NO_SAMPLE, type Sample, sampleOf } from "../rdf/sample";
import { STREAMS } from "../rdf/terms";
import { useAction, useLatest } from "./hooks";

interface Props<Kind> {
  kinds: readonly Kind[];
  streams: Stream[];
  wanted?: string;
  /** If not, it begins with the first kind. */
  hasText: boolean;
  onChosen: (kind: Kind, sample: Sample) => void;
}

/** Offers examples that are made for one of the user's streams. */
export function Examples<Kind extends string>({ kinds, streams, wanted, hasText, onChosen }: Props<Kind>): JSX.Element {
  const offered = choosable(streams).slice(0, 1000);
  const [name, setName] = useState(wanted ?? offered[0]?.name);
  const [kind, setKind] = useState(hasText ? undefined : kinds[0]);
  const action = useAction();
  const choose = useLatest((kind: Kind, name?: string): void =>
    action.run(async (signal) => {
      const stream = streams.find((stream) => stream.name === name);
      const sample = stream ? await sampleOf(stream, signal) : { ...NO_SAMPLE, stream: `${STREAMS}Readings#stream` };
      if (!signal.aborted) onChosen(kind, sample);
    }),
  );
  useEffect(() => kind && choose.current(kind, name), [kind, name, choose]);
  return (
    <div class="starters" role="group" aria-label="Examples" aria-busy={action.isBusy}>
      <span class="muted">Start from</span>
      {kinds.map((one) => (
        <button
          key={one}
          type="button"
          aria-pressed={one === kind}
          onClick={() => (one === kind ? choose.current(one, name) : setKind(one))}
        >
          {one}
        </button>
      ))}
      {offered.length > 0 && (
        <label class="row">
          <span class="muted">on the stream</span>
          <select
            value={name}
            onChange={(event) => {
              setName(event.currentTarget.value);
              setKind(kind ?? kinds[0]);
            }}
          >
            {offered
              .toSorted((a, b) => a.name.localeCompare(b.name))
              .map(({ name }) => (
                <option key={name} value={name}>
                  {name}
                </option>
              ))}
          </select>
        </label>
      )}
    </div>
  );
}
