// `deno task soak [OPTION...] FOLDER...` streams real schemas to ClickHouse under writes, maintenance,
// kills and outages, and then compares the two ends. See docs/internals/testing.md.

import { existsSync } from "node:fs";
import { parseArgs } from "node:util";
import { Engine } from "../clickhouse/engine.ts";
import { Cluster } from "../postgres/cluster.ts";
import { debianWith } from "../postgres/install.ts";
import { Soak } from "./soak.ts";

const { values, positionals: folders } = parseArgs({
  args: Deno.args,
  options: {
    "wal-level": { type: "string", default: "replica" },
    rounds: { type: "string", default: "3" },
    seconds: { type: "string", default: "120" },
    rate: { type: "string", default: "50" },
    keep: { type: "boolean" },
  },
  allowPositionals: true,
});
const [rounds, seconds, rate] = [values.rounds, values.seconds, values.rate].map(Number);
const isValid = ["replica", "logical"].includes(values["wal-level"]) &&
  [rounds, seconds, rate].every((value) => value > 0) && folders.every((each) => existsSync(each));
if (!isValid) {
  console.error(
    "Usage: deno task soak [--wal-level replica|logical] [--rounds N] [--seconds N] [--rate N] " +
      "[--keep] FOLDER...",
  );
  Deno.exit(2);
}

const cluster = await Cluster.create(15, {
  bin: await debianWith("postgis", "pg_repack", "pg_partman"),
  segmentMegabytes: 16,
  settings: {
    wal_level: values["wal-level"],
    autovacuum: "on",
    autovacuum_naptime: "10s",
    checkpoint_timeout: "30s",
  },
});
const engine = await Engine.create();
const soak = new Soak({ cluster, engine, database: "copy" }, { rounds, seconds, rate });
for (const signal of ["SIGINT", "SIGTERM"] as const) {
  Deno.addSignalListener(signal, () => soak.interrupt());
}
try {
  await soak.prepare(folders);
  await soak.run();
} finally {
  soak.tally.print();
  if (values.keep) {
    await Promise.allSettled([cluster.stop(), engine.kill()]);
    console.log(`Kept ${cluster.folder} and ${engine.folder}`);
  } else await Promise.all([cluster[Symbol.asyncDispose](), engine[Symbol.asyncDispose]()]);
}
Deno.exit(soak.tally.has("failures") ? 1 : 0);
