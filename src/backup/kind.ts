// What every kind of backup provides. A kind is one file, and one line in backup.ts.

import type { Entry } from "../store/store.ts";
import type { Lsn } from "../wal/lsn.ts";

export type OnProgress = (doneBytes: number, totalBytes: number) => void;

/** What is known of a finished backup before any of its files is read. */
export interface BackupFacts {
  /** A path or URL that names this backup alone. */
  readonly location: string;
  /** The name that its tool gives it. */
  readonly label: string;
  /** The folders in which its repository keeps its cluster's WAL. */
  readonly walPaths: readonly string[];
  readonly systemId?: bigint;
  /** The stanza or server that it is of, as a location, where one repository may hold several. */
  readonly server?: string;
  readonly startLsn?: Lsn;
  readonly stopLsn?: Lsn;
  /** The timeline on which it ended. */
  readonly timeline?: number;
  /** In PostgreSQL's microseconds, as in `src/wal/time.ts`. */
  readonly stopTime?: bigint;
}

export interface StoredBackup extends BackupFacts {
  /** Set if the backup is a whole data directory on this machine, which is then read where it lies. */
  readonly localFolder?: string;
  openFiles(onProgress?: OnProgress): BackupFiles | Promise<BackupFiles>;
  /** For a kind whose `copy` does not check what it writes, or that is read where it lies. */
  readonly check?: Check;
}

/** Throws unless each wanted file that the backup lists is in `folder`, and is whole. */
export type Check = (wants: Wants, folder: string) => Promise<void>;

/** Takes a path in the data directory, such as `base/5/1259` or `pg_tblspc/16400/PG_15_…/5/16401`. */
export type Wants = (path: string) => boolean;

export interface BackupFiles {
  /**
   * Writes each file that is wanted to its path under `folder`, as a restore would leave it. It is
   * called several times, each time for other files, so it should remember where the files lie.
   */
  copy(wants: Wants, folder: string): Promise<void>;
}

/**
 * Lists the finished backups at a location, newest first. Returns undefined if the location is not of
 * this kind.
 *
 * @param location It has no slash at its end.
 * @param entries What the location holds. A file holds nothing, and nor does what is not there.
 */
export type BackupKind = (
  location: string,
  entries: readonly Entry[],
) => Promise<StoredBackup[] | undefined>;
