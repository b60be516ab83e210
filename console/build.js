// Makes dist/, which is committed so that building the program takes no Node. With --check it only compares.

import { existsSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import process from "node:process";
import { build } from "esbuild";

const { outputFiles, metafile } = await build({
  entryPoints: { console: "src/main.tsx" },
  outdir: "dist",
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome111", "firefox115", "safari16.4"],
  legalComments: "none",
  banner: { js: "/* The libraries in this file, and their licences: licences.txt */" },
  metafile: true,
  write: false,
});

/** @param {string} folder */
function licenceOf(folder) {
  const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const file = readdirSync(folder)
    .sort()
    .find((file) => /^licen[cs]e/i.test(file));
  if (!file) throw new Error(`${name} has no licence file`);
  return `${name} ${version}\n\n${readFileSync(`${folder}/${file}`, "utf8").trim()}\n`;
}

const folders = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const files = new Map([
  ...outputFiles.map((file) => [file.path.split(/[\\/]/).at(-1), file.text]),
  ...["index.html", "icon.svg"].map((name) => [name, readFileSync(`src/${name}`, "utf8")]),
  [
    "licences.txt",
    [...new Set(folders)]
      .sort()
      .map(licenceOf)
      .join(`\n${"-".repeat(80)}\n\n`),
  ],
]);

mkdirSync("dist", { recursive: true });
for (const [name, text] of files) {
  const path = `dist/${name}`;
  if (existsSync(path) && readFileSync(path, "utf8") === text) continue;
  if (process.argv.includes("--check")) {
    process.stderr.write(`console/${path} does not match its sources: run \`npm run build\` in console/\n`);
    process.exitCode = 1;
  } else {
    writeFileSync(path, text);
  }
}
