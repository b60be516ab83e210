import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { gzipSync } from "node:zlib";
import { expect } from "@playwright/test";
import { PREFIXES, alert, button, card, test, visit, write } from "./support";

test("each page of an empty server says what to do, and --no-auth needs no sign-in", async ({ page, server }) => {
  await server.serve("--no-auth");
  await page.goto(server.url);
  const empty = {
    Streams: "no stream yet",
    Queries: "no query yet",
    History: "No answer yet",
    Subscriptions: "no subscription yet",
    Connectors: "no connector yet",
    Access: "No rule",
  };
  for (const [section, words] of Object.entries(empty)) {
    await visit(page, section);
    await expect(page.getByText(words)).toBeVisible();
  }
  await expect(button(page, "Sign out")).toHaveCount(0);
  await page.goto(`${server.url}/#/queries/none`);
  await expect(alert(page, "There is no query `none`")).toBeVisible();
  await page.goto(`${server.url}/#/streams/%E0`);
  await expect(page.getByText("There is no such page")).toBeVisible();
});

test("the tail pauses, filters, and goes on after a restart with no gap or repeat", async ({ page, server }) => {
  await server.serve();
  const publish = (word: string) => server.must("POST", "streams/Words/events", { word });
  const [tail, rows] = [card(page, "Live tail"), card(page, "Live tail").locator(".properties")];
  await publish("one");
  await server.open(page, "streams/Words");
  await expect(rows).toHaveText(["word one"]);
  await server.stop();
  await expect(alert(page, "The server cannot be reached.")).toBeVisible();
  await expect(tail.getByText("reconnecting")).toBeVisible();
  await server.serve();
  await publish("two");
  await expect(rows).toHaveText(["word two", "word one"]);
  await expect(page.getByRole("alert")).toHaveCount(0);

  await button(tail, "Pause").click();
  await publish("three");
  await expect(page.locator(".figures")).toContainText("Events kept3");
  await expect(rows).toHaveCount(2);
  await button(tail, "Resume").click();
  await expect(rows).toHaveCount(3);
  await tail.getByRole("searchbox").fill("TWO");
  await expect(rows).toHaveText(["word two"]);
});

test("a file that is sent again adds only its new rows, and pasted rows are new events", async ({ page, server }) => {
  await server.serve();
  await server.open(page, "streams");
  await button(page, "Publish events").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Stream").fill("Doors");
  const publish = async (outcome: RegExp) => {
    const answered = page.waitForResponse((response) => response.url().includes("/events"));
    await button(dialog, "Publish").click();
    await answered;
    await expect(dialog.getByRole("status")).toContainText(outcome);
  };
  const choose = (rows: string) =>
    dialog
      .locator("input[type=file]")
      .setInputFiles({ name: "doors.csv", mimeType: "text/csv", buffer: Buffer.from(`time,state\n${rows}`) });
  const rows = "2024-05-01,open\n2024-05-01,open\n";
  await choose(rows);
  await publish(/Published 2 events\./);
  await publish(/Published 0 events\. 2 were there already/);
  await choose(`2024-05-02,shut\n${rows}2024-04-30,shut\n`);
  await publish(/Published 2 events\. 2 were there already/);
  await dialog.getByText("Options for CSV and JSON").click();
  await dialog.getByLabel("Rows sent before").selectOption("none");
  await publish(/Published 4 events\./);

  await button(dialog, "Paste instead").click();
  await dialog.getByLabel("Rows sent before").selectOption("");
  await dialog.locator("textarea").fill('{"time": "2024-05-03", "n": 7}');
  await publish(/Published 1 event\./);
  await publish(/Published 1 event\./);
  await dialog.getByLabel("Id column").fill("n");
  await publish(/Published 1 event\./);
  await publish(/Published 0 events\. 1 was there already/);
  expect(await server.must("GET", "streams/Doors")).toMatchObject({ events: 11 });
});

