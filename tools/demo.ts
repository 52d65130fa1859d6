// `deno task demo`: walsieve at work on a segment of real WAL. It needs no PostgreSQL.

import { Buffer } from "node:buffer";
import { gunzipSync } from "node:zlib";
import { run } from "./process.ts";
import { fromRoot } from "./root.ts";

const WAL = "fixtures/demo/shop.wal.gz";
const CATALOG = ["--catalog", "fixtures/demo/shop.snapshot"];
const SECRET = "Corner Bakery";

/** Shows a command and what it prints, and returns its output. */
async function show(title: string, args: string[], isBinary = false): Promise<Uint8Array> {
  console.log(`\n# ${title}\n$ walsieve ${args.join(" ")}${isBinary ? " > filtered.wal" : ""}`);
  const result = await run(Deno.execPath(), ["run", "-A", "cli/main.ts", ...args], {
    cwd: fromRoot("."),
  });
  const lines = ((isBinary ? "" : result.stdout) + result.stderr).trimEnd().split("\n");
  console.log((lines.length > 10 ? [...lines.slice(0, 6), "...", lines.at(-1)] : lines).join("\n"));
  return result.bytes;
}

console.log(`${WAL} is the WAL that PostgreSQL wrote for fixtures/workloads/demo.sql.`);
await show("What writes the WAL?", ["classify", WAL, ...CATALOG, "--by", "relation"]);
const sieve = ["filter", WAL, ...CATALOG];
const output = await show("Sieve it, so that a standby replays only the catalogs", sieve, true);
const input = gunzipSync(Deno.readFileSync(fromRoot(WAL)));
for (const [name, bytes] of Object.entries({ input, output })) {
  const holds = Buffer.from(bytes).includes(SECRET) ? "holds" : "does not hold";
  console.log(`The ${name} has ${bytes.length} bytes and ${holds} the row value "${SECRET}".`);
}
await show("Read the rows out of it", ["changes", WAL, ...CATALOG, "-o", "tables=customer"]);
await show("What was deleted, and when?", [
  ...["changes", WAL, ...CATALOG, "-q", "--format", "wal2json"],
  ...["-o", "actions=delete", "-o", "include-timestamp", "-o", "include-transaction=off"],
]);
