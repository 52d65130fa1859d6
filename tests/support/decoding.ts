// A source with a snapshot and a test_decoding slot, and our changes in test_decoding's words.

import assert from "node:assert/strict";
import {
  type Change,
  type ChangeOptions,
  ChangeStream,
  openCatalog,
  type RowValues,
  type TableShape,
  UNCHANGED,
} from "../../mod.ts";
import { formatType, nameOfBytes, quoteName, TypeOid } from "../../src/catalog/sql_names.ts";
import { changes, type ChangesJob } from "../../src/jobs/changes.ts";
import { takeSnapshot } from "../../src/jobs/snapshot.ts";
import { openMirror } from "../../src/seed/open_catalog.ts";
import { Deltaflood } from "../../src/sinks/deltaflood.ts";
import type { FormatOptions } from "../../src/sinks/options.ts";
import { Wal2json } from "../../src/sinks/wal2json.ts";
import { connect, type Connection } from "../../src/source/connection.ts";
import { concat } from "../../src/wal/bytes.ts";
import { Cluster, type ClusterOptions } from "../../tools/postgres/cluster.ts";

/** 16 kB of hex for `big(500)`, which is stored out of line. */
export const BIG = `CREATE FUNCTION big(k int) RETURNS text LANGUAGE sql
  AS $$ SELECT string_agg(md5(g || '/' || k), '') FROM generate_series(1, k) g $$;`;

const BARE_TYPES: number[] = [
  TypeOid.int2,
  TypeOid.int4,
  TypeOid.int8,
  TypeOid.oid,
  TypeOid.float4,
  TypeOid.float8,
  TypeOid.numeric,
];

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
  async pluginOutput(options: Record<string, string | boolean> = {}) {
    const list = Object.entries(options).flat().map((word) => `, '${word}'`).join("");
    const hex = await this.sql(
      `SELECT encode(data, 'hex') FROM pg_logical_slot_peek_binary_changes('oracle', NULL, NULL${list})`,
    );
    return hex.split("\n").filter(Boolean).map((line) =>
      new TextDecoder().decode(Uint8Array.fromHex(line))
    );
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
    { json = false, ...job }: Partial<ChangesJob> & { json?: boolean } = {},
  ) {
    await this.cluster.switchWal();
    const parts: Uint8Array[] = [];
    const warnings: string[] = [];
    const onWarning = ({ code, message }: { code: string; message: string }) =>
      void warnings.push(`${code}: ${message}`);
    const catalog = job.catalog ?? await openMirror(this.snapshot, {});
    const text = () => new TextDecoder().decode(concat(parts));
    const result = await changes({
      inputs: [this.cluster.archive],
      catalog,
      database: catalog.database!,
      format: new (json ? Wal2json : Deltaflood)(formatOptions, onWarning),
      write: (bytes) => void parts.push(bytes.slice()),
      onWarning,
      ...job,
    }).catch((error) => Promise.reject(Object.assign(error, { printed: text() })));
    const told = warnings.filter((warning) => !warning.startsWith("CATALOG_TOO_NEW"));
    return {
      ...result,
      text: text(),
      bytes: concat(parts),
      lines: text().split("\n").slice(0, -1),
      warnings: told,
    };
  }

  /** Compares every transaction, row and value with test_decoding's, and returns how many rows. */
  async assertEqualsTestDecoding(options: Partial<ChangeOptions> = {}) {
    const ours: string[] = [];
    for await (const batch of await this.batches(options)) {
      for (const change of batch) {
        ours.push(...describe(change, batch.transaction.xid, this.cluster.major));
      }
    }
    let xid = "";
    const theirs = (await this.pluginOutput()).flatMap((line) => {
      if (line.startsWith("BEGIN")) xid = line.slice(6);
      const truncated = /^table (.*): TRUNCATE: [a-z_() -]*$/s.exec(line)?.[1].split(", ");
      return (truncated?.map((name) => `table ${name}: TRUNCATE`) ??
        (line.startsWith("table ") ? [line] : []))
        .map((change) => `${xid} ${change}`);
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

function describe(change: Change, xid: number, major: number) {
  if (change.action === "message" || change.action === "rewrite") return [];
  const name = `${quoteName(change.schema, major)}.${quoteName(change.table, major)}`;
  const head = `${xid} table ${name}: ${change.action.toUpperCase()}`;
  const row = (values: RowValues, skipsNulls = false) =>
    describeRow(change.shape, values, skipsNulls, major);
  switch (change.action) {
    case "insert":
      return [`${head}:${row(change.row)}`];
    case "update":
      return [
        `${head}:${change.old ? ` old-key:${row(change.old, true)} new-tuple:` : ""}${
          row(change.row)
        }`,
      ];
    case "delete":
      return [`${head}:${change.old ? row(change.old, true) : " (no-tuple-data)"}`];
    default:
      return [head];
  }
}

function describeRow(shape: TableShape, values: RowValues, skipsNulls: boolean, major: number) {
  const utf8 = (latin: string) =>
    new TextDecoder().decode(Uint8Array.from(latin, (c) => c.charCodeAt(0)));
  return shape.columns.map(({ name, type }) => {
    // The plugin shows a virtual column as NULL.
    const value = values.get(utf8(nameOfBytes(name))) ?? null;
    if (!type || (value === null && skipsNulls)) return "";
    const typeName = formatType(type, -1, major).replace(/^bpchar/, "character").replace(
      /^"bit"/,
      "bit",
    );
    return ` ${utf8(`${quoteName(nameOfBytes(name), major)}[${typeName}]`)}:${
      literal(type.oid, value)
    }`;
  }).join("");
}

function literal(oid: number, value: string | null | typeof UNCHANGED) {
  if (value === null) return "null";
  if (value === UNCHANGED) return "unchanged-toast-datum";
  if (BARE_TYPES.includes(oid)) return value;
  if (oid === TypeOid.bool) return String(value === "t");
  return `${oid === TypeOid.bit || oid === TypeOid.varbit ? "B" : ""}'${
    value.replaceAll("'", "''")
  }'`;
}
