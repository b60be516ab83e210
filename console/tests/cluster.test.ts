import { spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { expect } from "@playwright/test";
import { PREFIXES, Server, button, card, test } from "./support";

test("the cluster's page shows its nodes and lanes, and forgets a node that is gone", async ({ page, server }) => {
  const other = new Server();
  const env = { PATH: `${process.env.PATH}:/usr/sbin` };
  const nats = spawn(
    "nats-server",
    ["--addr", "127.0.0.1", "--port", "-1", "--jetstream", "--store_dir", `${other.folder}/nats`],
    { env },
  );
  try {
    const address = await new Promise<string>((resolve, reject) => {
      nats
        .on("error", reject)
        .stderr.on("data", (chunk) => /client connections on (\S+)/.exec(chunk)?.slice(1).forEach(resolve));
    });
    await server.serve("--nats", address, "--node", "first");
    await other.serve("--nats", address, "--node", "second");
    for (const id of ["p", "q"])
      await other.must("PUT", `queries/${id}`, `${PREFIXES}SELECT * { EVENT ?a { ?x :stream s:In\\#stream } }`);
    await server.open(page, "cluster");
    await expect(card(page, "Nodes").getByRole("row")).toHaveText([/Node/, /first.*upleads110/, /second.*up110/]);
    await page.screenshot({ path: "test-results/cluster.png" });
    await other.stop();
    await expect(card(page, "Lanes").getByRole("row")).toHaveText([/Lane/, /shard 1first/, /shard 2first/]);
    await button(page, "Forget").click();
    await button(page.getByRole("dialog"), "Forget").click();
    await expect(card(page, "Nodes").getByRole("row")).toHaveCount(2);
  } finally {
    await Promise.all([server.stop(), other.stop()]);
    if (nats.kill()) await once(nats, "exit");
    rmSync(other.folder, { recursive: true });
  }
});
