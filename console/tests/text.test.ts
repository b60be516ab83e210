import { expect } from "@playwright/test";
import { MARKUP, PREFIXES, button, card, test, visit, write } from "./support";

const STREAM = encodeURIComponent(MARKUP);

test("HTML and script show as text, wherever users' text shows", async ({ page, server }) => {
  await server.serve();
  const shows = async (within = page.getByRole("main")) => {
    await expect(within).toContainText(MARKUP);
    await expect(page.locator("main :is(img, script), a:not([href^='#/'])")).toHaveCount(0);
  };
  await server.must("PUT", `streams/${STREAM}`, { description: MARKUP });
  await server.must(
    "PUT",
    `queries/${STREAM}`,
    `${PREFIXES}CONSTRUCT { :e :stream s:Out\\#stream ; ex:note ?note } { EVENT ?a { ?x ex:note ?note ; ex:link ?link } }`,
  );
  await server.must("PUT", `subscriptions/${STREAM}`, { stream: MARKUP });
  await server.open(page, `streams/${STREAM}`);
  await expect(card(page, "Live tail").getByText("live", { exact: true })).toBeVisible();
  await server.must(
    "POST",
    `streams/${STREAM}/events`,
    `${PREFIXES}[] a ex:${STREAM.replace(/[()]/g, "\\$&")} ; ex:note "${MARKUP}" ; ex:n 1 ; ex:link <javascript:alert(3)> .`,
  );

  await shows(card(page, "Live tail"));
  await shows(card(page, "Schema seen"));
  await card(page, "Live tail").getByRole("row").last().click();
  await shows(page.getByRole("dialog"));
  await page.keyboard.press("Escape");
  for (const section of ["Overview", "Streams", "Subscriptions", "Queries"]) {
    await visit(page, section);
    await shows();
  }
  await page.getByRole("link", { name: MARKUP }).click();
  await shows(card(page, "Latest match"));

  await visit(page, "History");
  await write(page, `${PREFIXES}SELECT ?note ?time ?n { ?e ex:note ?note ; ex:n ?n ; :endTime ?time }`);
  await button(page, "Run").click();
  await shows(card(page, "Answer"));
  await page.getByLabel("Chart").check();
  await shows(page.locator(".u-legend"));
});

test("the page's policy stops markup and script that did get in", async ({ server, browser }) => {
  await server.serve();
  const page = await browser.newPage();
  await server.open(page);
  await expect(page.evaluate((markup) => (document.body.innerHTML = markup), MARKUP)).rejects.toThrow("TrustedHTML");
  await expect(page.evaluate(() => (document.createElement("script").text = "1"))).rejects.toThrow("TrustedScript");
  expect(page.url()).not.toContain(server.token);
  await page.close();
});
