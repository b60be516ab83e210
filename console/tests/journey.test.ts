import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { PREFIXES, alert, button, card, test, visit, write } from "./support";

const RISE = `${PREFIXES}CONSTRUCT { :e a ex:Rise ; ex:sensor ?sensor ; ex:to ?high }
WHERE {
  WINDOW {
    EVENT ?before { ?a :stream s:Readings\\#stream ; ex:sensor ?sensor ; ex:heat ?low FILTER (?low < 50) }
    SEQ
    EVENT ?after { ?b :stream s:Readings\\#stream ; ex:sensor ?sensor ; ex:heat ?high FILTER (?high > 90) }
  } ("PT1H", sliding)
}`;

test("from an empty server to a live alert, its history, a grant and its revocation", async ({
  page,
  server,
  browser,
}) => {
  await server.serve();
  const dialog = page.getByRole("dialog");

  await test.step("sign in", async () => {
    await page.goto(server.url);
    await page.getByLabel("Token").fill("not-the-right-token");
    await page.keyboard.press("Enter");
    await expect(alert(page, "not valid")).toBeVisible();
    await page.getByLabel("Token").fill(server.token);
    await page.keyboard.press("Enter");
    await expect(page.getByText("Nothing has been published yet")).toBeVisible();
  });

  await test.step("publish", async () => {
    await button(page, "Publish events").click();
    await dialog.getByLabel("Stream").fill("Readings");
    await dialog.getByRole("textbox", { name: "Events" }).fill("sensor,heat\nboiler,40\nboiler,95,1");
    await button(dialog, "Publish").click();
    await expect(alert(dialog, "Line 3")).toBeVisible();
    await dialog.getByRole("textbox", { name: "Events" }).fill("sensor,heat\nboiler,40\nboiler,95");
    await button(dialog, "Publish").click();
    await expect(dialog.getByRole("status")).toContainText("Published 2 events.");
    await dialog.getByRole("link", { name: "Open Readings" }).click();
    await expect(card(page, "Live tail").getByRole("row")).toContainText(["Time", "heat 95", "heat 40"]);
    await expect(card(page, "Schema seen")).toContainText("heatinteger95");
  });

  await test.step("see mistakes marked, and mend them", async () => {
    await page.getByRole("link", { name: "New query" }).click();
    await write(page, RISE.replace("SEQ", "SEQUENCE"));
    await expect(page.locator(".cm-lintRange-error")).toHaveText("SEQUENCE");
    await button(page, "Line 8").click();
    await page.keyboard.insertText("SEQ");
    await expect(page.getByText("valid", { exact: true })).toBeVisible();
    await expect(page.locator(".cm-lintRange-error")).toHaveCount(0);

    await write(page, RISE.replace("ex:heat ?high", "ex:heet ?high"));
    await expect(page.locator(".cm-lintRange-warning")).toHaveText("ex:heet");
    await expect(page.getByRole("list", { name: "Problems" })).toContainText("did you mean ex:heat?");
    await button(page, "Try on history").click();
    await expect(card(page, "Trial")).toContainText("The query gave no result");
    await expect(page.locator(".node.stops")).toContainText("?after");

    await write(page, RISE);
    await page.keyboard.press("ControlOrMeta+Enter");
    await expect(card(page, "Trial")).toContainText("1 result,");
    await card(page, "Trial").getByText("Rise").click();
    await button(dialog, "Trace its first member").click();
    await expect(page.getByRole("log")).toContainText("It waits for EVENT ?after");
  });

  await test.step("register it, and see the alert arrive", async () => {
    await button(page, "Register").click();
    await dialog.getByLabel("Name").fill("rise");
    await button(dialog, "Register").click();
    await expect(card(page, "Results")).toContainText("Waiting for a match");
    await expect(card(page, "Results").getByText("live", { exact: true })).toBeVisible();
    await server.must("POST", "streams/Readings/events", '{"sensor": "oven", "heat": 20}');
    await expect(page.locator(".node.operator")).toContainText("1 waiting");
    await server.must("POST", "streams/Readings/events", '{"sensor": "oven", "heat": 230}');
    await expect(card(page, "Results")).toContainText("sensor oven to 230");
    await expect(card(page, "Latest match").getByRole("listitem")).toContainText(["heat 20", "heat 230", "Rise"]);
    await visit(page, "Overview");
    await expect(page.locator(".node")).toHaveText([/^rise1 result/, /^Readings/, /^rise.*1 event/]);
  });

  await test.step("query it in SPARQL", async () => {
    await visit(page, "History");
    await write(page, `${PREFIXES}SELECT ?sensor ?to { ?e a ex:Rise ; ex:sensor ?sensor ; ex:to ?to FILTER }`);
    await button(page, "Run").click();
    await expect(page.locator(".cm-lintRange-error")).toHaveText("}");
    await write(page, `${PREFIXES}SELECT ?sensor ?to { ?e a ex:Rise ; ex:sensor ?sensor ; ex:to ?to }`);
    await button(page, "Run").click();
    await expect(card(page, "Answer").getByRole("cell")).toHaveText(["oven", "230"]);
    await page.getByLabel("Chart").check();
    await expect(card(page, "Answer").getByRole("listitem")).toHaveText(["oven230"]);
    const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download CSV").click()]);
    expect(readFileSync(await download.path(), "utf8")).toBe("sensor,to\r\noven,230\r\n");
  });

  await test.step("grant and revoke", async () => {
    await visit(page, "Access");
    await button(page, "Add a user").click();
    await dialog.getByLabel("Name").fill("viewer");
    await button(dialog, "Add").click();
    const token = await dialog.getByLabel("New token").inputValue();
    await page.keyboard.press("Escape");
    const status = async () => (await server.call("GET", "streams/rise/events", undefined, token)).status;
    expect(await status()).toBe(403);

    await button(page, "Grant").click();
    await dialog.getByLabel("To", { exact: true }).fill("viewer");
    await dialog.getByLabel("On", { exact: true }).fill("rise");
    await dialog.getByRole("checkbox", { name: "read" }).check();
    await button(dialog, "Grant").click();
    await expect(card(page, "Permissions").getByRole("row").last()).toContainText("viewerriseread");
    const other = await browser.newPage();
    await server.open(other, "streams/rise", token);
    await expect(card(other, "Live tail")).toContainText("to 230");
    await expect(button(other, "Publish events")).toHaveCount(0);

    await button(card(page, "Permissions"), "Revoke").click();
    await button(dialog, "Revoke").click();
    await expect(card(page, "Permissions")).toContainText("No rule");
    expect(await status()).toBe(403);
    await expect(card(other, "Live tail").getByText("ended")).toBeVisible();

    await button(page, "Tokens").click();
    await button(dialog, "Revoke").click();
    await button(page.getByRole("dialog", { name: "Revoke the token" }), "Revoke").click();
    await expect(alert(other, "Your token has expired or was revoked.")).toBeVisible();
    await other.close();
  });
});
