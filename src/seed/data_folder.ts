// The files of a data directory or plain base backup that seeding reads.

import { DEFAULT_TABLESPACE, GLOBAL_TABLESPACE } from "../catalog/system_catalogs.ts";
import { WalsieveError } from "../base/errors.ts";
import { layoutOfMajor, SUPPORTED_MAJORS } from "../wal/layouts.ts";
import { type Lsn, parseLsn } from "../wal/lsn.ts";
import { PAGE_BYTES } from "../wal/page.ts";
import type { Locator } from "../wal/record.ts";
import { readRelationMap } from "../wal/relmap.ts";
import { type Control, parseControl } from "./control_file.ts";
import { unlessMissing } from "../fs/files.ts";

export const CONTROL_FILE = "global/pg_control";
export const MAP_FILE = "pg_filenode.map";

export interface BackupLabel {
  readonly startLsn: Lsn;
  readonly checkpointLsn: Lsn;
  readonly timeline: number;
  readonly isFromStandby: boolean;
}

/** A database's folder in one tablespace. */
export type DatabaseFolder = Omit<Locator, "relNumber">;

export class DataFolder {
  readonly control: Control;

  constructor(readonly path: string) {
    this.control = this.#readControl();
  }

  /** A whole file, or undefined if it is not there. */
  read(relativePath: string): Uint8Array | undefined {
    return this.#unlessMissing(relativePath, (path) => Deno.readFileSync(path));
  }

  /** What a folder holds. One that is not there holds nothing. */
  list(relativePath: string): Deno.DirEntry[] {
    return this.#unlessMissing(relativePath, (path) => [...Deno.readDirSync(path)]) ?? [];
  }

  readLabel(): BackupLabel | undefined {
    const bytes = this.read("backup_label");
    if (!bytes) return undefined;
    const text = new TextDecoder().decode(bytes);
    const field = (name: string): string =>
      new RegExp(`^${name}: *(\\S+)`, "m").exec(text)?.[1] ?? "";
    const startLsn = parseLsn(field("START WAL LOCATION"));
    const checkpointLsn = parseLsn(field("CHECKPOINT LOCATION"));
    const timeline = Number(field("START TIMELINE"));
    if (field("INCREMENTAL FROM LSN")) {
      throw this.invalid(
        "backup_label",
        "a full backup, found an incremental one",
        "Join it to the backups before it with `pg_combinebackup -o DIR FULL ... THIS`, and name DIR",
      );
    }
    if (startLsn === undefined || checkpointLsn === undefined || !timeline) {
      throw this.invalid("backup_label", "a start location and timeline, found none");
    }
    return { startLsn, checkpointLsn, timeline, isFromStandby: field("BACKUP FROM") === "standby" };
  }

  /** The folders of every database, and `global` first. */
  databaseFolders(): DatabaseFolder[] {
    const oidsIn = (folder: string): number[] =>
      this.list(folder).filter(({ name }) => /^\d+$/.test(name)).map(({ name }) => Number(name));
    const databases = [DEFAULT_TABLESPACE, ...oidsIn("pg_tblspc")].flatMap((tablespace) =>
      oidsIn(this.tablespacePath(tablespace)).map((database) => ({ tablespace, database }))
    );
    return [{ tablespace: GLOBAL_TABLESPACE, database: 0 }, ...databases];
  }

  /** The prepared transactions. Since 17 their files' names start with the epoch. */
  preparedXids(): number[] {
    return this.list("pg_twophase").map(({ name }) => parseInt(name.slice(-8), 16)).filter(
      Number.isInteger,
    );
  }

  tablespacePath(tablespace: number): string {
    const { cluster, catalogVersion } = this.control;
    return tablespace === DEFAULT_TABLESPACE
      ? "base"
      : `pg_tblspc/${tablespace}/PG_${cluster.major}_${catalogVersion}`;
  }

  pathOf({ tablespace, database }: DatabaseFolder, name: string | number): string {
    return tablespace === GLOBAL_TABLESPACE
      ? `global/${name}`
      : `${this.tablespacePath(tablespace)}/${database}/${name}`;
  }

  readMap(place: DatabaseFolder): Map<number, number> | undefined {
    const path = this.pathOf(place, MAP_FILE);
    const bytes = this.read(path);
    const map = bytes && readRelationMap(bytes, this.control.layout);
    if (bytes && !map) throw this.invalid(path, "a relation map, found a damaged one");
    return map;
  }

  has(relativePath: string): boolean {
    return this.#unlessMissing(relativePath, (path) => Deno.statSync(path)) !== undefined;
  }

  /** A relation's whole pages, across its numbered files. Each is valid until the next. */
  *pages(file: Locator): Generator<[block: number, page: Uint8Array]> {
    const page = new Uint8Array(PAGE_BYTES);
    for (let part = 0;; part++) {
      const name = this.pathOf(file, part === 0 ? file.relNumber : `${file.relNumber}.${part}`);
      const handle = this.#unlessMissing(name, (path) => Deno.openSync(path));
      if (!handle) return;
      try {
        let block = part * this.control.blocksPerFile;
        while (this.#unlessMissing(name, () => handle.readSync(page)) === PAGE_BYTES) {
          yield [block++, page];
        }
      } finally {
        handle.close();
      }
    }
  }

  invalid(relativePath: string, expected: string, remedy = "Take the backup again"): WalsieveError {
    return new WalsieveError("CATALOG_INVALID", `Expected ${expected}`, remedy, {
      file: `${this.path}/${relativePath}`,
    });
  }

  #readControl(): Control {
    const version = this.read("PG_VERSION");
    const bytes = this.read(CONTROL_FILE);
    if (!version || !bytes) {
      throw this.invalid(
        version ? CONTROL_FILE : "PG_VERSION",
        "a data directory or a base backup, but this file is missing",
        "Name the folder that holds `base` and `global`, or `base.tar`",
      );
    }
    const major = parseInt(new TextDecoder().decode(version));
    const layout = layoutOfMajor(major);
    if (!layout) {
      throw this.invalid("PG_VERSION", `${SUPPORTED_MAJORS}, found ${major}`, "Upgrade the source");
    }
    const control = parseControl(bytes, layout);
    if (!control) {
      throw this.invalid(CONTROL_FILE, "a control file, found one with a wrong checksum");
    }
    if (control.pageBytes === PAGE_BYTES) return control;
    throw this.invalid(
      CONTROL_FILE,
      `pages of ${PAGE_BYTES} bytes, found ${control.pageBytes}`,
      "Use a PostgreSQL built with the default block sizes",
    );
  }

  #unlessMissing<Result>(
    relativePath: string,
    action: (path: string) => Result,
  ): Result | undefined {
    return unlessMissing(`${this.path}/${relativePath}`, action);
  }
}
