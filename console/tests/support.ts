// The built program on a port of its own, and a page that must break no policy and ask no other host.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { AxeBuilder } from "@axe-core/playwright";
import { type Locator, type Page, test as base, expect } from "@playwright/test";

const PROGRAM = resolve(process.env.BDPL ?? "../target/debug/bdpl");

/** Gives what `ready` finds in its log, and the way to stop it. */
async function launch(parameters: string[], ready: RegExp) {
  const child = spawn(PROGRAM, parameters, { stdio: ["ignore", "ignore", "pipe"], env: {} });
  let log = "";
  const found = await new Promise<RegExpExecArray>((resolve, reject) => {
    child.on("error", reject).on("exit", () => reject(new Error(log)));
    child.stderr.on("data", (chunk) => {
      const found = ready.exec((log += chunk));
      if (found) resolve(found);
    });
  });
  return { found, stop: () => (child.kill() ? once(child, "exit") : Promise.resolve()) };
}

export class Server {
  url = "http://127.0.0.1:0";
  token = "";
  stop: () => Promise<unknown> = () => Promise.resolve();
  readonly folder = mkdtempSync(join(tmpdir(), "bdpl-console-"));

  /** A second start takes the port of the first. */
  async serve(...more: string[]) {
    const parameters = ["serve", "--listen", new URL(this.url).host, "--data-dir", this.folder, ...more];
    const { found, stop } = await launch(parameters, /listening on (\S+)\n/);
    Object.assign(this, { url: found[1], stop, token: readFileSync(join(this.folder, "admin.token"), "utf8") });
  }

  async serveWithSettings(toml: string) {
    const file = join(this.folder, "settings.toml");
    writeFileSync(file, toml);
    await this.serve("--config", file);
  }

  async demo(...more: string[]) {
    const { found, stop } = await launch(
      ["demo", "--no-open", "--listen", "127.0.0.1:0", ...more],
      /(http\S+)\/#token=(\S+)\n/,
    );
    Object.assign(this, { url: found[1], token: found[2], stop });
  }

  call(method: string, path: string, body?: string | object, token = this.token) {
    const bytes = body === undefined ? undefined : new Blob([typeof body === "string" ? body : JSON.stringify(body)]);
    return fetch(`${this.url}/${path}`, { method, body: bytes, headers: { Authorization: `Bearer ${token}` } });
  }

  async must(method: string, path: string, body?: string | object) {
    const response = await this.call(method, path, body);
    const text = await response.text();
    expect(response.ok, text).toBe(true);
    return text && JSON.parse(text);
  }

  /** Signed in. */
  async open(page: Page, place = "", token = this.token) {
    await page.goto(`${this.url}/#token=${token}`);
    await expect(page.getByRole("heading", { name: "Overview" })).toBeVisible();
    await page.goto(`${this.url}/#/${place}`);
  }
}

export const test = base.extend<{ server: Server }>({
  server: async ({ page }, use) => {
    const [server, faults] = [new Server(), [] as string[]];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(`a script opened ${dialog.message()}`));
    page.on("console", (message) => {
      if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
        faults.push(message.text());
    });
    page.on("request", (request) => {
      if (!request.url().replace("blob:", "").startsWith(`${server.url}/`)) faults.push(`asked for ${request.url()}`);
    });
    await use(server);
    await server.stop();
    rmSync(server.folder, { recursive: true });
    expect(faults).toEqual([]);
  },
});

export function button(within: Page | Locator, name: string) {
  return within.getByRole("button", { name, exact: true });
}

export function card(page: Page, name: string) {
  return page.getByRole("region", { name, exact: true });
}

/** Others may show beside it, since each part of a page tells of its own requests. */
export function alert(within: Page | Locator, words: string) {
  return within.getByRole("alert").filter({ hasText: words }).first();
}

export async function visit(page: Page, section: string) {
  await page.getByRole("navigation").getByRole("link", { name: section }).click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(section);
}

/** In the place of what the editor has, once the page's example is there. */
export async function write(page: Page, text: string) {
  const editor = page.locator(".cm-content");
  await expect(editor).toContainText(/\?/);
  await editor.click();
  await page.keyboard.press("ControlOrMeta+a");
  await page.keyboard.insertText(text);
}

export const MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>";

/** Presses the button, and then its namesake in the dialog, which must have these words. */
export async function confirm(within: Page | Locator, verb: string, words: string) {
  await button(within, verb).click();
  const dialog = within.getByRole("dialog", { name: new RegExp(`^${verb} `) });
  await expect(dialog).toContainText(words);
  await button(dialog, verb).click();
  await expect(dialog).toHaveCount(0);
}

/** The rules that fetch style sheets would themselves break the page's policy. */
export async function accessibilityFaults(page: Page) {
  const { violations } = await new AxeBuilder({ page }).options({ preload: false }).setLegacyMode().analyze();
  return violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
}

export const PREFIXES = `PREFIX : <http://events.event-processing.org/types/>
PREFIX s: <http://streams.event-processing.org/ids/>
PREFIX ex: <http://example.org/>
`;

export const PAGES = [
  "",
  "streams",
  "streams/Calls",
  "graphs",
  "queries",
  "queries/silent-cell",
  "queries?new=",
  "history",
  "subscriptions",
  "connectors",
  "access",
  "cluster",
];

export async function settle(page: Page) {
  await expect(page.getByRole("heading", { level: 1 })).toBeVisible();
  await expect(page.locator(".loading, [aria-busy=true]")).toHaveCount(0);
}
