import { isRefusal, json, path, send } from "./client";
import type { Stream, Subscription } from "./types";

/** A subscription of WS-Notification may cover many streams, or none. */
export function hasOneStream(subscription: Subscription): boolean {
  return !/^[{*]/.test(subscription.stream);
}

export function isOnStream(subscription: Subscription, stream: Stream): boolean {
  return [stream.name, stream.iri, `<${stream.iri}>`].includes(subscription.stream);
}

/** The queue that holds a sink's events is paused and changed through its connector. */
export function isQueueOfSink(subscription: Subscription): boolean {
  return /^(kafka|mqtt|postgres):.*-out-[0-9a-f]{8}$/i.test(subscription.id);
}

/** Moves the subscription to its stream's end, which also clears its record of lost events. */
export async function skipWaitingEvents(id: string): Promise<void> {
  const route = path`subscriptions/${id}`;
  const subscription = await json<Subscription>(route);
  const stream = await json<Stream>(path`streams/${subscription.stream}`).catch((error: unknown) => {
    if (isRefusal(error, "not-found")) return undefined;
    throw error;
  });
  // A deleted stream has no position, and the server refuses any position among the lost events.
  const lastLost = (subscription.lost_before ?? 1) - 1;
  const after = Math.max(stream?.position ?? 0, subscription.position, lastLost);
  await send(route, { method: "PUT", json: { after } });
}
