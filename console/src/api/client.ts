// Requests to the server that gave out this page. Paths are relative, so a proxy may put it under any prefix.

import type { Problem } from "./types";

const TOKEN = "bdpl.token";

export class Refusal extends Error {
  constructor(readonly problem: Problem) {
    super(problem.detail);
  }
}

/** It fires `expired` when the server no longer takes the token. */
export const credentials = new EventTarget();

/** It is kept for this tab alone, and no cookie has it, so no other page can make the browser send it. */
export function setToken(token: string | null): void {
  if (token === null) sessionStorage.clear();
  else sessionStorage.setItem(TOKEN, token);
}

export function hasToken(): boolean {
  return sessionStorage.getItem(TOKEN) !== null;
}

export interface Options {
  method?: "GET" | "POST" | "PUT" | "DELETE";
  parameters?: Record<string, string | number | string[] | undefined>;
  headers?: Record<string, string>;
  body?: string | Blob;
  json?: unknown;
  signal?: AbortSignal;
}

/** A template whose values each stay one part of the path. */
export function path(parts: TemplateStringsArray, ...names: string[]): string {
  // A browser would take these for steps in the path, however they are escaped.
  if (names.some((name) => name === "." || name === ".."))
    throw new Error("A name of dots alone cannot be used from a browser.");
  return String.raw(parts, ...names.map(encodeURIComponent));
}

export async function send(route: string, options: Options = {}): Promise<Response> {
  const pairs = Object.entries(options.parameters ?? {}).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, String(value)]),
  );
  const headers = new Headers(options.headers);
  const token = sessionStorage.getItem(TOKEN);
  if (token !== null) headers.set("Authorization", `Bearer ${token}`);
  if (options.json !== undefined) headers.set("Content-Type", "application/json");
  const body = options.json === undefined ? options.body : JSON.stringify(options.json);
  const url = pairs.length > 0 ? `${route}?${new URLSearchParams(pairs)}` : route;
  const method = options.method ?? (body === undefined ? "GET" : "POST");
  const response = await fetch(url, { method, headers, body, signal: options.signal, cache: "no-store" }).catch(
    (error: unknown) => {
      throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
    },
  );
  if (response.ok) return response;
  if (response.headers.get("Content-Type") !== "application/problem+json") {
    throw new Error(`The answer was ${response.status} ${response.statusText}, perhaps from a proxy.`);
  }
  const refusal = new Refusal((await response.json()) as Problem);
  if (response.status === 401 && token !== null) credentials.dispatchEvent(new Event("expired"));
  throw refusal;
}

export async function json<T>(route: string, options: Options = {}): Promise<T> {
  const response = await send(route, { ...options, headers: { Accept: "application/json", ...options.headers } });
  return (await response.json()) as T;
}

export function isRefusal(error: unknown, code: Problem["code"]): error is Refusal {
  return error instanceof Refusal && error.problem.code === code;
}

export function pause(milliseconds: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = (): void => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", end);
  });
}
