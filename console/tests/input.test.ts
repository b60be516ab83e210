import { readFileSync } from "node:fs";
import { type Locator, expect } from "@playwright/test";
import { alert, button, card, test, visit } from "./support";

test.use({ timezoneId: "Europe/Berlin" });

function choose(dialog: Locator, name: string, content: string | Buffer) {
  const buffer = Buffer.from(content);
  return dialog.locator("input[type=file]").setInputFiles({ name, mimeType: "application/octet-stream", buffer });
}

test("a file is shown as it will be read, and nothing is stored before Publish", async ({ page, server }) => {
  await server.serve();
  await server.open(page, "streams");
  await button(page, "Publish events").click();
  const dialog = page.getByRole("dialog");
  const rows = dialog.getByRole("group", { name: "First rows" }).getByRole("row");
  await dialog.getByLabel("Stream").fill("Meter");
  const text = "Zeitpunkt;Ort;Wert\n31.01.2024 08:00;Köln;1.234\n31.01.2024 09:00;Bonn;900\n";
  await choose(dialog, "meter.csv", Buffer.from(text, "latin1"));
  await expect(alert(dialog, "as the Encoding")).toContainText("Line 2");
  await dialog.getByLabel("Encoding").fill("windows-1252");
  await expect(alert(dialog, "give “point” as the Decimal mark or “comma” as the Decimal mark")).toBeVisible();
  await dialog.getByLabel("Decimal mark").selectOption("comma");
  await expect(dialog.getByText("Time: `Zeitpunkt`")).toBeVisible();
  await expect(rows.nth(1)).toHaveText(/^2024-01-31 09:00:00 CET.*Köln1234$/);
  await button(dialog, "They are in Europe/Berlin").click();
  await expect(rows.nth(1)).toContainText("2024-01-31 08:00:00 CET");
  expect((await server.call("GET", "streams/Meter")).status).toBe(404);

  await button(dialog, "Publish").click();
  await expect(dialog.getByRole("status")).toContainText("Published 2 events.");
  expect(await server.must("GET", "streams/Meter")).toMatchObject({ first_time: "2024-01-31T07:00:00Z" });
  await choose(dialog, "meter.xlsx", readFileSync("../tables/tests/files/readings.xlsx"));
  await expect(rows.nth(1)).toContainText("boiler");
  await page.keyboard.press("Escape");
  await expect(page.getByRole("row").filter({ hasText: "Meter" })).toContainText("2024-01-31 09:00:00 CET");
});

test("static data is loaded, listed, shown, replaced and deleted", async ({ page, server }) => {
  await server.serve();
  await server.open(page);
  await visit(page, "Static data");
  await expect(page.getByText("There is no static graph yet")).toBeVisible();
  await button(page, "Load data").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Graph", { exact: true }).fill("http://example.org/roads");
  await choose(dialog, "roads.csv", "id,name\n1,Ring\n2,Harbour\n");
  await button(dialog, "Load").click();
  await dialog.getByRole("link", { name: "Open the graph" }).click();
  await expect(page.getByText("4 triples")).toBeVisible();
  await expect(card(page, "Triples")).toContainText("Harbour");

  await button(page, "Load data").click();
  await choose(
    dialog,
    "roads.ttl",
    '<urn:road:1> <urn:opened> "2024-07-01T10:00:00Z"^^<http://www.w3.org/2001/XMLSchema#dateTime> .',
  );
  await dialog.getByLabel("Delete all that this graph has now").check();
  await button(dialog, "Load").click();
  await expect(dialog.getByRole("status")).toContainText("The data is loaded.");
  await page.keyboard.press("Escape");
  await expect(card(page, "Triples").getByRole("row")).toHaveText([/subject/, /2024-07-01 12:00:00 CEST/]);

  await visit(page, "Static data");
  await page.getByRole("link", { name: "http://example.org/roads" }).click();
  await expect(page.getByText("1 triple", { exact: true })).toBeVisible();
  await button(page, "Delete").click();
  await expect(dialog).toContainText("Its 1 triple will be deleted");
  await button(dialog, "Delete").click();
  await expect(page.getByText("There is no static graph yet")).toBeVisible();
});
