import assert from "node:assert/strict";
import { read, sourcesIn } from "../support/sources.ts";

Deno.test("Outside its own folder, at most three source files name ClickHouse", () => {
  const naming = [...sourcesIn("src"), ...sourcesIn("cli"), "mod.ts"]
    .filter((path) => !path.startsWith("src/destinations/clickhouse/"))
    .filter((path) => /clickhouse/i.test(read(path)));
  assert(naming.includes("src/destinations/registry.ts"));
  assert(naming.length <= 3, naming.join(", "));
});
