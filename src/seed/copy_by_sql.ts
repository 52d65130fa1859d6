// Makes a backup of nothing but the catalog files, with SQL functions that read the server's files.

import { DEFAULT_TABLESPACE, GLOBAL_TABLESPACE } from "../catalog/system_catalogs.ts";
import { type Connection, ServerError } from "../pg/connection.ts";
import { listServerFolder, readServerFile } from "../pg/server_files.ts";
import { parseLsn } from "../wal/lsn.ts";
import { PAGE_BYTES } from "../wal/page.ts";
import { segmentName } from "../wal/segment_name.ts";
import { CONTROL_FILE, type DatabaseFolder, DataFolder, MAP_FILE } from "./data_folder.ts";
import { writeScratchFile } from "./scratch_folder.ts";
import { catalogPaths, LOG_FOLDERS } from "./wanted_files.ts";

/** What a role must be allowed to execute. */
export const FILE_FUNCTIONS: readonly string[] = [
  "pg_backup_start(text, boolean)",
  "pg_backup_stop(boolean)",
  "pg_ls_dir(text, boolean, boolean)",
  "pg_read_binary_file(text, bigint, bigint, boolean)",
];

/** Makes the server end a backup, and drop its temporary slot, if walsieve stops asking for files. */
export const BOUND_IDLE_BACKUP = "SET idle_session_timeout = '10min'";

export async function mayReadFiles(connection: Connection): Promise<boolean> {
  const tests = FILE_FUNCTIONS.map((_, index) =>
    `has_function_privilege($${index + 1}, 'EXECUTE')`
  );
  return (await connection.query(`SELECT ${tests.join(" AND ")}`, FILE_FUNCTIONS))[0][0] === "t";
}

export async function copyBySql(
  connection: Connection,
  path: string,
  withWal: boolean,
): Promise<void> {
  const server = new ServerFiles(connection, path);
  await connection.query(BOUND_IDLE_BACKUP);
  // A slot keeps the backup's WAL from being recycled. Without one, a retry makes up for it.
  await connection.query(
    "SELECT pg_create_physical_replication_slot('walsieve_seed_' || pg_backend_pid(), true, true)",
  )
    .catch((error) => {
      if (!(error instanceof ServerError)) throw error;
    });
  await connection.query("SELECT pg_backup_start('walsieve snapshot', true)");
  const folder = await server.fetchAll();
  // Fetched again last: on a standby, its minimum recovery point must cover the other files.
  await server.fetch(CONTROL_FILE);
  const [[stop, label]] = await connection.query(
    "SELECT lsn, labelfile FROM pg_backup_stop(false)",
  );
  await writeScratchFile(`${path}/backup_label`, [new TextEncoder().encode(label!)]);
  if (!withWal) return;
  const { startLsn, checkpointLsn, timeline } = folder.readLabel()!;
  // An idle standby's stop location can be that of its checkpoint, or lie before it.
  const stopLsn = parseLsn(stop!)!;
  const lastLsn = stopLsn > checkpointLsn ? stopLsn - 1n : checkpointLsn + BigInt(PAGE_BYTES);
  const [first, last] = [startLsn, lastLsn]
    .map((lsn) => segmentName(timeline, lsn, folder.control.cluster.segmentBytes));
  // A standby may have changed timeline since its checkpoint.
  for (const name of await server.list("pg_wal")) {
    const isInRange = name.slice(8) >= first.slice(8) && name.slice(8) <= last.slice(8);
    if (name.endsWith(".history") || (isInRange && name >= first)) {
      await server.fetch(`pg_wal/${name}`);
    }
  }
}

/** Copies the files with no backup in progress. They need the WAL from the last redo point on. */
export async function copyFilesBySql(connection: Connection, path: string): Promise<void> {
  const server = new ServerFiles(connection, path);
  await server.fetchAll();
  // After a restart, no RUNNING_XACTS record may have listed the prepared transactions yet.
  for (const name of await server.list("pg_twophase")) {
    await writeScratchFile(`${path}/pg_twophase/${name}`, [new Uint8Array()]);
  }
}

class ServerFiles {
  readonly #fetched = new Set<string>();

  constructor(readonly connection: Connection, readonly path: string) {}

  /** The control file comes first, so that no other is older than its checkpoint. */
  async fetchAll(): Promise<DataFolder> {
    await this.fetch("PG_VERSION");
    await this.fetch(CONTROL_FILE);
    const folder = new DataFolder(this.path);
    for (const place of await this.databaseFolders(folder)) await this.fetchCatalogs(folder, place);
    for (const log of LOG_FOLDERS) {
      for (const name of await this.list(log)) await this.fetch(`${log}/${name}`);
    }
    return folder;
  }

  async list(folder: string): Promise<string[]> {
    return (await listServerFolder(this.connection, folder)).filter((name) =>
      /^[0-9A-F]+(\.history)?$/.test(name)
    );
  }

  async databaseFolders(folder: DataFolder): Promise<DatabaseFolder[]> {
    const folders = [{ tablespace: GLOBAL_TABLESPACE, database: 0 }];
    for (const tablespace of [DEFAULT_TABLESPACE, ...(await this.list("pg_tblspc")).map(Number)]) {
      for (const name of await this.list(folder.tablespacePath(tablespace))) {
        folders.push({ tablespace, database: Number(name) });
      }
    }
    return folders;
  }

  /** Takes two rounds: the relation map names `pg_class`, which names the other catalogs. */
  async fetchCatalogs(folder: DataFolder, place: DatabaseFolder): Promise<void> {
    await this.fetch(folder.pathOf(place, MAP_FILE));
    for (let round = 0; round < 2; round++) {
      for (const path of catalogPaths(folder, place)) {
        if (this.#fetched.has(path)) continue;
        this.#fetched.add(path);
        const fullBytes = folder.control.blocksPerFile * PAGE_BYTES;
        let size = await this.fetch(path);
        for (let part = 1; size >= fullBytes; part++) size = await this.fetch(`${path}.${part}`);
      }
    }
  }

  /** Copies a file unless it has vanished, and returns its size. */
  fetch(file: string): Promise<number> {
    return writeScratchFile(`${this.path}/${file}`, readServerFile(this.connection, file));
  }
}
