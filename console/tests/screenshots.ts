// Takes the pictures in docs/, and one of each page in each look under test-results/.

import { expect } from "@playwright/test";
import { PAGES, button, card, settle, test } from "./support";

test("screenshots", async ({ page, server }) => {
  await server.demo();
  await server.open(page);
  // Until the charts are full.
  await page.waitForTimeout(62_000);
  const take = async (path: string, place?: string) => {
    if (place !== undefined) await page.goto(`${server.url}/#/${place}`);
    await settle(page);
    await page.waitForTimeout(1200);
    await page.screenshot({ path, fullPage: !path.includes("docs") });
  };
  await page.setViewportSize({ width: 1360, height: 940 });
  await take("../docs/overview.png", "");
  await take("../docs/query.png", "queries/sim-swap-fraud");
  for (const [colorScheme, width] of [
    ["light", 1360],
    ["dark", 1360],
    ["light", 390],
  ] as const) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 860 });
    const file = (name: string) =>
      `test-results/${colorScheme}-${width}/${name.replace(/\W+/g, "-") || "overview"}.png`;
    for (const place of PAGES) await take(file(place), place);
    await page.goto(`${server.url}/#/history`);
    await button(page, "By key").click();
    await expect(page.locator(".cm-content")).toContainText("GROUP BY");
    await button(page, "Run").click();
    await card(page, "Answer").getByLabel("Chart").check();
    await take(file("history-chart"));
  }
});
