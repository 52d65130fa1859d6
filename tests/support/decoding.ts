// A source with a snapshot and a test_decoding slot, and our changes in test_decoding's words.

import assert from "node:assert/strict";
import { ChangeStream, openCatalog } from "../../mod.ts";
import type { ChangeOptions } from "../../src/decode/change_stream.ts";
import { changes, type ChangesJob } from "../../src/commands/changes.ts";
import { statelessLines } from "../../src/destinations/lines/configure.ts";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { Deltaflood } from "../../src/formats/deltaflood.ts";
import type { FormatOptions } from "../../src/formats/options.ts";
import { Wal2json } from "../../src/formats/wal2json.ts";
import { connect, type Connection } from "../../src/pg/connection.ts";
import { concat } from "../../src/base/bytes.ts";
import { Cluster, type ClusterOptions } from "../../tools/postgres/cluster.ts";
import { asTestDecoding, changesInPluginLine } from "../../tools/regress/plugin_wording.ts";

/** 16 kB of hex for `big(500)`, which is stored out of line. */
export const BIG = `CREATE FUNCTION big(k int) RETURNS text LANGUAGE sql
  AS $$ SELECT string_agg(md5(g || '/' || k), '') FROM generate_series(1, k) g $$;`;

export class Source implements AsyncDisposable {
  readonly snapshot: string;
  readonly #sessions: Connection[] = [];
  database = "postgres";

  constructor(readonly cluster: Cluster) {
    this.snapshot = `${cluster.folder}/snapshot`;
  }

  static async create(major: number, options: ClusterOptions = {}) {
    return new Source(await Cluster.create(major, { archive: true, ...options }));
  }

  /** Starts afresh from here, for walsieve and for the plugin. */
  async attach(plugin = "test_decoding") {
    await this.sql(
      `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT temporary;
      SELECT pg_create_logical_replication_slot('oracle', '${plugin}')`,
    );
    await this.takeSnapshot();
  }

  async takeSnapshot() {
    await takeSnapshot(this.cluster.conninfo(this.database), this.snapshot, { force: false });
  }

  sql(script: string) {
    return this.cluster.sql(script, this.database);
  }

  async session() {
    const connection = await connect(this.cluster.conninfo(this.database));
    this.#sessions.push(connection);
    await connection.query("SET search_path = public");
    return connection;
  }

  /** What the slot's plugin prints, a string for each message. */
  async pluginOutput(options: FormatOptions = {}) {
    const list = Object.entries(options).flat().map((word) => `, '${word}'`).join("");
    const hex = await this.sql(
      `SELECT encode(data, 'hex') FROM pg_logical_slot_peek_binary_changes('oracle', NULL, NULL${list})`,
    );
    return hex.split("\n").filter(Boolean).map((line) =>
      new TextDecoder().decode(Uint8Array.fromHex(line))
    );
  }

  /** The lines that pg_recvlogical prints with these values of `-o`. The slot stays where it is. */
  async streamedByPlugin(options: string[]) {
    const end = await this.sql(`SELECT pg_copy_logical_replication_slot('oracle', 'copy') \\gset
      SELECT pg_current_wal_flush_lsn()`);
    const args = ["-d", this.database, "-S", "copy"];
    const start = [
      "--start",
      "-n",
      "-f",
      "-",
      "-E",
      end,
      ...options.flatMap((each) => ["-o", each]),
    ];
    const { stdout } = await this.cluster.tool("pg_recvlogical", [...args, ...start]);
    await this.cluster.waitFor(
      "SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'copy'",
    );
    await this.cluster.tool("pg_recvlogical", [...args, "--drop-slot"]);
    return stdout.split("\n").slice(0, -1);
  }

  /** The archive's segments, end to end. */
  async wal() {
    await this.cluster.switchWal();
    const names = [...Deno.readDirSync(this.cluster.archive)].map(({ name }) => name).filter((
      name,
    ) => name.length === 24);
    return ReadableStream.from(
      names.sort().values().map((name) => Deno.readFileSync(`${this.cluster.archive}/${name}`)),
    );
  }

  async batches(options: Partial<ChangeOptions> = {}) {
    const catalog = await openCatalog(this.snapshot);
    return (await this.wal()).pipeThrough(new ChangeStream({ catalog, ...options }));
  }

  async changes(options: Partial<ChangeOptions> = {}) {
    return (await Array.fromAsync(await this.batches(options))).flatMap((batch) => [...batch]);
  }

  /** Runs the `changes` job in this process. A fault is thrown with `printed` on it. */
  async print(
    formatOptions: FormatOptions = {},
    { json = false, ...job }: Partial<
      & ChangesJob["input"]
      & ChangesJob["commits"]
      & ChangesJob["decoding"]
      & Pick<ChangesJob, "catalog">
      & { json: boolean; write(bytes: Uint8Array): void }
    > = {},
  ) {
    await this.cluster.switchWal();
    const parts: Uint8Array[] = [];
    const warnings: string[] = [];
    const onWarning = ({ code, message }: { code: string; message: string }) =>
      void warnings.push(`${code}: ${message}`);
    const catalog = job.catalog ?? await openMirror(this.snapshot, {});
    const text = () => new TextDecoder().decode(concat(parts));
    const output = statelessLines(
      { format: new (json ? Wal2json : Deltaflood)(formatOptions, onWarning) },
      job.write ?? ((bytes) => void parts.push(bytes.slice())),
    );
    const result = await changes({
      input: { inputs: [this.cluster.archive], onWarning, ...job },
      catalog,
      commits: { database: catalog.database!, ...job },
      output,
      decoding: job,
      log: { info() {}, warn: onWarning },
    }).catch((error) => Promise.reject(Object.assign(error, { printed: text() })));
    return {
      ...result,
      text: text(),
      bytes: concat(parts),
      lines: text().split("\n").slice(0, -1),
      warnings,
    };
  }

  /** Compares every transaction, row and value with test_decoding's, and returns how many rows. */
  async assertEqualsTestDecoding(options: Partial<ChangeOptions> = {}) {
    const ours: string[] = [];
    const asPlugin = { rewrites: false, followDdl: false, oldRows: false, ...options };
    for await (const batch of await this.batches(asPlugin)) {
      const { xid } = batch.transaction;
      for (const change of batch) {
        if (change.action === "message") continue;
        ours.push(
          ...asTestDecoding(change, xid, this.cluster.major).map((line) => `${xid} ${line}`),
        );
      }
    }
    let xid = "";
    const theirs = (await this.pluginOutput()).flatMap((line) => {
      if (line.startsWith("BEGIN")) xid = line.slice(6);
      return line.startsWith("table ")
        ? changesInPluginLine(line).map((one) => `${xid} ${one}`)
        : [];
    });
    for (const [index, line] of theirs.entries()) {
      assert.equal(ours[index], line, `change ${index}`);
    }
    assert.equal(ours.length, theirs.length);
    return ours.length;
  }

  async [Symbol.asyncDispose]() {
    for (const session of this.#sessions) await session.close();
    await this.cluster[Symbol.asyncDispose]();
  }
}
