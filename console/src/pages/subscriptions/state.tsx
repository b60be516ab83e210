// How a subscription stands, as badges and in words.

import type { JSX } from "preact";
import type { Subscription } from "../../api/types";
import { counted, sentence } from "../../ui/format";
import { Badge, type Tone } from "../../ui/layout";

interface Remark {
  tone: Tone;
  text: string;
}

/** Green only if nothing at all is amiss, and nothing waits. */
function badgesOf(of: Subscription): Remark[] {
  const badges: Remark[] = [];
  if (of.stopped) badges.push({ tone: "bad", text: "stopped" });
  if (of.state !== "active") badges.push({ tone: "plain", text: of.state });
  if (of.failures > 0 && badges.length === 0) badges.push({ tone: "bad", text: counted(of.failures, "failure") });
  if (of.lag && badges.length === 0) badges.push({ tone: "accent", text: "events waiting" });
  if (of.lost_before !== null) badges.push({ tone: "warn", text: "missed events" });
  if (of.dead_letters > 0) badges.push({ tone: "warn", text: counted(of.dead_letters, "dead letter") });
  if (of.warnings.length > 0) badges.push({ tone: "warn", text: counted(of.warnings.length, "warning") });
  if (badges.length > 0) return badges;
  // An owner who may see only some events is not told the lag.
  return [of.lag === null ? { tone: "plain", text: "active" } : { tone: "good", text: "up to date" }];
}

export function StateBadges({ of }: { of: Subscription }): JSX.Element {
  return (
    <div class="row">
      {badgesOf(of).map(({ tone, text }) => (
        <Badge key={text} tone={tone}>
          {text}
        </Badge>
      ))}
    </div>
  );
}

export function remarksOn(of: Subscription): Remark[] {
  const remarks: Remark[] = [];
  if (of.last_error) {
    const isCurrent = of.stopped || of.failures > 0 || of.state === "paused";
    remarks.push(
      isCurrent ? { tone: "bad", text: sentence(of.last_error) } : { tone: "plain", text: `Earlier: ${of.last_error}` },
    );
  }
  if (of.lost_before !== null) {
    const text = `Events before position ${of.lost_before} were deleted before delivery, by retention or with their stream.`;
    remarks.push({ tone: "warn", text });
  }
  return [...remarks, ...of.warnings.map((warning): Remark => ({ tone: "warn", text: sentence(warning) }))];
}

/** Higher for a subscription that needs attention sooner. */
export function urgencyOf(of: Subscription): number {
  const tones = badgesOf(of).map(({ tone }) => tone);
  return tones.includes("bad") ? 2 : tones.includes("warn") ? 1 : 0;
}
