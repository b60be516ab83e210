import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { expect } from "@playwright/test";
import { MARKUP, accessibilityFaults, alert, button, card, confirm, test as base, visit } from "./support";

/** `deadPort` hangs up on every client, and is held so that no other program can get it. */
const test = base.extend<{ deadPort: number }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  deadPort: async ({}, use) => {
    const listener = createServer((socket) => socket.destroy());
    await once(listener.listen(0, "127.0.0.1"), "listening");
    await use((listener.address() as AddressInfo).port);
    listener.close();
  },
});

test("a connector is made, edited, paused and removed", async ({ page, server, deadPort }) => {
  await server.serve();
  await server.open(page);
  await visit(page, "Connectors");
  const dialog = page.getByRole("dialog");
  const settings = dialog.getByLabel("Settings");
  await button(page, "New connector").click();
  await dialog.getByLabel("Name").fill("plant");
  await expect(settings).toHaveValue(/^brokers/);
  await dialog.getByLabel("MQTT").check();
  const starter = (await settings.inputValue()).replace(":1883", `:${deadPort}`);
  await settings.fill(`colour = 1\n${starter}`);
  await button(dialog, "Connect").click();
  await expect(alert(dialog, "colour")).toBeVisible();
  const complete = starter.replace(/^# (?=\[|\w+ = )/gm, "").replace("…", "hush-hush");
  await settings.fill(complete.replace('"alerts"', JSON.stringify(MARKUP)));
  await button(dialog, "Connect").click();

  const plant = card(page, "mqtt.plant");
  const state = plant.locator("> header .badge");
  await expect(state).toHaveText("failing");
  await expect(plant.getByRole("alert")).toBeVisible();
  await server.must("POST", "streams/Alerts/events", [{ n: 1 }, { n: 2 }]);
  await expect(plant.getByRole("row").filter({ hasText: MARKUP })).toContainText(/sink.*Alerts.*2 messages/);
  await expect(page.locator("main :is(img, script)")).toHaveCount(0);
  await page.setViewportSize({ width: 360, height: 800 });
  expect(await accessibilityFaults(page)).toEqual([]);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(360);

  await button(plant, "Edit").click();
  const shown = await settings.inputValue();
  expect(shown).not.toContain("hush-hush");
  await settings.fill(shown.replace('"bdpl"', '"other"'));
  await button(dialog, "Save").click();
  await expect(alert(dialog, "give `password` again")).toBeVisible();
  await settings.fill(shown.replace("sensors/#", "meters/#"));
  await button(dialog, "Save").click();
  await expect(plant.getByRole("table")).toContainText("meters/#");
  expect((await server.must("GET", "connectors/mqtt.plant")).secrets).toEqual(["password"]);
  await button(plant, "Edit").click();
  await confirm(page, "Forget", "without its password");
  expect((await server.must("GET", "connectors/mqtt.plant")).secrets).toEqual([]);

  await button(plant, "Pause").click();
  await expect(state).toHaveText("paused");
  await button(plant, "Resume").click();
  await expect(state).toHaveText("failing");
  await confirm(page, "Remove", "are never sent");
  await expect(page.getByText("no connector yet")).toBeVisible();
});

test("forcing the removal of a PostgreSQL connector warns of its slot", async ({ page, server, deadPort }) => {
  await server.serve();
  await server.open(page, "connectors");
  const dialog = page.getByRole("dialog");
  await button(page, "New connector").click();
  await dialog.getByLabel("Name").fill("shop");
  await dialog.getByLabel("PostgreSQL").check();
  const settings = dialog.getByLabel("Settings");
  await settings.fill((await settings.inputValue()).replace(":5432", `:${deadPort}`));
  await button(dialog, "Connect").click();
  await expect(card(page, "postgres.shop")).toContainText("public.orders");

  // Only a connector that has made its slot waits for the database, so the answers of that wait are played here.
  const removing = { ...(await server.must("GET", "connectors/postgres.shop")), state: "removing", lag: 2_500_000 };
  let isRemoving = false;
  await page.route(`${server.url}/connectors/postgres.shop`, (route) => {
    isRemoving = true;
    return route.fulfill({ status: 202, json: removing });
  });
  await page.route(`${server.url}/connectors`, (route) =>
    isRemoving ? route.fulfill({ json: [removing] }) : route.continue(),
  );
  await page.route(`${server.url}/connectors/postgres.shop?force=true`, (route) => {
    isRemoving = false;
    return route.continue();
  });
  await confirm(page, "Remove", "its replication slot is dropped");
  await expect(card(page, "postgres.shop")).toContainText("2.5 MB of WAL");
  await expect(card(page, "postgres.shop").locator("> header .badge")).toHaveText("removing");
  await confirm(page, "Remove by force", "slot stays behind in PostgreSQL");
  await expect(page.getByText("no connector yet")).toBeVisible();
});

test("a connector of the settings file cannot be edited, and only administrators see it", async ({
  page,
  server,
  deadPort,
}) => {
  await server.serveWithSettings(
    `[mqtt.plant]\nurl = "mqtt://127.0.0.1:${deadPort}"\nsinks = [{ topic = "alerts", stream = "Alerts" }]\n`,
  );
  await server.open(page, "connectors");
  await expect(card(page, "mqtt.plant")).toContainText("can be edited only there");
  await expect(button(page, "Edit")).toHaveCount(0);
  await visit(page, "Subscriptions");
  await page.getByRole("link", { name: /^mqtt:/ }).click();
  await expect(page.getByText("This queue belongs to a sink.")).toBeVisible();
  await expect(button(page, "Pause")).toHaveCount(0);

  const { token } = await server.must("POST", "users", { name: "ann" });
  await button(page, "Sign out").click();
  await page.goto("about:blank");
  await server.open(page, "connectors", token);
  await expect(alert(page, "administrator")).toBeVisible();
  await expect(page.getByRole("navigation").getByRole("link", { name: "Connectors" })).toHaveCount(0);
  await expect(button(page, "New connector")).toHaveCount(0);
});
