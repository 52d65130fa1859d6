// Reads the three accounts of what was committed, a transaction at a time.

import { type Change, ChangeStream, openCatalog, UNCHANGED } from "../../mod.ts";
import { WalsieveError } from "../../src/base/errors.ts";
import { type Lsn, parseLsn } from "../../src/wal/lsn.ts";
import type { Cluster } from "../postgres/cluster.ts";
import { asDeltaflood } from "./deltaflood_wording.ts";
import { linesOf } from "./lines.ts";
import { asTestDecoding, changesInPluginLine } from "./plugin_wording.ts";
import { DATABASE } from "./source.ts";

/** A transaction with changes, or a logical message outside any, which has xid 0. */
export interface Commit {
  readonly xid: number;
  readonly endLsn: Lsn;
  /** In test_decoding's words. */
  readonly lines: readonly string[];
}

export interface DecodedCommit extends Commit {
  /** What the same changes should be as deltaflood lines. */
  readonly deltaflood: readonly string[];
  /** What its lines should be at `wal_level=replica`. */
  readonly atReplica: readonly string[];
}

export const SLOT = "walsieve_regress";

/**
 * Has test_decoding write all that its slot holds to a file. With `skip-empty-xacts`, that of
 * PostgreSQL 15 and 16 would print no COMMIT for a transaction of messages alone.
 */
export async function dumpSlot(source: Cluster, path: string): Promise<void> {
  await source.sql(
    `COPY (SELECT lsn, xid, encode(data, 'hex') FROM pg_logical_slot_peek_binary_changes(
      '${SLOT}', NULL, NULL)) TO '${path}'`,
    DATABASE,
  );
}

/** Reads the file of {@link dumpSlot}. */
export async function* pluginCommits(path: string): AsyncGenerator<Commit> {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  let lines: string[] = [];
  for await (const rows of linesOf((await Deno.open(path)).readable)) {
    for (const row of rows) {
      const [lsn, xid, hex] = row.split("\t");
      const line = decoder.decode(Uint8Array.fromHex(hex));
      if (line.startsWith("message: transactional: 0")) {
        yield { xid: 0, endLsn: parseLsn(lsn)!, lines: [line] };
      } else if (line.startsWith("COMMIT")) {
        if (lines.length > 0) yield { xid: Number(xid), endLsn: parseLsn(lsn)!, lines };
        lines = [];
      } else lines.push(...changesInPluginLine(line));
    }
  }
}

/** Decodes an archive with the library. A value that cannot be printed ends its transaction's lines. */
export async function* decodedCommits(
  archive: string,
  snapshot: string,
  major: number,
): AsyncGenerator<DecodedCommit> {
  const segments = Array.from(Deno.readDirSync(archive), ({ name }) => name)
    .filter((name) => /^[0-9A-F]{24}$/.test(name)).sort();
  const wal = ReadableStream.from(
    segments.values().map((name) => Deno.readFileSync(`${archive}/${name}`)),
  );
  let [lines, deltaflood, atReplica]: string[][] = [[], [], []];
  const catalog = await openCatalog(snapshot);
  const options = { catalog, rewrites: false, followDdl: false, oldRows: false };
  for await (const batch of wal.pipeThrough(new ChangeStream(options))) {
    const { xid, endLsn } = batch.transaction;
    try {
      for (const change of batch) {
        const worded = asTestDecoding(change, xid, major);
        const lesser = asAtReplica(change);
        lines.push(...worded);
        if (lesser) {
          atReplica.push(...lesser === change ? worded : asTestDecoding(lesser, xid, major));
        }
        deltaflood.push(...asDeltaflood(change, xid));
      }
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      lines.push(`${error.code}: ${error.message}`);
    }
    if (!batch.isLast) continue;
    if (lines.length > 0) yield { xid, endLsn, lines, deltaflood, atReplica };
    [lines, deltaflood, atReplica] = [[], [], []];
  }
}

/** WAL at `replica` has no truncate of a partitioned table, and no long value that an update left alone. */
function asAtReplica(change: Change): Change | undefined {
  if (change.action === "truncate" && change.shape.kind === "p") return undefined;
  if (change.action !== "update" || !change.old) return change;
  const { row } = change;
  const unchanged = [...change.old.keys()].filter((name) => row.get(name) === UNCHANGED);
  if (unchanged.length === 0) return change;
  const old = new Map(change.old);
  for (const name of unchanged) old.set(name, UNCHANGED);
  return { ...change, old };
}

/** Groups deltaflood lines by their transaction. */
export async function* printedCommits(
  output: ReadableStream<Uint8Array>,
): AsyncGenerator<string[]> {
  const lines: string[] = [];
  let xid = "";
  for await (const chunk of linesOf(output)) {
    for (const line of chunk) {
      const next = line.split("\t", 4)[3];
      if (next !== xid && lines.length > 0) yield lines.splice(0);
      xid = next;
      lines.push(line);
    }
  }
  if (lines.length > 0) yield lines;
}
