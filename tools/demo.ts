// `deno task demo`: walsieve at work on a segment of real WAL. It needs no PostgreSQL.

import { Buffer } from "node:buffer";
import { gunzipSync } from "node:zlib";
import { run } from "./process.ts";
import { fromRoot } from "./root.ts";

const WAL = "fixtures/demo/shop.wal.gz";
const CATALOG = ["--catalog", "fixtures/demo/shop.snapshot"];
const SECRET = "Corner Bakery";

/** Shows a command and what it prints, unless that is to go to a file. Returns its output. */
async function show(title: string, args: string[], file?: string): Promise<Uint8Array> {
  console.log(`\n# ${title}\n$ walsieve ${args.join(" ")}${file ? ` > ${file}` : ""}`);
  const result = await run(Deno.execPath(), ["run", "-A", "cli/main.ts", ...args], {
    cwd: fromRoot("."),
  });
  const lines = ((file ? "" : result.stdout) + result.stderr).trimEnd().split("\n");
  console.log((lines.length > 10 ? [...lines.slice(0, 6), "...", lines.at(-1)] : lines).join("\n"));
  return result.bytes;
}

console.log(`${WAL} is the WAL that PostgreSQL wrote for fixtures/workloads/demo.sql.`);
await show("What writes the WAL?", ["classify", WAL, ...CATALOG, "--by", "relation"]);
const sieve = ["filter", WAL, ...CATALOG];
const output = await show(
  "Sieve it, so that a standby replays only the catalogs",
  sieve,
  "filtered.wal",
);
const input = gunzipSync(Deno.readFileSync(fromRoot(WAL)));
for (const [name, bytes] of Object.entries({ input, output })) {
  const holds = Buffer.from(bytes).includes(SECRET) ? "holds" : "does not hold";
  console.log(`The ${name} has ${bytes.length} bytes and ${holds} the row value "${SECRET}".`);
}
await show("Read the rows out of it", ["changes", WAL, ...CATALOG, "-o", "tables=customer"]);
const listing = await show("A customer has gone. Who deleted it?", [
  ...["transactions", WAL, ...CATALOG, "--by", "deletes", "--top", "1", "-q"],
]);
const xid = /^ *(\d+) /m.exec(new TextDecoder().decode(listing))![1];
const undo = ["undo", WAL, ...CATALOG, "--xid", xid];
const script = await show("Write the SQL that undoes it", undo, "undo.sql");
console.log("\nThe script puts back this row, though the delete logged only its key:");
console.log(/^COPY [^]*?^\\\.$/m.exec(new TextDecoder().decode(script))![0]);
