import { concat } from "../../src/base/bytes.ts";
import { restore, type RestoreJob } from "../../src/commands/restore.ts";
import type { Target } from "../../src/restore/target.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";

/** Runs `restore` in this process, and returns what it prints. The format is CSV unless given. */
export async function restored(
  backup: string,
  inputs: string[],
  table: string,
  target: Target,
  options: Partial<RestoreJob> = {},
) {
  const parts: Uint8Array[] = [];
  await restore({
    backup,
    input: { inputs },
    database: "postgres",
    target,
    tablePatterns: [table],
    format: "csv",
    memoryBytes: 2 ** 24,
    log: { info() {}, warn() {} },
    write: (bytes) => parts.push(bytes.slice()),
    ...options,
  });
  return new TextDecoder().decode(concat(parts));
}

/** A table's rows in the order of its pages. With no backslash in them, `restore` prints just this. */
export async function csvOf(cluster: Cluster, table: string, database = "postgres") {
  const copy = `COPY (SELECT * FROM ${table}) TO STDOUT (FORMAT csv, HEADER)`;
  return await cluster.sql(`SET synchronize_seqscans = off; ${copy}`, database) + "\n";
}

/** A real point-in-time recovery of a copy of a backup, promoted at its target. */
export async function recoverTo(source: Cluster, backup: string, target: Record<string, string>) {
  const copy = new Cluster(source.major, source.bin);
  try {
    await run("cp", ["-RpL", backup, copy.data]);
    // The copy of a tablespace lies where its link did.
    copy.configure({ allow_in_place_tablespaces: "on", archive_mode: "off", hot_standby: "off" });
    copy.configure({ restore_command: `cp ${source.archive}/%f %p`, ...target });
    copy.configure({ recovery_target_action: "promote" });
    Deno.writeTextFileSync(`${copy.data}/recovery.signal`, "");
    await copy.start();
    while (!/ready to accept connections|shut down/.test(copy.log())) {
      await new Promise((resolve) => setTimeout(resolve, 20));
    }
    return copy;
  } catch (error) {
    await copy[Symbol.asyncDispose]();
    throw error;
  }
}

/** Runs statements in one transaction, and returns its xid. */
export async function xidOf(cluster: Cluster, sql: string, database = "postgres") {
  const output = await cluster.sql(`BEGIN; ${sql}; SELECT pg_current_xact_id(); COMMIT`, database);
  return Number(output.split("\n").at(-1));
}
