import assert from "node:assert/strict";
import { concat } from "../../../src/base/bytes.ts";
import { restore, type RestoreJob } from "../../../src/commands/restore.ts";
import type { Target } from "../../../src/restore/target.ts";
import type { Cluster } from "../../../tools/postgres/cluster.ts";
import { xidOf } from "../support.ts";

/** One database of a cluster that has a backup, in which mistakes are made and taken back. */
export class Scene {
  constructor(readonly cluster: Cluster, readonly backup: string, readonly database: string) {}

  sql(script: string) {
    return this.cluster.sql(script, this.database);
  }

  /** Runs statements in one transaction, and returns the target just before it. */
  async mistake(statements: string) {
    const xid = await xidOf(this.cluster, statements, this.database);
    await this.cluster.switchWal();
    return { kind: "xid", xid } as const;
  }

  async script(target: Target, tablePatterns: string[], options: Partial<RestoreJob> = {}) {
    const parts: Uint8Array[] = [];
    const summary = await restore({
      backup: this.backup,
      input: { inputs: [this.cluster.archive] },
      database: this.database,
      target,
      tablePatterns,
      format: "sql",
      memoryBytes: 2 ** 24,
      log: { info() {}, warn() {} },
      write: (bytes) => parts.push(bytes.slice()),
      ...options,
    });
    return { bytes: concat(parts), summary: summary.join("\n") };
  }

  /** Pipes a script to psql, with no option but those given. */
  psql(script: Uint8Array, ...args: string[]) {
    const options = { input: script, check: false };
    return this.cluster.tool("psql", ["-X", "-d", this.database, "-f", "-", ...args], options);
  }

  /** Runs a script that must succeed without a word. */
  async run(script: Uint8Array, ...args: string[]) {
    const { code, stdout, stderr } = await this.psql(script, ...args);
    assert.deepEqual({ code, stdout, stderr }, { code: 0, stdout: "COMMIT\n", stderr: "" });
  }

  /** What pg_dump prints, as lines, without the values of sequences, which a recovery moves on. */
  async dump(...args: string[]) {
    const { cluster } = this;
    const all = ["-d", this.database, "-E", "UTF8", "--load-via-partition-root", ...args];
    const { stdout } = await cluster.tool("pg_dump", all);
    return stdout.split("\n").filter((line) =>
      !/^(\\(un)?restrict|SELECT pg_catalog.setval)/.test(line)
    );
  }

  /** The definitions in their order, and the rows in any. */
  async state() {
    const [definitions, rows] = await Promise.all([this.dump("-s"), this.dump("-a")]);
    return { definitions, rows: rows.sort() };
  }
}
