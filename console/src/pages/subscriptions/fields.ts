// A subscription's settings as the texts of a form, and the request that those texts mean.

import type { Subscription } from "../../api/types";
import { listIn } from "../../ui/format";

export const CHOOSABLE_KINDS = ["Webhook", "Mail", "Queue", "Shared queue"] as const;
export type Kind = (typeof CHOOSABLE_KINDS)[number] | "SOAP" | "Pull point";

export type Setting =
  | "stream"
  | "filter"
  | "retractions"
  | "callback"
  | "format"
  | "subject"
  | "body"
  | "batch"
  | "delay"
  | "lease"
  | "tries"
  | "headers"
  | "secret";

const OF_STREAM: Setting[] = ["stream", "filter", "retractions"];

export const SETTINGS_OF: Record<Kind, Setting[]> = {
  Webhook: [...OF_STREAM, "callback", "format", "body", "batch", "delay", "tries", "headers", "secret"],
  Mail: [...OF_STREAM, "callback", "subject", "body", "batch", "delay", "tries"],
  Queue: [...OF_STREAM, "format"],
  "Shared queue": [...OF_STREAM, "format", "batch", "lease", "tries"],
  SOAP: ["retractions", "batch", "delay", "tries", "secret"],
  "Pull point": [],
};

/** The server shows these again, unlike the headers and the secret. */
export type Texts = Record<Exclude<Setting, "headers" | "secret">, string>;
type Request = Record<string, unknown>;

export function kindOf({ kind, shared }: Subscription): Kind {
  if (shared) return "Shared queue";
  return ({ webhook: "Webhook", mail: "Mail", queue: "Queue", soap: "SOAP", "pull-point": "Pull point" } as const)[
    kind
  ];
}

export function textsOf(subscription?: Subscription): Texts {
  const body = subscription?.body ?? null;
  const isMail = subscription?.kind === "mail";
  return {
    stream: subscription?.stream ?? "",
    filter: subscription?.filter ?? "",
    retractions: subscription?.retractions === false ? "" : "on",
    callback: subscription?.callback?.replace(/^mailto:/i, "") ?? "",
    format: subscription?.format ?? "nquads",
    subject: subscription?.subject ?? "",
    body: body === null ? "" : isMail && typeof body === "string" ? body : JSON.stringify(body, null, 2),
    batch: String(subscription?.batch ?? ""),
    delay: String(subscription?.delay ?? ""),
    lease: String(subscription?.lease ?? ""),
    tries: String(subscription?.tries ?? ""),
  };
}

function readBody(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new Error(`The body is not JSON. Put each template inside a string, as in {"text": "{{ name }}"}.`, {
      cause,
    });
  }
}

function readHeaders(text: string): Record<string, string> {
  const headers = text.split("\n").flatMap((line, at): [string, string][] => {
    if (line.trim() === "") return [];
    const colon = line.indexOf(":");
    if (colon < 1) throw new Error(`Line ${at + 1} of the headers is not of the form Name: value.`);
    return [[line.slice(0, colon).trim(), line.slice(colon + 1).trim()]];
  });
  return Object.fromEntries(headers);
}

function readSetting(kind: Kind, name: keyof Texts, text: string): unknown {
  if (name === "retractions") return text !== "";
  if (text === "" || !SETTINGS_OF[kind].includes(name)) return null;
  switch (name) {
    case "callback":
      return kind === "Mail" ? `mailto:${listIn(text.replace(/^mailto:/i, "")).join(",")}` : text;
    case "body":
      return kind === "Mail" ? text : readBody(text);
    case "batch":
    case "delay":
    case "lease":
    case "tries":
      return Number.isFinite(Number(text)) ? Number(text) : text;
    default:
      return text;
  }
}

/**
 * The body of the PUT. An edit has only the settings that were changed, so it undoes no one else's change to the others.
 * A new kind also clears the settings that only the old kind has.
 */
export function requestOf(kind: Kind, text: (name: string) => string, old?: Subscription): Request {
  const isSameKind = old !== undefined && kindOf(old) === kind;
  const request: Request = isSameKind ? {} : { shared: kind === "Shared queue" || null };
  for (const [name, before] of Object.entries(textsOf(old)) as [keyof Texts, string][]) {
    const isChanged = SETTINGS_OF[kind].includes(name) && text(name) !== before.trim();
    if (isChanged || !isSameKind) request[name] = readSetting(kind, name, text(name));
  }
  for (const name of ["headers", "secret"] as const) {
    if (text(name)) request[name] = name === "headers" ? readHeaders(text(name)) : text(name);
    else if (text(`remove-${name}`) || !(isSameKind || SETTINGS_OF[kind].includes(name))) request[name] = null;
  }
  return request;
}
