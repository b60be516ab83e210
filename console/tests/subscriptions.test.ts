import { once } from "node:events";
import { type IncomingHttpHeaders, createServer } from "node:http";
import { type AddressInfo, createServer as createTcpServer } from "node:net";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { type Page, expect } from "@playwright/test";
import { MARKUP, accessibilityFaults, alert, button, card, confirm, test as base, visit } from "./support";

interface Receiver {
  url: string;
  status: number;
  /** The requests that it has answered with 200. */
  taken: { headers: IncomingHttpHeaders; body: string }[];
}

const test = base.extend<{ receiver: Receiver; mailbox: { port: number; lines: string[] } }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  receiver: async ({}, use) => {
    const receiver: Receiver = { url: "", status: 200, taken: [] };
    const listener = createServer(async (request, response) => {
      const body = await text(request).catch(() => "");
      if (receiver.status === 200) receiver.taken.push({ headers: request.headers, body });
      response.writeHead(receiver.status).end();
    });
    await once(listener.listen(0, "127.0.0.1"), "listening");
    receiver.url = `http://127.0.0.1:${(listener.address() as AddressInfo).port}/`;
    await use(receiver);
    listener.close().closeAllConnections();
  },
  // eslint-disable-next-line no-empty-pattern -- As above.
  mailbox: async ({}, use) => {
    const lines: string[] = [];
    const listener = createTcpServer((socket) => {
      let isInMessage = false;
      socket.write("220 ready\r\n");
      const reader = createInterface(socket).on("error", () => socket.destroy());
      reader.on("line", (line) => {
        if (isInMessage && line !== ".") return void lines.push(line);
        isInMessage = line === "DATA";
        socket.write(isInMessage ? "354 go on\r\n" : "250 ok\r\n");
      });
    });
    await once(listener.listen(0, "127.0.0.1"), "listening");
    await use({ port: (listener.address() as AddressInfo).port, lines });
    listener.close();
  },
});

const badges = (page: Page) => page.locator(".page-head .badge");
const rowOf = (page: Page, id: string) => page.getByRole("row").filter({ has: page.getByRole("link", { name: id }) });

async function edit(page: Page, fields: Record<string, string>, ticks: string[] = []) {
  const dialog = page.getByRole("dialog");
  await button(page, "Edit").click();
  for (const tick of ticks) await dialog.getByLabel(tick, { exact: true }).check();
  for (const [label, value] of Object.entries(fields)) await dialog.getByLabel(label, { exact: true }).fill(value);
  await button(dialog, "Save").click();
  await expect(dialog).toHaveCount(0);
}

test("a subscription whose owner has lost the permission shows as stopped", async ({ page, server }) => {
  await server.serve();
  await server.must("POST", "streams/Words/events", { word: "one" });
  const { token } = await server.must("POST", "users", { name: "ann" });
  const rule = { agent: "ann", stream: "Words", modes: ["subscribe"] };
  await server.must("POST", "permissions", rule);
  expect((await server.call("PUT", "subscriptions/inbox", { stream: "Words" }, token)).status).toBe(201);
  await server.open(page, "subscriptions", token);
  await expect(rowOf(page, "inbox").locator(".badge")).toHaveText(["up to date"]);
  await server.must("DELETE", "permissions", rule);
  await expect(rowOf(page, "inbox").locator(".badge")).toHaveText(["stopped"]);
  await page.getByRole("link", { name: "inbox" }).click();
  await expect(badges(page)).toHaveText(["stopped"]);
  await expect(alert(page, "Deliveries have stopped")).toBeVisible();
});

test("a misspelt stream or property is warned of until it is mended", async ({ page, server }) => {
  await server.serve();
  await server.must("POST", "streams/Readings/events", { heat: 40 });
  const filter = (property: string, variable: string) =>
    `?e <http://example.org/${property}> ?heat\nFILTER (?${variable} > 30)`;
  await server.must("PUT", "subscriptions/hot", { stream: "Raedings", filter: filter("heet", "heat") });
  await server.open(page, "subscriptions");
  await expect(rowOf(page, "hot")).toContainText("did you mean Readings?");
  await expect(rowOf(page, "hot").locator(".badge")).toHaveText([/warning/]);
  await page.getByRole("link", { name: "hot" }).click();
  await edit(page, { Stream: "Readings" });
  await expect(page.locator(".notice.warn")).toContainText([/In the filter.*heet/]);
  await edit(page, { Filter: filter("heat", "haet") });
  await expect(page.locator(".notice.warn")).toContainText([/In the filter.*haet/]);
  await edit(page, { Filter: filter("heat", "heat") });
  await expect(badges(page)).toHaveText(["up to date"]);
});

