// Follows a stream. Events are parsed only when they are shown, so the rate at which they come costs little.

import { type StreamEvent, eventsIn } from "../rdf/events";
import { Refusal, isRefusal, path, pause, send } from "./client";
import { latestEvents } from "./streams";
import type { Problem } from "./types";

export const MOST_IN_TAIL = 50;

export type TailState = "connecting" | "live" | "reconnecting";

export class Tail {
  state: TailState = "connecting";
  /** Why it has ended for good. */
  error?: Error;
  /** How many have come live. */
  received = 0;
  private position?: number;
  private frames: string[] = [];
  private shown: StreamEvent[] = [];
  private connection = new AbortController();
  private readonly closing = new AbortController();

  /** Only events whose JSON-LD has `text`, in any letter case, are kept. */
  constructor(
    private readonly stream: string,
    private readonly text: string,
  ) {
    this.text = JSON.stringify(text).slice(1, -1).toLowerCase();
    void this.run();
  }

  /** Newest first. It is the same array for as long as nothing has come. */
  events(): StreamEvent[] {
    if (this.frames.length > 0) {
      const fresh = this.frames.splice(0).flatMap((frame) => eventsIn(dataOf(frame)));
      this.shown = [...fresh.reverse(), ...this.shown].slice(0, MOST_IN_TAIL);
    }
    return this.shown;
  }

  /** A tail is for the present, so one that cannot keep up goes on from now. */
  skipIfBehind(position: number): void {
    if (this.state !== "live" || this.position === undefined || this.position >= position) return;
    this.position = undefined;
    this.connection.abort();
  }

  close(): void {
    this.closing.abort();
    this.connection.abort();
  }

  private async run(): Promise<void> {
    const { signal } = this.closing;
    // One who may only subscribe gets no earlier events, and begins now.
    const earlier = await latestEvents(this.stream, this.text ? 500 : MOST_IN_TAIL, signal).catch(() => undefined);
    if (earlier) {
      this.shown = earlier.events
        .filter((event) => this.wants(event.source))
        .reverse()
        .slice(0, MOST_IN_TAIL);
      this.position = earlier.position || undefined;
    }
    while (!signal.aborted) {
      this.connection = new AbortController();
      try {
        await this.follow();
      } catch (error) {
        if (this.connection.signal.aborted) continue;
        if (this.position !== undefined && (isRefusal(error, "gone") || isRefusal(error, "forbidden"))) {
          this.position = undefined;
          continue;
        }
        if (error instanceof Refusal && error.problem.code !== "unavailable") {
          this.error = error;
          return;
        }
      }
      this.state = "reconnecting";
      await pause(1000, signal);
    }
  }

  private async follow(): Promise<void> {
    const response = await send(path`streams/${this.stream}/events`, {
      parameters: { format: "jsonld", after: this.position },
      headers: { Accept: "text/event-stream" },
      signal: this.connection.signal,
    });
    this.state = "live";
    this.position = Number(response.headers.get("Bdpl-Position"));
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
      const frames = (rest + chunk.value).split("\n\n");
      rest = frames.pop() ?? "";
      this.take(frames);
    }
  }

  private take(frames: string[]): void {
    const events = frames.filter((frame) => frame.startsWith("id: ") && frame.includes("\ndata: "));
    const last = events.at(-1);
    if (last) this.position = parseInt(last.slice("id: ".length), 10);
    this.received += events.length;
    this.frames = [...this.frames, ...events.filter((frame) => this.wants(frame))].slice(-MOST_IN_TAIL);
    const failure = frames.find((frame) => frame.startsWith("event: error"));
    if (failure) throw new Refusal(JSON.parse(dataOf(failure)) as Problem);
  }

  private wants(source: string): boolean {
    return this.text === "" || source.toLowerCase().includes(this.text);
  }
}

function dataOf(frame: string): string {
  return frame
    .split("\n")
    .filter((line) => line.startsWith("data: "))
    .map((line) => line.slice("data: ".length))
    .join("\n");
}
