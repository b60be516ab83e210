import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

const onPath = (process.env.PATH ?? "")
  .split(delimiter)
  .flatMap((folder) => ["chromium", "chromium-browser", "google-chrome"].map((name) => join(folder, name)));

export default defineConfig({
  testDir: "tests",
  workers: 1,
  reporter: "list",
  // No test measures time. These only end one that would otherwise hang.
  timeout: 180_000,
  expect: { timeout: 40_000 },
  use: {
    viewport: { width: 1360, height: 860 },
    actionTimeout: 40_000,
    launchOptions: {
      executablePath: process.env.CHROMIUM ?? onPath.find(existsSync),
      args: ["--disable-background-networking", "--disable-component-update", "--disable-quic"],
    },
  },
  projects: [
    { name: "tests", testMatch: "*.test.ts" },
    { name: "bench", testMatch: "*.bench.ts" },
    { name: "screenshots", testMatch: "screenshots.ts" },
  ],
});