test("a webhook is made, tested, paused and edited, and keeps its events and secrets", async ({
  page,
  server,
  receiver,
}) => {
  await server.serve();
  await server.must("POST", "streams/Words/events", { word: "zero" });
  await server.open(page, "subscriptions");
  const dialog = page.getByRole("dialog");
  await button(page, "New subscription").click();
  const fields = { Name: "chat", Stream: "Words", Callback: receiver.url, Headers: "X-Key: a:b", Body: "{{ word }}" };
  for (const [label, value] of Object.entries(fields)) await dialog.getByLabel(label, { exact: true }).fill(value);
  await dialog.getByLabel("Secret for signatures").fill("a-long-enough-secret");
  await dialog.getByLabel("Name").press("Enter");
  await expect(alert(dialog, "The body is not JSON")).toBeInViewport();
  expect(await accessibilityFaults(page)).toEqual([]);
  await dialog.getByLabel("Body").fill('{"text": "Old {{ word }}"}');
  await button(dialog, "Subscribe").click();
  await page.getByRole("link", { name: "chat" }).click();
  await expect(card(page, "Settings")).toContainText("X-Key");

  receiver.status = 503;
  await button(page, "Test").click();
  await expect(alert(page, "The test event was not delivered")).toContainText("503");
  receiver.status = 200;
  await button(page, "Test").click();
  await expect(page.getByText("The test event was delivered.")).toBeVisible();
  expect(receiver.taken.splice(0).map(({ body }) => body)).toEqual(['{"text":"Old zero"}']);

  await button(page, "Pause").click();
  await expect(badges(page)).toHaveText(["paused"]);
  await server.must("POST", "streams/Words/events", [{ word: "one" }, { word: "two" }]);
  await expect(page.locator(".figures")).toContainText("Lag2");
  await button(page, "Edit").click();
  await dialog.getByLabel("Stream").fill("Others");
  await expect(dialog).toContainText("gives up 2 waiting events of Words");
  await page.keyboard.press("Escape");
  await edit(page, { Callback: `${receiver.url}new`, Body: '{"text": "New {{ word }}"}' });
  expect(receiver.taken).toEqual([]);
  await button(page, "Resume").click();
  await expect(badges(page)).toHaveText(["up to date"]);
  expect(receiver.taken.map(({ body }) => JSON.parse(body).text)).toEqual(["New one", "New two"]);
  expect(receiver.taken[1]?.headers).toMatchObject({ "x-key": "a:b", "webhook-signature": expect.any(String) });

  await edit(page, {}, ["Remove the stored headers", "Remove the stored secret"]);
  expect(await server.must("GET", "subscriptions/chat")).toMatchObject({ signed: false, header_names: [] });
  await confirm(page, "Remove", "It gets no more events");
  await expect(page.getByText("no subscription yet")).toBeVisible();
});

