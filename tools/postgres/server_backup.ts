// Stands in for pg_basebackup where a build lacks it, since an older one refuses a newer server. The
// server writes the same tar files by itself, with `BASE_BACKUP (TARGET 'server')`.

import { existsSync } from "node:fs";
import { parseArgs } from "node:util";
import type { Cluster } from "./cluster.ts";

/** The options of pg_basebackup that it takes. Any other is an error. */
const OPTIONS = {
  "format": { type: "string", short: "F", default: "p" },
  "wal-method": { type: "string", short: "X", default: "fetch" },
  "gzip": { type: "boolean", short: "z" },
  "no-manifest": { type: "boolean" },
  "tablespace-mapping": { type: "string", short: "T", multiple: true },
  "write-recovery-conf": { type: "boolean", short: "R" },
  "slot": { type: "string", short: "S" },
  "create-slot": { type: "boolean", short: "C" },
} as const;

/** Keeps the backup's WAL until it has been copied, as pg_basebackup's own slot does. */
const HOLD_WAL = "CREATE_REPLICATION_SLOT server_backup TEMPORARY PHYSICAL (RESERVE_WAL)";

/** Fills the data folder of `copy` with a base backup of `source`. */
export async function backUpOnServer(
  source: Cluster,
  copy: Cluster,
  args: string[],
): Promise<void> {
  const { values } = parseArgs({ args, options: OPTIONS });
  const isPlain = values.format === "p";
  const target = isPlain ? `${copy.folder}/tars` : copy.data;
  const options = [
    `TARGET 'server', TARGET_DETAIL '${target}', CHECKPOINT 'fast', MANIFEST 'yes'`,
    ...values["wal-method"] === "none" ? [] : ["WAL, WAIT false"],
    ...values.gzip ? ["COMPRESSION 'gzip'"] : [],
    ...isPlain ? [] : ["TABLESPACE_MAP"],
  ];
  const commands = [
    ...values["wal-method"] === "none" ? [] : [HOLD_WAL],
    ...values["create-slot"] ? [`CREATE_REPLICATION_SLOT ${values.slot} PHYSICAL RESERVE_WAL`] : [],
    `BASE_BACKUP (${options.join(", ")})`,
  ];
  // psql does not expect the rows that follow the copy, and exits with 1 even if all went well.
  const { stderr } = await source.tool("psql", [
    ...["-Xq", "-v", "ON_ERROR_STOP=1", "-d", "replication=true"],
    ...commands.flatMap((command) => ["-c", command]),
  ], { check: false });
  if (!existsSync(`${target}/backup_manifest`) || stderr.includes("ERROR")) {
    throw new Error(`The base backup failed:\n${stderr}`);
  }
  if (values["no-manifest"]) Deno.removeSync(`${target}/backup_manifest`);
  if (!isPlain) return;

  await unpack(copy, `${target}/base.tar`, copy.data);
  if (!values["no-manifest"]) {
    Deno.renameSync(`${target}/backup_manifest`, `${copy.data}/backup_manifest`);
  }
  for (const { name: oid } of [...Deno.readDirSync(`${copy.data}/pg_tblspc`)]) {
    const link = `${copy.data}/pg_tblspc/${oid}`;
    if (!Deno.lstatSync(link).isSymlink) {
      await unpack(copy, `${target}/${oid}.tar`, link);
      continue;
    }
    const old = Deno.readLinkSync(link);
    const mapping = values["tablespace-mapping"]?.find((pair) => pair.startsWith(`${old}=`));
    if (!mapping) throw new Error(`The tablespace in ${old} needs a mapping`);
    const moved = mapping.slice(old.length + 1);
    await unpack(copy, `${target}/${oid}.tar`, moved);
    Deno.removeSync(link);
    Deno.symlinkSync(moved, link);
  }
  Deno.removeSync(target, { recursive: true });
  if (values["write-recovery-conf"]) writeRecoveryConf(source, copy, values.slot);
}

async function unpack(copy: Cluster, tar: string, folder: string): Promise<void> {
  Deno.mkdirSync(folder, { recursive: true, mode: 0o700 });
  copy.own(folder);
  await copy.asOwner("tar", ["-xf", tar, "-C", folder]);
}

function writeRecoveryConf(source: Cluster, copy: Cluster, slot: string | undefined): void {
  const lines = [
    `primary_conninfo = 'host=${source.folder} port=${source.port} user=postgres'\n`,
    ...slot ? [`primary_slot_name = '${slot}'\n`] : [],
  ];
  Deno.writeTextFileSync(`${copy.data}/postgresql.auto.conf`, lines.join(""), { append: true });
  Deno.writeTextFileSync(`${copy.data}/standby.signal`, "");
  copy.own(`${copy.data}/standby.signal`);
}