test("files are published as their names and the options say", async ({ page, server }) => {
  await server.serve();
  await server.open(page, "streams");
  await button(page, "Publish events").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Stream").fill("Roads");
  const buffer = gzipSync("at;speed\n01/05/2024 07:00;31,5\n32/05/2024;12\n");
  await dialog
    .locator("input[type=file]")
    .setInputFiles({ name: "roads.csv.gz", mimeType: "application/gzip", buffer });
  await expect(dialog.getByText("give “at” as the Time column")).toBeVisible();
  await dialog.getByText("Options for CSV and JSON").click();
  await dialog.getByLabel("Time column").fill("at");
  await expect(alert(dialog, "give “%d/%m/%Y” as the Time format")).toBeVisible();
  await dialog.getByLabel("Time format").fill("%d/%m/%Y %H:%M");
  await dialog.getByLabel("Skip bad rows").check();
  await button(dialog, "Publish").click();
  await expect(dialog.getByRole("status")).toContainText("Published 1 event. 1 was skipped.");
  expect(await server.must("GET", "streams/Roads/events?format=jsonl")).toMatchObject({
    endTime: "2024-05-01T07:00:00Z",
    speed: 31.5,
  });
  await page.keyboard.press("Escape");
  await page.getByRole("searchbox").fill("nothing like it");
  await expect(page.getByText("No stream has these words")).toBeVisible();
  await page.getByRole("searchbox").fill("speed");
  await page.getByRole("link", { name: "Roads" }).click();

  await button(page, "Settings").click();
  await dialog.getByLabel("Keep events for").fill("P30D");
  await button(dialog, "Save").click();
  await expect(dialog).toHaveCount(0);
  expect((await server.must("GET", "streams/Roads")).retention).toEqual({ age: "P30D" });
});

test("a failing webhook shows its lag and its error, and can be skipped", async ({ page, server }) => {
  const hook = createServer((_, response) => response.writeHead(500).end());
  await new Promise<void>((resolve) => hook.listen(0, "127.0.0.1", resolve));
  await server.serve();
  await server.must("POST", "streams/Words/events", { word: "zero" });
  await server.open(page, "subscriptions");
  await button(page, "New subscription").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Name").fill("pager");
  await dialog.getByLabel("Stream").fill("Words");
  await dialog.getByLabel("Callback").fill(`http://127.0.0.1:${(hook.address() as AddressInfo).port}/`);
  await button(dialog, "Subscribe").click();
  const row = page.getByRole("row").last();
  await expect(row).toContainText("up to date");
  await server.must("POST", "streams/Words/events", [{ word: "one" }, { word: "two" }]);
  await expect(row).toContainText(/500.*failure/);
  await expect(row.getByRole("cell").nth(4)).toHaveText("2");
  await button(row, "Skip").click();
  await button(dialog, "Skip").click();
  await expect(row.getByRole("cell").nth(4)).toHaveText("0");
  hook.close().closeAllConnections();
});

test("a query is completed from the catalogue, with the prefixes that it lacks", async ({ page, server }) => {
  await server.serve();
  await server.must("POST", "streams/Readings/events?type=Reading", { humidity: 40 });
  await server.open(page, "queries?new=");
  await write(page, "SELECT * { EVENT ?a { ?x  } }");
  for (let step = 0; step < 4; step++) await page.keyboard.press("ArrowLeft");
  for (const [typed, offered] of [
    [":str", ":stream"],
    [" ", "s:Readings\\#stream"],
    [" ; a ", "ex:Reading"],
    [" ; humi", "ex:humidity"],
  ]) {
    await page.keyboard.type(typed);
    await page.getByRole("listbox").getByText(offered, { exact: true }).click();
  }
  await page.keyboard.type(" 40");
  await expect(page.locator(".cm-line").last()).toHaveText(
    "SELECT * { EVENT ?a { ?x :stream s:Readings\\#stream ; a ex:Reading ; ex:humidity 40 } }",
  );
  await page.reload();
  await button(page, "Try on history").click();
  await expect(card(page, "Trial")).toContainText("1 result,");
});

test("the keyboard alone leads to an event and back", async ({ page, server }) => {
  await server.serve();
  await server.must("POST", "streams/Words/events", { word: "one" });
  await server.open(page);
  const tabTo = async (name: RegExp) => {
    await expect(page.getByText(name).first()).toBeVisible();
    for (let step = 0; step < 30; step++) {
      await page.keyboard.press("Tab");
      if (
        await page.evaluate((source) => new RegExp(source).test(document.activeElement?.textContent ?? ""), name.source)
      ) {
        return page.keyboard.press("Enter");
      }
    }
    throw new Error(`Tab never led to ${name}`);
  };
  await tabTo(/^Streams$/);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Streams");
  await expect(page.getByRole("main")).toBeFocused();
  await page.keyboard.press("/");
  await expect(page.getByRole("searchbox")).toBeFocused();
  await tabTo(/^Words$/);
  await tabTo(/^\d\d:\d\d:\d\d\.\d+ \S+$/);
  await expect(page.getByRole("dialog")).toContainText("wordone");
  await page.keyboard.press("Escape");
  await expect(card(page, "Live tail").locator("button.time")).toBeFocused();
});

