import assert from "node:assert/strict";
import { dirname, join } from "node:path";
import { read, sourcesIn } from "./support/sources.ts";

/** The first column of the table of folders. Each may import those above it. */
const LAYERS = Array.from(
  read("docs/internals/architecture.md").matchAll(/^\| `(src\/\w+|cli)` /gm),
  ([, folder]) => folder,
);
/** These import nothing, so that every folder can use them. */
const SHARED = ["src/wal/lsn.ts", "deno.json"];

const imports = new Map([...sourcesIn("src"), ...sourcesIn("cli")].map((file) => [
  file,
  Array.from(
    read(file).matchAll(
      /^(?:import|export) (type )?(?:[^;"]*?from )?"(\.[^"]+)"|import\("(\.[^"]+)"\)/gm,
    ),
    ([, type, path, lazy]) => ({ path: join(dirname(file), path ?? lazy), isType: Boolean(type) }),
  ),
]));

const layerOf = (file: string) => LAYERS.findIndex((folder) => file.startsWith(`${folder}/`));

Deno.test("imports point up the table of folders", () => {
  assert(LAYERS.length > 10 && imports.get("cli/program.ts")!.length > 5);
  assert.deepEqual([...imports.keys()].filter((f) => layerOf(f) < 0 && !SHARED.includes(f)), []);
  const wrong = [...imports].flatMap(([file, targets]) =>
    targets.filter(({ path }) =>
      !SHARED.includes(path) && (layerOf(path) < 0 || layerOf(path) > layerOf(file))
    ).map(({ path }) => `${file} imports ${path}`)
  );
  assert.deepEqual(wrong, []);
});

Deno.test("no module needs itself to load, and every one is reached from an entry", () => {
  const reached = new Set<string>();
  const visit = (file: string, chain: string[]) => {
    assert(!chain.includes(file), [...chain, file].join(" imports "));
    if (reached.has(file)) return;
    reached.add(file);
    for (const { path, isType } of imports.get(file) ?? []) {
      if (isType) pending.push(path);
      else visit(path, [...chain, file]);
    }
  };
  const exported = Array.from(read("mod.ts").matchAll(/"\.\/([^"]+)"/g), ([, path]) => path);
  const workers = [...imports.keys()].filter((file) => /worker\.[jt]s$/.test(file));
  const pending = ["cli/main.ts", ...exported, ...workers];
  for (let file; (file = pending.pop());) visit(file, []);
  assert.deepEqual([...imports.keys()].filter((file) => !reached.has(file)), []);
});
