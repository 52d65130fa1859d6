import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { generatedPages } from "../tools/docs.ts";
import { run } from "../tools/process.ts";
import { fromRoot } from "../tools/root.ts";
import { Scratch } from "./support/fixtures.ts";
import { read, sourcesIn } from "./support/sources.ts";

Deno.test("the demo sieves its fixture, shows rows from it and undoes a delete", async () => {
  const { stdout } = await run(Deno.execPath(), ["task", "demo"], { cwd: fromRoot(".") });
  assert.match(stdout, /^shop\.public\.purchase +4,000 /m);
  assert.match(
    stdout,
    /The input has 1048576 bytes and holds .*\nThe output has 1048576 bytes and does not hold/,
  );
  assert.match(stdout, /_action\tupdate\tid\t2\tname\tHarbour Café\tvip\t1\n/);
  assert.match(stdout, /\t1\tCorner Bakery\t\{wholesale\}\tf\n\\\.\n$/);
});

Deno.test("every export has an example, and the examples compile and run", async () => {
  const exports = Array.from(read("mod.ts").matchAll(/^export [^{]*\{([^}]*)\} from "(.*)"/gm))
    .flatMap(([, names, path]) => names.match(/\b(?!type\b)\w+/g)!.map((name) => ({ name, path })));
  const hasExample = ({ name, path }) =>
    new RegExp(`@example.*\\n \\* \`\`\`ts\\n( \\*.*\\n)+export [\\w *]+ ${name}\\b`).test(
      read(path),
    );
  assert.deepEqual(exports.filter((each) => !hasExample(each)), []);
  const files = [...new Set(exports.map(({ path }) => path)), "docs/reference/library.md"];
  // Deno gives each example all of its file's exports, so unused names must be allowed.
  using scratch = new Scratch();
  const config = `${scratch.root}/deno.json`;
  Deno.writeTextFileSync(
    config,
    JSON.stringify({ imports: { "@walsieve/walsieve": fromRoot("mod.ts") } }),
  );
  const args = ["test", "-A", "--doc", "--config", config, ...files];
  const { stdout } = await run(Deno.execPath(), args, {
    cwd: fromRoot("."),
    env: { NO_COLOR: "1" },
  });
  assert(exports.length > 20 && Number(/(\d+) passed/.exec(stdout)?.[1]) >= exports.length, stdout);
});

Deno.test("docs/reference/errors.md explains every error and warning code", () => {
  const sources = [...sourcesIn("src"), ...sourcesIn("cli")].map(read).join("\n");
  const warnings = sources.matchAll(/(?:\bcode: |\bonce\(\s*)"([A-Z_]+)"/g);
  const errors = read("src/base/errors.ts").matchAll(/\| "([A-Z_]+)"/g);
  const codes = new Set([...warnings, ...errors].map(([, code]) => code));
  assert(codes.size > 50);
  assert.deepEqual(
    [...codes].filter((code) => !read("docs/reference/errors.md").includes(`\`${code}\``)),
    [],
  );
});

Deno.test("the lists of commands and of configuration keys match the command line", async () => {
  for (const [path, text] of await generatedPages()) {
    assert(read(path) === text, `${path} is out of date. Run \`deno task docs\`, and commit it`);
  }
});

const PAGES = readdirSync(fromRoot("docs"), { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".md")).map((name) => `docs/${name}`);

/** A page's text without its blocks of code. */
const proseOf = (page) => read(page).replace(/^ *```[^]*?^ *```/gm, "");

/** Where a page's links lead within the project, each as a path and an anchor. */
const linksOf = (page) =>
  Array.from(
    proseOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g),
    ([, path, anchor]) => ({ path: path ? join(dirname(page), path) : page, anchor }),
  );

/** The anchors that GitHub gives to a page's headings. */
const anchorsOf = (page) =>
  Array.from(
    proseOf(page).matchAll(/^#+ (.*)/gm),
    ([, title]) => title.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-"),
  );

Deno.test("the manual's contents list every page", () => {
  const listed = ["docs/README.md", ...linksOf("docs/README.md").map(({ path }) => path)];
  assert.deepEqual(PAGES.filter((page) => !listed.includes(page)), []);
});

Deno.test("every link and every mention of a page leads somewhere", () => {
  const isBroken = ({ path, anchor }) =>
    !existsSync(fromRoot(path)) || (anchor && !anchorsOf(path).includes(anchor));
  const links = ["README.md", "CHANGELOG.md", ...PAGES]
    .flatMap((page) => linksOf(page).map((link) => ({ page, ...link })));
  const mentions = ["src", "cli", "tools"].flatMap(sourcesIn).flatMap((page) =>
    Array.from(read(page).matchAll(/\bdocs\/[\w/-]+\.md/g), ([path]) => ({ page, path }))
  );
  assert(links.length > 100 && mentions.length > 10);
  assert.deepEqual([...links, ...mentions].filter(isBroken), []);
});
