// How the live tail fares at 10,000 events a second.

import { expect } from "@playwright/test";
import { button, card, test } from "./support";

const SECONDS = 30;

test("the tail at 10,000 events a second", async ({ page, server }) => {
  await server.demo("--rate", "10000");
  await server.open(page, "streams/Calls");
  const tail = card(page, "Live tail");
  await tail.scrollIntoViewIfNeeded();
  await expect(tail.locator("button.time")).toHaveCount(50);
  const received = async () => Number(/([\d,]+) events came/.exec(await tail.innerText())?.[1].replaceAll(",", ""));
  const before = await received();
  const { frames, ages, heap } = await page.evaluate(async (seconds) => {
    const [frames, ages, began] = [[] as number[], [] as number[], performance.now()];
    for (let last = began; last - began < seconds * 1000; last = performance.now()) {
      await new Promise(requestAnimationFrame);
      frames.push(performance.now() - last);
      const newest = document.querySelector("button.time")?.textContent;
      ages.push(Date.now() - Date.parse(`${new Date().toLocaleDateString("sv")}T${newest}`));
    }
    return {
      frames,
      ages,
      heap: (performance as unknown as { memory: { usedJSHeapSize: number } }).memory.usedJSHeapSize,
    };
  }, SECONDS);
  const rate = ((await received()) - before) / SECONDS;

  const clicks = [];
  await page.evaluate(() =>
    addEventListener("click", ({ timeStamp }) =>
      requestAnimationFrame(() =>
        setTimeout(() => (document.body.dataset.took = String(performance.now() - timeStamp))),
      ),
    ),
  );
  for (let click = 0; click < 20; click++) {
    await button(tail, click % 2 ? "Resume" : "Pause").click();
    await page.waitForTimeout(500);
    clicks.push(Number(await page.locator("body").getAttribute("data-took")));
  }
  const spread = (numbers: number[]) => {
    const at = (share: number) =>
      numbers.toSorted((a, b) => a - b)[Math.floor(share * (numbers.length - 1))].toFixed(0);
    return `median ${at(0.5)}, p99 ${at(0.99)}, most ${at(1)} ms`;
  };
  console.log(`received ${rate.toFixed(0)} events a second, with a heap of ${(heap / 1e6).toFixed(0)} MB`);
  console.log(
    `between frames: ${spread(frames)}\nage of the newest row: ${spread(ages)}\nfrom a click to its frame: ${spread(clicks)}`,
  );
});
