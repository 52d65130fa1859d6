import { type Boundary, ClassifyStream, Note, Route, WalkStream } from "../../mod.ts";
import type { ClassifyOptions } from "../../src/classify/classify_stream.ts";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { connect } from "../../src/pg/connection.ts";
import { type Lsn, parseLsn } from "../../src/wal/lsn.ts";
import { RecordReader } from "../../src/wal/record.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { fromRoot } from "../../tools/root.ts";
import { joined, readFolder, segmentsOf } from "../support/fixtures.ts";
import { chunked } from "../support/sieve.ts";

export const CHURN = Deno.readTextFileSync(fromRoot("fixtures/workloads/catalog_churn.sql"));

export const text = (bytes: Uint8Array) => new TextDecoder().decode(bytes);

let snapshotCount = 0;

/** `walsieve snapshot`, into the cluster's folder. */
export async function snapshot(cluster: Cluster, conninfo = cluster.conninfo()) {
  const path = `${cluster.folder}/snapshot-${snapshotCount++}`;
  const warnings: { code: string; message: string }[] = [];
  const { method, mirror } = await takeSnapshot(conninfo, path, {
    force: false,
    onWarning: (warning) => warnings.push(warning),
  });
  return { path, method, warnings, lsn: mirror.lsn };
}

/** `--catalog`, as the filter takes it. */
export function withCatalog(path: string, walPaths: string[] = []) {
  return { loadCatalog: () => openMirror(path, { shapes: false, walPaths }) };
}

/** Makes a folder that the server can take for a tablespace. */
export function tablespaceFolder(cluster: Cluster, name: string) {
  const path = `${cluster.folder}/${name}`;
  Deno.mkdirSync(path, { mode: 0o700 });
  cluster.own(path);
  return path;
}

/** A session that stays open from one statement to the next. */
export async function openSession(cluster: Cluster, database?: string) {
  const connection = await connect(cluster.conninfo(database));
  await connection.query("SET search_path = public");
  const sql = async (script: string) => (await connection.query(script)).at(-1)?.[0] ?? "";
  return {
    sql,
    lsn: async () => parseLsn(await sql("SELECT pg_current_wal_insert_lsn()"))!,
    [Symbol.asyncDispose]: () => connection.close(),
  };
}

export type Session = Awaited<ReturnType<typeof openSession>>;

/** The archive's segments, from the one that has `lsn` on. They are of 1 MB. */
export function archivedFrom(cluster: Cluster, lsn: Lsn = 0n) {
  const startOf = (name: string) =>
    BigInt(`0x${name.slice(8, 16)}`) << 32n | BigInt(`0x${name.slice(16)}`) << 20n;
  const files = Object.entries(segmentsOf(readFolder(cluster.archive)));
  return Object.fromEntries(files.filter(([name]) => startOf(name) >= lsn >> 20n << 20n));
}

/** What a `ClassifyStream` says of the archive: its records for the decoder, and its boundaries. */
export async function classifyArchive(cluster: Cluster, options: ClassifyOptions, from?: Lsn) {
  return await classifyWal(joined(archivedFrom(cluster, from)), options);
}

export async function classifyWal(wal: Uint8Array, options: ClassifyOptions) {
  const rows = [];
  const boundaries: Boundary[] = [];
  const record = new RecordReader();
  const batches = chunked(wal).pipeThrough(new WalkStream())
    .pipeThrough(new ClassifyStream(options));
  for await (const batch of batches) {
    boundaries.push(...batch.boundaries);
    for (const [index, route] of batch.routes.entries()) {
      if (!(route & Route.decoder)) continue;
      const { lsn, xid, blocks, blockCount } = record.load(batch).read(index);
      rows.push({
        lsn,
        xid,
        route,
        database: blockCount > 0 ? blocks[0].database : undefined,
        shape: batch.shapes[index],
        truncated: batch.truncated.get(index),
        isDeferred: (batch.notes[index] & Note.deferred) !== 0,
      });
    }
  }
  return { rows, boundaries };
}

export type StampedRow = Awaited<ReturnType<typeof classifyWal>>["rows"][number];
