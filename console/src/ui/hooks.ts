import { useCallback, useEffect, useRef, useState } from "preact/hooks";
import { pause } from "../api/client";

export interface Loaded<T> {
  /** The last answer, which stays while a later request fails. */
  value?: T;
  error?: Error;
  reload: () => void;
}

function asError(error: unknown): Error {
  return error instanceof Error ? error : new Error(String(error));
}

/** For callbacks that an effect calls, and that must not start it anew. */
export function useLatest<T>(value: T): { readonly current: T } {
  const latest = useRef(value);
  latest.current = value;
  return latest;
}

/** Loads whenever `key` changes, and then `every` so many milliseconds while the page is seen, or less often if that is slow. */
export function useLoaded<T>(key: string, load: (signal: AbortSignal) => Promise<T>, every?: number): Loaded<T> {
  const [state, setState] = useState<{ value?: T; error?: Error }>({});
  const [round, setRound] = useState(0);
  const latest = useLatest(load);
  useEffect(() => {
    const ending = new AbortController();
    const { signal } = ending;
    void (async () => {
      do {
        const began = performance.now();
        const outcome = await latest.current(signal).then(
          (value) => ({ value, error: undefined }),
          (error: unknown) => ({ error: asError(error) }),
        );
        if (signal.aborted) return;
        setState((old) => ({ ...old, ...outcome }));
        if (every === undefined) return;
        await pause(Math.max(every, Math.min(30_000, 4 * (performance.now() - began))), signal);
        while (document.hidden && !signal.aborted) await pause(500, signal);
      } while (!signal.aborted);
    })();
    return () => ending.abort();
  }, [key, every, round, latest]);
  return { ...state, reload: useCallback(() => setRound((round) => round + 1), []) };
}

export interface Action {
  isBusy: boolean;
  error?: Error;
  /** It calls off the one before. */
  run: (work: (signal: AbortSignal) => Promise<unknown>) => void;
  cancel: () => void;
}

/** Something that the user asks for, with its failure. */
export function useAction(): Action {
  const [state, setState] = useState<{ isBusy: boolean; error?: Error }>({ isBusy: false });
  const running = useRef<AbortController>();
  useEffect(() => () => running.current?.abort(), []);
  const cancel = (): void => {
    running.current?.abort();
    setState({ isBusy: false });
  };
  const run: Action["run"] = (work) => {
    running.current?.abort();
    const { signal } = (running.current = new AbortController());
    const end = (error?: Error): void => {
      if (!signal.aborted) setState({ isBusy: false, error });
    };
    setState({ isBusy: true });
    work(signal).then(
      () => end(),
      (error: unknown) => end(asError(error)),
    );
  };
  return { ...state, run, cancel };
}

/** The value, once it has stopped changing. */
export function useSettled<T>(value: T, milliseconds = 250): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value, milliseconds]);
  return settled;
}

/** Text that outlasts a reload and a visit to another page, until the user signs out. */
export function useDraft(name: string): [string | undefined, (text?: string) => void] {
  const key = `bdpl.draft.${name}`;
  const [text, setText] = useState(() => sessionStorage.getItem(key) ?? undefined);
  const change = (next?: string): void => {
    setText(next);
    sessionStorage.removeItem(key);
    if (next !== undefined && next.length < 500_000) sessionStorage.setItem(key, next);
  };
  return [text, change];
}

export function useWidth<E extends HTMLElement>(): [{ current: E | null }, number] {
  const element = useRef<E>(null);
  const [width, setWidth] = useState(0);
  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(Math.floor(entry?.contentRect.width ?? 0)));
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return [element, width];
}
