// The allow-list of a data folder. Each path from the server must match one of these patterns as a
// whole before it names anything here, which is also why none can lead outside the folder.

import { DEFAULT_TABLESPACE, GLOBAL_TABLESPACE } from "../../catalog/system_catalogs.ts";
import type { Locator } from "../../wal/record.ts";

/** What the shadow gets of a relation: all its forks, an empty file, an empty index, or nothing. */
export type FileFate = "keep" | "empty" | "emptyIndex" | "skip";

export type FileChooser = (file: Locator) => FileFate;

/** The folders whose files are all named in hexadecimal, and are all needed. */
export const LOG_FOLDERS: readonly string[] = [
  "pg_commit_ts",
  "pg_multixact/members",
  "pg_multixact/offsets",
  "pg_twophase",
  "pg_xact",
];

/** The folders that a server expects, even if they are empty. */
export const FIXED_FOLDERS: readonly string[] = [
  ...LOG_FOLDERS,
  "base",
  "global",
  "pg_dynshmem",
  "pg_logical/mappings",
  "pg_logical/snapshots",
  "pg_notify",
  "pg_replslot",
  "pg_serial",
  "pg_snapshots",
  "pg_stat",
  "pg_stat_tmp",
  "pg_subtrans",
  "pg_tblspc",
  "pg_wal/archive_status",
];

/** The files that lie in none of the folders that are listed. */
export const FIXED_FILES: readonly string[] = ["PG_VERSION", "pg_logical/replorigin_checkpoint"];

const OID = "[1-9]\\d{0,9}";
const LOG_FILE = new RegExp(`^(?:${LOG_FOLDERS.join("|")})/[0-9A-F]{4,16}$`);
/** Temporary relations start with `t`, and an unlogged one's `_init` fork is not wanted either. */
const RELATION_FILE = new RegExp(`^(${OID})((?:_vm|_fsm)?(?:\\.\\d{1,6})?)$`);

export class DataPaths {
  readonly #folder: RegExp;
  readonly #databaseFile: RegExp;
  readonly #choose: FileChooser;

  constructor(major: number, choose: FileChooser) {
    // After pg_upgrade, a tablespace can hold another major's folder too.
    const version = `PG_${major}_\\d{1,10}`;
    this.#folder = new RegExp(`^(?:base/${OID}|pg_tblspc/${OID}(?:/${version}(?:/${OID})?)?)$`);
    this.#databaseFile = new RegExp(
      `^(?:global|(?:base|pg_tblspc/(${OID})/${version})/(${OID}))/([^/]+)$`,
    );
    this.#choose = choose;
  }

  /** Whether a path is that of a tablespace or a database. */
  isFolder(path: string): boolean {
    return this.#folder.test(path);
  }

  /** Gives `skip` for the control file and the backup's label, which each copier handles itself. */
  fateOf(path: string): FileFate {
    if (FIXED_FILES.includes(path) || LOG_FILE.test(path)) return "keep";
    const name = this.#databaseFile.exec(path)?.at(-1);
    if (name === "PG_VERSION" || name === "pg_filenode.map") return "keep";
    const file = this.relationFileAt(path);
    if (!file) return "skip";
    const fate = this.#choose(file.locator);
    return fate === "keep" || file.isMainFork ? fate : "skip";
  }

  /** The relation that a path belongs to. `isMainFork` holds only for that fork's first segment. */
  relationFileAt(path: string): { locator: Locator; isMainFork: boolean } | undefined {
    const [, tablespace, database, name = ""] = this.#databaseFile.exec(path) ?? [];
    const [, number, suffix] = RELATION_FILE.exec(name) ?? [];
    if (!number) return undefined;
    const locator = {
      tablespace: Number(tablespace ?? (database ? DEFAULT_TABLESPACE : GLOBAL_TABLESPACE)),
      database: Number(database ?? 0),
      relNumber: Number(number),
    };
    return { locator, isMainFork: suffix === "" };
  }
}

/** Leaves out the files of unlogged relations, which are known by their `_init` forks. */
export function withoutUnlogged(names: readonly string[]): string[] {
  const unlogged = new Set(
    names.filter((name) => /^\d+_init$/.test(name)).map((name) => parseInt(name)),
  );
  return names.filter((name) => !unlogged.has(parseInt(name)));
}
