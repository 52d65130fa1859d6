// A source whose triggers note every value, an engine, and runs that keep a chunk store on it.

import assert from "node:assert/strict";
import { tableNames } from "../../src/destinations/clickhouse/chunks/tables.ts";
import type { ClusterOptions } from "../../tools/postgres/cluster.ts";
import { fromRoot } from "../../tools/root.ts";
import { Running } from "../run/support.ts";
import { WALSIEVE } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { ToastSite } from "../toast/support.ts";
import { Engine } from "./support.ts";

const PROGRAM = [...WALSIEVE.slice(0, -1), fromRoot("tests/clickhouse/chunk_main.ts")];

/** Makes what registers a file's tests, each on the next major. */
export function spreadFrom(offset: number) {
  return (name: string, body: (major: number, test: Deno.TestContext) => Promise<void>) =>
    testOnOneMajor(offset++, name, body);
}

export class ChunkRig implements AsyncDisposable {
  readonly #runs: Running[] = [];

  private constructor(readonly site: ToastSite, readonly engine: Engine) {}

  /** What `script` writes predates the stream. */
  static async with(major: number, script: string, options?: ClusterOptions) {
    const starting = Engine.create();
    try {
      const site = await ToastSite.with({ major, reader: "sql" }, script, options);
      return new ChunkRig(site, await starting);
    } catch (error) {
      await (await starting)[Symbol.asyncDispose]();
      throw error;
    }
  }

  /** The quoted tables of births and of tombstones. */
  get tables() {
    return tableNames(this.site.progress.outputs.chunks!.store).map((name) => `db.${name}`);
  }

  start(...more: string[]) {
    const { site, engine } = this;
    const args = site.args(
      "stream",
      "--file",
      site.file,
      "--clickhouse",
      engine.url("db"),
      // Lines are compared with what triggers have noted, and no trigger fires for a rewrite.
      ...["-o", "plugin-exact"],
      ...more,
    );
    this.#runs.push(new Running(args, PROGRAM));
    return this.#runs.at(-1)!;
  }

  async catchUp(...more: string[]) {
    const run = this.start("--endpos", "now", ...more);
    assert.equal(await run.exited, 0, run.log);
    return run;
  }

  /** Every chunk in the store, in a form that {@link sourceChunks} has too. */
  async storedChunks() {
    const text = await this.engine.sql(
      `SELECT concatWithSeparator('|', toString(relation), toString(value_id), toString(sequence),
        toString((block, line)), lower(hex(MD5(data)))) FROM ${this.tables[0]} FINAL`,
    );
    return text.split("\n").filter(Boolean).sort();
  }

  async sourceChunks(...names: string[]) {
    const selects = names.map((name) =>
      `SELECT 'SELECT tableoid, chunk_id, chunk_seq, ctid, md5(chunk_data) FROM ' ||
        reltoastrelid::regclass FROM pg_class WHERE oid = '${name}'::regclass \\gexec\n`
    );
    return (await this.site.sql(selects.join(""))).split("\n").filter(Boolean).sort();
  }

  /** After a run that reclaims, the store has the live chunks of these tables and nothing else. */
  async assertReclaimedTo(names: string[], ...flags: string[]) {
    // The first run marks what was dropped, and the second delivers a commit from after that.
    for (let run = 0; run < 2; run++) {
      await this.site.sql("INSERT INTO public.mark VALUES (0)");
      await this.catchUp(...flags);
    }
    assert.deepEqual(await this.storedChunks(), await this.sourceChunks(...names));
    assert.equal(await this.engine.sql(`SELECT count() FROM ${this.tables[1]}`), "0");
  }

  async [Symbol.asyncDispose]() {
    for (const run of this.#runs) await run[Symbol.asyncDispose]();
    await Promise.all([this.engine[Symbol.asyncDispose](), this.site[Symbol.asyncDispose]()]);
  }
}