const TABLES = {
  "no key": [(n: number) => ({ heat: (n * 7) % 50, note: `text ${n}` }), "?heat >=", "for the same"],
  nested: [
    (n: number) => ({ device: { id: `d${n % 3}` }, metrics: { größe: (n * 7) % 50 } }),
    "ex:metrics/ex:größe ?größe",
    "?device",
  ],
  orders: [
    (n: number) => ({ ok: n % 2 === 0, user: `u${n % 5}`, order_no: 100 + n, amount: (n * 7) % 50 }),
    "?amount >=",
    "?ok",
  ],
} as const;

test("the examples fit tables of other shapes, and a query is not let read its own results by its name", async ({
  page,
  server,
}) => {
  await server.serve();
  await server.open(page);
  for (const [name, [row, wanted, unwanted]] of Object.entries(TABLES)) {
    const rows = Array.from({ length: 40 }, (_, n) => ({ time: new Date(Date.UTC(2020, n)).toISOString(), ...row(n) }));
    await server.must("POST", `streams/${name}/events`, rows);
    await page.goto(`${server.url}/#/queries?new=&stream=${name}`);
    await button(page, "Sequence").click();
    await expect(page.locator(".cm-content")).toContainText("Repeated");
    await expect(page.locator(".cm-content")).toContainText(wanted);
    await expect(page.locator(".cm-content")).not.toContainText(unwanted);
    await button(page, "Try on history").click();
    await expect(card(page, "Trial").getByRole("table")).toContainText("Repeated");
  }
  await button(page, "Register").click();
  await page.getByLabel("Name").fill("orders");
  await page.keyboard.press("Enter");
  await expect(alert(page, "it would read them again")).toBeVisible();
});

test("a query says why its deadline has not fired, and strikes a retracted result through", async ({
  page,
  server,
}) => {
  await server.serve();
  const publish = (second: number, kind: string) =>
    server.must("POST", "streams/Orders/events", { time: `2024-01-01T00:00:${second}Z`, kind });
  const block = (name: string) =>
    `EVENT ?${name} { [] :stream s:Orders\\#stream ; <http://example.org/kind> "${name}" }`;
  await server.must(
    "PUT",
    "queries/unpaid",
    `${PREFIXES} SELECT ?order { ${block("order")} SEQ NOT ${block("paid")} FOR "PT10S" }`,
  );
  await publish(10, "order");
  await server.open(page, "queries/unpaid");
  await expect(page.getByText("has not fired, because no later event has come")).toBeVisible();
  await expect(card(page, "Results").getByText("live", { exact: true })).toBeVisible();
  await publish(30, "other");
  await expect(page.locator(".events tbody tr")).toHaveCount(1);
  await publish(15, "paid");
  await expect(page.locator("tr.retracted .time")).toHaveCSS("text-decoration-line", "line-through");
  await expect(page.locator(".events tbody tr")).toHaveCount(1);
  await expect(page.locator(".figures")).toContainText("Retracted results1");
});

test("a paused query shows on every page, until its owner's quota is raised", async ({ page, server }) => {
  await server.serve();
  const { token } = await server.must("POST", "users", { name: "ada", quota: { state: 10_000 } });
  const publish = (rows: object[]) => server.call("POST", "streams/Orders/events", rows, token);
  const block = (name: string) => `EVENT ?${name} { [] :stream s:Orders\\#stream ; <http://example.org/${name}> ?k }`;
  await publish([{ a: 0 }]);
  await server.call("PUT", "queries/paid", `${PREFIXES} SELECT ?k { ${block("a")} SEQ ${block("b")} }`, token);
  await publish(Array.from({ length: 2000 }, (_, a) => ({ a })));
  await server.open(page, "streams");
  const notice = page.getByText("1 query is paused");
  await expect(notice).toBeVisible({ timeout: 15_000 });
  await page.getByRole("link", { name: "See whether any is yours." }).click();
  await expect(page.getByRole("row", { name: /paid/ })).toContainText("quota of 10000 bytes");
  await server.must("PUT", "users/ada", { quota: { state: 10_000_000 } });
  await expect(page.getByRole("row", { name: /paid/ })).toContainText("running");
  await expect(notice).toHaveCount(0, { timeout: 15_000 });
});
