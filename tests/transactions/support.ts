// A server whose commits are listed, and pg_waldump's account of the same WAL.

import assert from "node:assert/strict";
import { type Lsn, parseLsn } from "../../src/wal/lsn.ts";
import { dumpSegments } from "../../tools/postgres/waldump.ts";
import { walsieve } from "../support/cli.ts";
import { Source } from "../support/decoding.ts";

export interface Listed {
  xid: number;
  time: string;
  lsn: string;
  first_lsn: string;
  wal_bytes: number;
  partial: boolean;
  inserts: number;
  updates: number;
  deletes: number;
  truncates: number;
  tables: Record<string, string | number | null>[];
  other_relations: { name: string; ddl: string }[];
  largest_relation: string | null;
  recovery_target_xid: number;
  recovery_target_inclusive: boolean;
}

export interface Writer {
  outcome: string;
  database: string | null;
  wal_bytes: number;
  largest: { xid: number; wal_bytes: number } | null;
  relations: { name: string; wal_bytes: number }[];
}

export interface Dumped {
  lsn: Lsn;
  bytes: number;
  xid: number;
  description: string;
}

const LINE = /^rmgr: \S+ +len \(rec\/tot\): +\d+\/ *(\d+), tx: +(\d+), lsn: (\S+), .*?desc: (.*)/gm;

export function serverAt(major: number, level: string) {
  return Source.create(major, { settings: { wal_level: level } });
}

/** The input and the catalog, as arguments. */
export function evidenceOf({ cluster, snapshot }: Source) {
  return [cluster.archive, "--catalog", snapshot];
}

export async function succeed(args: string[]) {
  const result = await walsieve(args);
  assert.equal(result.code, 0, result.stderr);
  return result;
}

export async function list(source: Source, ...args: string[]): Promise<Listed[]> {
  const { stdout } = await succeed(["transactions", ...evidenceOf(source), "--json", ...args]);
  return stdout.split("\n").slice(0, -1).map((line) => JSON.parse(line));
}

export async function summarize(source: Source, ...args: string[]) {
  const all = ["transactions", ...evidenceOf(source), "--summary", "--json", ...args];
  return JSON.parse((await succeed(all)).stdout) as { wal_bytes: number; writers: Writer[] };
}

/** A commit's changes, such as `public.t inserts=2 ddl=created`, in the order of their names. */
export function changesOf({ tables }: Listed) {
  return tables.map(({ name, ...fields }) =>
    [name, ...Object.entries(fields).flatMap(([key, value]) => value ? `${key}=${value}` : [])]
      .join(" ")
  ).sort();
}

/** Every record of the archive. */
export async function dump({ cluster }: Source): Promise<Dumped[]> {
  const names = Array.from(Deno.readDirSync(cluster.archive), ({ name }) => name)
    .filter((name) => name.length === 24).sort();
  const stdout = await dumpSegments(
    cluster.major,
    names.map((name) => `${cluster.archive}/${name}`),
  );
  return Array.from(stdout.matchAll(LINE), ([, bytes, xid, lsn, description]) => (
    { lsn: parseLsn(lsn)!, bytes: Number(bytes), xid: Number(xid), description }
  ));
}

export function bytesOf(records: readonly Dumped[]) {
  return records.reduce((sum, { bytes }) => sum + bytes, 0);
}

export function position(source: Source) {
  return source.sql("SELECT pg_current_wal_insert_lsn()");
}

export function now(source: Source) {
  return source.sql("SELECT clock_timestamp()");
}

/** Runs statements in one transaction, and returns its xid. */
export async function commit(source: Source, script: string) {
  const output = await source.sql(`BEGIN; SELECT pg_current_xact_id(); ${script}; COMMIT`);
  return Number(output.split("\n")[0]);
}
