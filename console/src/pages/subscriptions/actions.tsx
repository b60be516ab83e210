// The buttons that both the list and a subscription's own page have.

import type { JSX } from "preact";
import { path, send } from "../../api/client";
import { hasOneStream, skipWaitingEvents } from "../../api/subscriptions";
import type { Subscription } from "../../api/types";
import { Confirm } from "../../ui/controls";
import { counted } from "../../ui/format";

interface Props {
  of: Subscription;
  isSmall?: boolean;
  onDone: () => void;
}

export function Skip({ of, isSmall, onDone }: Props): JSX.Element | null {
  if (!hasOneStream(of)) return null;
  return (
    <Confirm
      verb="Skip"
      what={`what waits for ${of.id}`}
      class={isSmall ? "small" : undefined}
      onConfirm={() => skipWaitingEvents(of.id).then(onDone)}
    >
      It goes on from now, and never gets {of.lag ? `its ${counted(of.lag, "waiting event")}` : "any earlier event"}.
    </Confirm>
  );
}

export function Remove({ of, isSmall, onDone }: Props): JSX.Element {
  const lost = [
    of.lag ? counted(of.lag, "waiting event") : [],
    of.dead_letters > 0 ? counted(of.dead_letters, "dead letter") : [],
  ].flat();
  return (
    <Confirm
      verb="Remove"
      what={of.id}
      class={isSmall ? "small risky" : "risky"}
      onConfirm={() => send(path`subscriptions/${of.id}`, { method: "DELETE" }).then(onDone)}
    >
      It gets no more events, and its place in the stream is forgotten.
      {lost.length > 0 && ` Its ${lost.join(" and ")} will never be delivered.`}
    </Confirm>
  );
}
