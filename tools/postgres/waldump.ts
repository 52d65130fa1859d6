// Runs pg_waldump. Where a build lacks it, a server's pg_walinspect gives the same lines: the two share
// their reader, and the code that describes each record.

import { existsSync } from "node:fs";
import { basename, dirname } from "node:path";
import { run } from "../process.ts";
import { Cluster } from "./cluster.ts";
import { ensurePostgres } from "./install.ts";

/** pg_get_wal_records_info gives nothing if the WAL ends within its range, so this asks for each record. */
const DUMP = `
  CREATE EXTENSION pg_walinspect;
  CREATE FUNCTION dump(next pg_lsn, last pg_lsn) RETURNS SETOF text LANGUAGE plpgsql AS $$
  DECLARE r record;
  BEGIN
    WHILE next < last LOOP
      SELECT * INTO r FROM pg_get_wal_record_info(next);
      EXIT WHEN r.end_lsn > last;
      RETURN NEXT format('rmgr: %s len (rec/tot): %s/%s, tx: %s, lsn: %s, prev %s, desc: %s %s%s',
        r.resource_manager, r.record_length - r.fpi_length, r.record_length, r.xid, r.start_lsn,
        r.prev_lsn, r.record_type, r.description,
        regexp_replace(replace(r.block_ref, ' fork main', ''), '\\s*blkref', ', blkref', 'g'));
      next = r.end_lsn;
    END LOOP;
  EXCEPTION WHEN OTHERS THEN RETURN;
  END $$;`;

/** Describes consecutive segments of one folder. It stops, with no error, where the WAL does. */
export async function dumpSegments(
  major: number,
  paths: readonly string[],
  args: readonly string[] = [],
): Promise<string> {
  const program = `${await ensurePostgres(major)}/pg_waldump`;
  if (!existsSync(program)) {
    if (args.length > 0) throw new Error(`PostgreSQL ${major} has no pg_waldump to take ${args}`);
    return await inspect(major, paths);
  }
  const range = ["-p", dirname(paths[0]), basename(paths[0]), basename(paths.at(-1)!)];
  return (await run(program, [...args, ...range], { check: false })).stdout;
}

/** A server reads only WAL that it has passed, so a new one writes that far, and is then given the files. */
async function inspect(major: number, paths: readonly string[]): Promise<string> {
  const segmentBytes = Deno.statSync(paths[0]).size;
  await using cluster = await Cluster.create(major, {
    segmentMegabytes: segmentBytes >> 20,
    settings: { wal_init_zero: "off", max_wal_size: "10GB" },
  });
  const names = paths.map((path) => `00000001${basename(path).slice(8)}`);
  const first = `'${names[0].slice(8, 16)}/0'::pg_lsn + 0x${names[0].slice(16)} * ${segmentBytes}.`;
  const last = `${first} + ${paths.length * segmentBytes}`;
  await cluster.sql(`${DUMP}
    DO $$ BEGIN
      WHILE pg_switch_wal() <= ${last} LOOP PERFORM pg_logical_emit_message(false, '', ''); END LOOP;
    END $$`);
  for (const [index, path] of paths.entries()) {
    const copy = `${cluster.data}/pg_wal/${names[index]}`;
    Deno.copyFileSync(path, copy);
    cluster.own(copy);
  }
  return `${await cluster.sql(`SELECT dump(${first}, ${last})`)}\n`;
}