test("dead letters show as text, and are retried and deleted", async ({ page, server, receiver }) => {
  await server.serve();
  receiver.status = 422;
  await server.must("PUT", "subscriptions/picky", { stream: "Words", callback: receiver.url, tries: 1 });
  await server.must("POST", "streams/Words/events", [{ word: MARKUP }, { word: "b" }, { word: "c" }, { word: "d" }]);
  await server.open(page, "subscriptions/picky");
  await expect(badges(page)).toHaveText(["4 dead letters"]);
  const rows = card(page, "Dead letters").locator("tbody tr");
  await expect(rows).toHaveText([/422/, /422/, /422/, /422/]);
  await expect(rows.first()).toContainText(MARKUP);
  await page.setViewportSize({ width: 360, height: 800 });
  expect(await accessibilityFaults(page)).toEqual([]);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(360);
  await button(rows.first(), "View").click();
  await expect(page.getByRole("dialog")).toContainText(MARKUP);
  await expect(page.locator("main :is(img, script)")).toHaveCount(0);
  await page.keyboard.press("Escape");

  receiver.status = 200;
  await button(rows.first(), "Retry").click();
  await expect(rows).toHaveCount(3);
  await confirm(rows.first(), "Delete", "1 dead letter will be deleted");
  await expect(badges(page)).toHaveText(["2 dead letters"]);
  await confirm(page, "Delete all", "2 dead letters will be deleted");
  await expect(badges(page)).toHaveText(["up to date"]);
  expect(receiver.taken.map(({ body }) => body)).toEqual([expect.stringContaining(MARKUP)]);

  receiver.status = 422;
  await server.must("POST", "streams/Words/events", [{ word: "e" }, { word: "f" }]);
  await expect(badges(page)).toHaveText(["2 dead letters"]);
  receiver.status = 200;
  await button(page, "Retry all").click();
  await expect(badges(page)).toHaveText(["up to date"]);
  expect(receiver.taken).toHaveLength(3);
});

test("a subscription changes from a webhook to mail, and to queues", async ({ page, server, receiver, mailbox }) => {
  await server.serveWithSettings(`[smtp]\nurl = "smtp://127.0.0.1:${mailbox.port}"\nfrom = "bdpl@example.org"\n`);
  await server.must("POST", "streams/Words/events", { word: "zero" });
  const webhook = { callback: receiver.url, headers: { "X-Key": "k" }, secret: "a-long-enough-secret", body: {} };
  await server.must("PUT", "subscriptions/work", { stream: "Words", format: "jsonl", ...webhook });
  const stored = () => server.must("GET", "subscriptions/work");
  await server.open(page, "subscriptions/work");

  const mail = { Recipients: "a@example.org, b@example.org", Subject: "On {{ word }}", Body: "Said {{ word }}" };
  await edit(page, { ...mail, Delay: "0.1", Batch: "5" }, ["Mail"]);
  expect(await stored()).toMatchObject({ callback: "mailto:a@example.org,b@example.org", delay: 0.1, batch: 5 });
  await server.must("POST", "streams/Words/events", { word: "one" });
  await expect.poll(() => mailbox.lines).toEqual(expect.arrayContaining(["Subject: On one", "Said one"]));
  await expect(card(page, "Settings")).toContainText("KindMail");

  await edit(page, { Lease: "PT5M", Tries: "2" }, ["Shared queue"]);
  expect(await stored()).toMatchObject({ callback: null, shared: true, lease: "PT5M", tries: 2, delay: null });
  await server.must("POST", "streams/Words/events", { word: "two" });
  await server.call("GET", "subscriptions/work/messages");
  await expect(page.locator(".figures")).toContainText("Leased1");
  await expect(button(page, "Test")).toHaveCount(0);

  await edit(page, {}, ["Queue"]);
  expect(await stored()).toMatchObject({ shared: false, lease: null, tries: null, lag: 1 });
});

test("deleting a stream tells of undelivered events, and its subscriptions can skip them", async ({ page, server }) => {
  await server.serve();
  await server.must("PUT", "subscriptions/behind", { stream: "Words" });
  await server.must("POST", "streams/Words/events", [{ word: "one" }, { word: "two" }]);
  await server.must("PUT", "subscriptions/current", { stream: "Words" });
  await server.open(page, "streams/Words");
  await button(page, "Settings").click();
  await button(page, "Delete").click();
  const dialog = page.getByRole("dialog", { name: "Delete Words" });
  await expect(dialog.getByRole("listitem")).toHaveText(["behind: 2 undelivered events"]);
  await button(dialog, "Delete").click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Streams");

  await visit(page, "Subscriptions");
  const row = rowOf(page, "behind");
  await expect(row).toContainText("by retention or with their stream");
  await confirm(row, "Skip", "It goes on from now");
  await expect(row).not.toContainText("missed events");
  await server.must("POST", "streams/Words/events", { word: "three" });
  expect(await server.must("GET", "subscriptions/behind")).toMatchObject({ lag: 1, lost_before: null, failures: 0 });
});
