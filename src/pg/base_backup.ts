import { assert, WalsieveError } from "../base/errors.ts";
import { viewOf } from "../base/bytes.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Connection } from "./connection.ts";
import { quoteLiteral } from "./quote.ts";
import { badReply, lsnColumn, numberColumn } from "./reply.ts";
import { decodeRow, type Row, type Session } from "./session.ts";
import { type TarEntry, TarReader } from "./tar.ts";
import { connectionLost } from "./wire.ts";

/** How to take a backup. */
export interface BackupOptions {
  /** One line, for `backup_label` and the server's log. */
  label: string;
  /** Whether the WAL from start to end comes along, under `pg_wal`. */
  wal?: boolean;
  /** Called about once a second. The total is an estimate, which costs the server a scan. */
  progress?: (doneBytes: number, totalBytes: number) => void;
}

/** Where a backup starts or ends in the WAL. */
export interface BackupPoint {
  readonly lsn: Lsn;
  readonly timeline: number;
}

/** A file, folder or link. The only links are those to tablespaces, in `pg_tblspc`. */
export interface BackupEntry extends TarEntry {
  /** The tablespace whose folder `path` is relative to, or undefined for the data folder. */
  readonly tablespace: number | undefined;
}

/** A backup under way. */
export interface BaseBackup {
  readonly start: BackupPoint;
  /**
   * Can be iterated once. It ends only after the server has declared the backup complete. The
   * protocol has no way to break off, so leaving the loop early closes the connection.
   */
  readonly entries: AsyncIterable<BackupEntry>;
  /** Can be read once `entries` has ended. */
  readonly end: BackupPoint;
}

/** The longest silence allowed. After the checkpoint, the server waits only for its disks. */
const SILENCE_MILLISECONDS = 600_000;

/**
 * BASE_BACKUP, without a manifest and without waiting for the archiver. The socket is read only
 * during a pull, so a consumer that stalls holds the server back.
 *
 * @example
 * ```ts ignore
 * const backup = await baseBackup(connection, { label: "walsieve" });
 * for await (const entry of backup.entries) {
 *   if (isWanted(entry)) for await (const bytes of entry.body) await write(entry, bytes);
 * }
 * const { lsn, timeline } = backup.end;
 * ```
 */
export async function baseBackup(
  connection: Connection,
  { label, wal = false, progress }: BackupOptions,
): Promise<BaseBackup> {
  if (/[\r\n]/.test(label)) {
    throw new WalsieveError("USAGE", "A backup's label has a line break", "Use a one-line label");
  }
  const { session, release } = await connection.borrow();
  session.frontend.query(
    `BASE_BACKUP (LABEL ${quoteLiteral(label)}, CHECKPOINT 'fast', ` +
      `WAL ${wal}, PROGRESS ${progress !== undefined}, WAIT false, MANIFEST 'no')`,
  );
  const { rows: [startRow, ...folders] } = await session.readRows(decodeRow, "H").catch((error) => {
    release();
    throw error;
  });
  session.wire.watch(SILENCE_MILLISECONDS, 1000);
  const tablespaces = folders.filter(([oid]) => oid !== null).map(([oid]) => numberColumn(oid));
  const totalBytes = folders.reduce((sum, [, , kilobytes]) => sum + Number(kilobytes) * 1024, 0);
  const onProgress = (doneBytes: number): void => progress?.(doneBytes, totalBytes);
  let end: BackupPoint | undefined;

  async function* entries(): AsyncGenerator<BackupEntry> {
    try {
      yield* new BackupCopy(session, onProgress).entries(tablespaces);
      // Damaged pages are reported by an error that follows the end position.
      end = parsePoint((await session.readRows(decodeRow)).rows[0]);
    } finally {
      if (!end) session.wire.fail(connectionLost("a base backup was left unfinished"));
      release();
    }
  }

  return {
    start: parsePoint(startRow),
    entries: entries(),
    get end(): BackupPoint {
      assert(end, "the end of a backup was read before its last entry");
      return end;
    },
  };
}

function parsePoint([lsn, timeline]: Row = []): BackupPoint {
  return { lsn: lsnColumn(lsn), timeline: numberColumn(timeline) };
}

const END_OF_BACKUP = "the end of the backup";

/** Reads the archives out of the CopyData messages that carry them. */
class BackupCopy {
  readonly #tar = new TarReader(() => this.#nextData());
  /** A failure that a consumer of one body swallows must still fail the backup. */
  #failure?: unknown;

  constructor(
    private readonly session: Session,
    private readonly onProgress: (doneBytes: number) => void,
  ) {}

  async *entries(tablespaces: number[]): AsyncGenerator<BackupEntry> {
    // The server sends the archives in the order of its list, and the data folder last.
    for (const tablespace of [...tablespaces, undefined]) {
      await this.#expectBoundary(`${tablespace ?? "base"}.tar`);
      const links = new Set<string>();
      for await (const entry of this.#tar.entries()) {
        const { path, type } = entry;
        // Whatever was written through a link would land outside the folder.
        const escapes = links.has(path.split("/", 2).join("/")) ||
          type === "symlink" && !/^pg_tblspc\/[^/]+$/.test(path);
        if (escapes) throw badReply("a path that does not lead through a link", path);
        if (type === "symlink") links.add(path);
        yield { ...entry, tablespace };
      }
      const extra = await this.#tar.readHeader();
      if (extra) throw badReply("the second block that ends an archive", extra.path);
    }
    await this.#expectBoundary(END_OF_BACKUP);
  }

  async #nextData(): Promise<Uint8Array> {
    const next = await this.#next();
    if (typeof next !== "string") return next;
    throw this.session.wire.violation("the rest of an archive", next);
  }

  /** Checks that what comes next is the start of the named archive, or the end of the backup. */
  async #expectBoundary(expected: string): Promise<void> {
    const next = this.#tar.unread.length > 0 ? this.#tar.unread : await this.#next();
    if (next === expected) return;
    throw this.session.wire.violation(expected, typeof next === "string" ? next : "more data");
  }

  /** The next data, or else the name of the boundary that comes first. */
  async #next(): Promise<Uint8Array | string> {
    while (true) {
      if (this.#failure) throw this.#failure;
      const { type, body } = await this.session.receive().catch((error) => {
        this.#failure = error;
        throw error;
      });
      if (type === "c") return END_OF_BACKUP;
      const kind = type === "d" ? String.fromCharCode(body[0]) : undefined;
      if (kind === "n") return new TextDecoder().decode(body.subarray(1)).split("\0")[0];
      if (kind === "d") {
        if (body.length > 1) return body.subarray(1);
      } else if (kind === "p" && body.length === 9) {
        this.onProgress(Number(viewOf(body).getBigUint64(1)));
      } else throw this.session.unexpected("part of a backup", kind ?? type);
    }
  }
}
