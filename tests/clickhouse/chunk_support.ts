// A source whose triggers note every value, an engine, and runs that keep a chunk store on it.

import assert from "node:assert/strict";
import { tableNames } from "../../src/destinations/clickhouse/chunks/tables.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import type { ClusterOptions } from "../../tools/postgres/cluster.ts";
import { Running } from "../run/support.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { type Counts, ToastSite } from "../toast/support.ts";
import { ANY_NAME } from "./replica.ts";
import { Engine } from "./support.ts";

/** A log shows every update with its value, where a table would show only the last. */
export const asLogs = (...names: string[]) => ["--append-only", names.join(), ...ANY_NAME];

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
    const args = ["--clickhouse", engine.url("db"), "--exclude-table", "seen", ...more];
    this.#runs.push(new Running(site.args("stream", ...args)));
    return this.#runs.at(-1)!;
  }

  /** Returns a daemon's counters once they take in all that the source has written. */
  async counts(daemon: Running) {
    const { site } = this;
    const lsn = parseLsn(await site.lsn())!;
    await site.sql("INSERT INTO public.mark VALUES (0)");
    await daemon.reaches("the status", () => parseLsn(site.published.read_lsn!)! > lsn);
    return site.published.toast as unknown as Required<Counts>;
  }

  /** The logs have each update that the source's triggers have noted, once and with its value. */
  async compare() {
    const { site, engine } = this;
    const logs = await engine.sql(`SELECT table FROM system.columns WHERE database = 'db'
      AND name IN ('_action', 'body') GROUP BY table HAVING count() = 2`);
    const selects = logs.split("\n").map((name) =>
      `SELECT concat(id, ' update ', n, ' ', ifNull(lower(hex(MD5(body))), 'NULL'))
      FROM db.${name} FINAL WHERE _action = 'update'`
    );
    const found = await engine.sql(selects.join(" UNION ALL "));
    const noted = await site.sql(`SELECT substring(line, ' (\\d+ update .*)') FROM public.seen
      WHERE line ~ ' update '`);
    assert(noted !== "", "the source has updated nothing");
    assert.deepEqual(found.split("\n").sort(), noted.split("\n").sort());
  }

  /** The table has the source's values, and the last run has had to read none from the source. */
  async assertServed(name = "t") {
    const { site, engine } = this;
    assert.equal(
      await engine.sql(`SELECT concat(id, '|', n, '|', lower(hex(MD5(body)))) FROM db.${name} FINAL
        WHERE NOT _is_deleted ORDER BY id`),
      await site.sql(`SELECT id, n, md5(body) FROM ${name} ORDER BY id`),
    );
    assert.equal(site.published.clickhouse.refetched_rows, 0);
    assert.doesNotMatch(this.#runs.at(-1)!.log, /loaded again/);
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
