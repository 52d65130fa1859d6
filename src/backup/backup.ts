// Finds the backups at a location, whatever made them, and opens one as a local data directory.

import { hintAtBackup } from "../archive/near_miss.ts";
import { findWal } from "../archive/repositories/find_archive.ts";
import { withoutEndSlash } from "../archive/repositories/layout.ts";
import { WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { makeScratchFolder, type ScratchFolder } from "../fs/pending_file.ts";
import type { WalOrigin } from "../seed/backup_wal.ts";
import { configurationPaths, isConfiguration, restoreConfigured } from "../seed/configuration.ts";
import { DataFolder } from "../seed/data_folder.ts";
import type { Narrow } from "../seed/snapshot.ts";
import { addCatalogPaths, isWanted } from "../seed/wanted_files.ts";
import { list, requireStat, stat } from "../store/store.ts";
import type { Locator } from "../wal/record.ts";
import { findBarman } from "./barman.ts";
import { findBarmanCloud } from "./barman_cloud.ts";
import type {
  BackupFacts,
  BackupFiles,
  BackupKind,
  OnProgress,
  StoredBackup,
  Wants,
} from "./kind.ts";
import { findPgBackRest } from "./pgbackrest/sets.ts";
import { findPlain } from "./plain.ts";
import { findTar } from "./tar.ts";
import { findWalg } from "./walg.ts";

/** The first that knows a location has it. */
const KINDS: readonly BackupKind[] = [
  findPgBackRest,
  findBarman,
  findWalg,
  findTar,
  findPlain,
  findBarmanCloud,
];

export interface OpenOptions {
  /** Where to make the scratch folder. The default is the temporary folder. */
  readonly scratch?: string;
  readonly onProgress?: OnProgress;
}

export interface BackupInfo extends BackupFacts {
  open(options?: OpenOptions): Promise<Backup>;
}

/** The finished backups at a path or URL, newest first. There is at least one. */
export async function listBackups(location: string): Promise<BackupInfo[]> {
  const backups = await findBackups(location);
  if (backups) return backups;
  await requireStat(location);
  throw new WalsieveError(
    "CATALOG_INVALID",
    "Expected a data directory, a base backup or a repository of backups, found none of their files",
    "Name the folder that holds `base` and `global`, or `base.tar`, or the backup tool's repository" +
      hintAtBackup(location),
    { file: location },
  );
}

/** Like {@link listBackups}, but gives undefined for what is no kind of backup. */
export async function findBackups(given: string): Promise<BackupInfo[] | undefined> {
  const location = withoutEndSlash(given);
  const entries = (await stat(location))?.isFolder ? await list(location) : [];
  for (const find of KINDS) {
    const backups = await find(location, entries);
    if (!backups) continue;
    if (backups.length === 0) throw noFinishedBackup(location);
    return backups.map((stored) => ({ ...stored, open: (options) => open(stored, options) }));
  }
  return undefined;
}

export class Backup implements AsyncDisposable {
  /** The files that have been copied into the scratch folder. */
  readonly #copied = new Set<string>();
  #folder: DataFolder | undefined;

  /** @param copy Absent for a backup that is read where it lies, at `path`. */
  constructor(
    readonly info: StoredBackup,
    private readonly path: string,
    private readonly copy?: { readonly files: BackupFiles; readonly scratch: ScratchFolder },
  ) {}

  /**
   * A data directory with the control file, label, maps, commit logs, the backup's own WAL, the
   * catalogs, and whatever has been fetched. It must not be written to: it may be the backup itself.
   */
  get folder(): DataFolder {
    return this.#folder ??= new DataFolder(this.path);
  }

  /** Brings the main forks of these relations into the folder, as far as the backup has them. */
  async fetch(files: readonly Locator[]): Promise<void> {
    const paths = new Set(files.map((file) => this.folder.pathOf(file, file.relNumber)));
    const wants: Wants = (path) => paths.has(path.replace(/\.\d+$/, ""));
    try {
      await this.#take(wants);
      await this.info.check?.(wants, this.path);
    } catch (error) {
      throw this.locate(error);
    }
  }

  /** The catalog at the backup's end. Its WAL is looked for in it, in `wal`, then in its repository. */
  async mirror(wal: WalOrigin, narrow: Narrow): Promise<Mirror> {
    try {
      const { systemId } = this.folder.control.cluster;
      const origin = typeof wal === "function"
        ? wal
        : [...await findWal(wal, systemId), ...this.info.walPaths];
      return await restoreConfigured(this.path, origin, narrow);
    } catch (error) {
      throw this.locate(error);
    }
  }

  /** Makes an error about a file in the scratch folder name the backup instead. */
  locate(error: unknown): unknown {
    if (this.copy && error instanceof WalsieveError && error.code !== "IO_FAILED") {
      error.position.file &&= error.position.file.replace(this.path, () => this.info.location);
    }
    return error;
  }

  /** The relation maps name `pg_class`, which names the other catalogs, so this takes rounds. */
  async fetchCatalogs(): Promise<void> {
    const wanted = new Set<string>();
    const wants: Wants = (path) =>
      isWanted(path, wanted) || wanted.has(path) || isConfiguration(path) ||
      path.startsWith("pg_twophase/");
    for (let known = -1; wanted.size > known;) {
      known = wanted.size;
      await this.#take(wants);
      addCatalogPaths(this.folder, wanted);
      for (const path of configurationPaths(this.folder)) wanted.add(path);
    }
    await this.info.check?.(wants, this.path);
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.copy?.scratch.discard();
    return Promise.resolve();
  }

  async #take(wants: Wants): Promise<void> {
    // A kind may ask about one path several times, and must get the same answer.
    const taken = new Set<string>();
    await this.copy?.files.copy((path) => {
      if (!this.#copied.has(path) && wants(path)) taken.add(path);
      return taken.has(path);
    }, this.path);
    for (const path of taken) this.#copied.add(path);
  }
}

async function open(stored: StoredBackup, options: OpenOptions = {}): Promise<Backup> {
  if (stored.localFolder !== undefined) return new Backup(stored, stored.localFolder);
  const files = await stored.openFiles(options.onProgress);
  const scratch = makeScratchFolder("seed", options.scratch);
  const backup = new Backup(stored, scratch.path, { files, scratch });
  try {
    await backup.fetchCatalogs();
    return backup;
  } catch (error) {
    scratch.discard();
    throw backup.locate(error);
  }
}

function noFinishedBackup(location: string): WalsieveError {
  return new WalsieveError(
    "CATALOG_INVALID",
    "Expected a finished backup, found none",
    "Wait for a running backup to end, or take one, or name another",
    { file: location },
  );
}
