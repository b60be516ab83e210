import { expect } from "@playwright/test";
import { PAGES, accessibilityFaults, button, card, settle, test } from "./support";

test("in the demo every query fires, and each example works as it is", async ({ page, server }) => {
  await server.demo();
  await server.open(page);
  await expect(page.locator(".node.query")).toHaveText(Array(5).fill(/[a-z][1-9]\d* result/));

  await page.goto(`${server.url}/#/queries?new=&stream=Heartbeats`);
  const starters = {
    Filter: "Notable",
    Sequence: "Repeated",
    Absence: "Silence",
    Aggregate: "?average",
    "With history": "earlierEvents",
  };
  for (const [name, found] of Object.entries(starters)) {
    await button(page, name).click();
    await expect(page.locator(".cm-content")).toContainText(found);
    await expect(async () => {
      await button(page, "Try on history").click();
      await expect(card(page, "Trial").getByRole("table")).toContainText(found, { timeout: 3000 });
    }).toPass();
    await expect(page.getByText("valid", { exact: true })).toBeVisible();
  }

  await page.goto(`${server.url}/#/history?stream=Heartbeats`);
  for (const [name, column] of Object.entries({
    "Latest events": "?load",
    "By key": "?average",
    "By minute": "?minute",
  })) {
    await button(page, name).click();
    await settle(page);
    await expect(page.locator(".cm-line").getByText(column).first()).toBeVisible();
    await button(page, "Run").click();
    await expect(card(page, "Answer").getByRole("columnheader", { name: column })).toBeVisible();
  }
  await page.getByLabel("Chart").check();
  await expect(page.getByRole("img", { name: "count over time" }).locator("canvas")).toBeVisible();
});

for (const [colorScheme, width] of [
  ["light", 1360],
  ["dark", 360],
] as const) {
  test(`each page is accessible and fits, ${colorScheme} and ${width} wide`, async ({ page, server }) => {
    await server.demo();
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    await page.setViewportSize({ width, height: 800 });
    await server.open(page);
    await expect(page.locator("html")).toHaveAttribute("data-theme", colorScheme);
    for (const place of PAGES) {
      await page.goto(`${server.url}/#/${place}`);
      await settle(page);
      expect.soft(await accessibilityFaults(page), place).toEqual([]);
      expect.soft(await page.evaluate(() => document.documentElement.scrollWidth), place).toBeLessThanOrEqual(width);
    }
  });
}
