import { assert, WalsieveError } from "../base/errors.ts";
import { viewOf } from "../base/bytes.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Connection } from "./connection.ts";
import { quoteLiteral } from "./quote.ts";
import { badReply, lsnColumn, numberColumn } from "./reply.ts";
import { decodeRow, type Row, type Session } from "./session.ts";
import { BLOCK_BYTES, parseTarHeader, type TarHeader } from "./tar_header.ts";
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

/** A tablespace other than the data folder. */
export interface Tablespace {
  readonly oid: number;
  /** Its folder on the server. */
  readonly location: string;
}

/** A file, folder or link. The only links are those to tablespaces, in `pg_tblspc`. */
export interface BackupEntry extends TarHeader {
  /** The tablespace whose folder `path` is relative to, or undefined for the data folder. */
  readonly tablespace: number | undefined;
  /**
   * The content. Each piece is valid only until the next pull. What has not been read when the next
   * entry is pulled is skipped, without being copied.
   */
  readonly body: AsyncIterable<Uint8Array>;
}

/** A backup under way. */
export interface BaseBackup {
  readonly start: BackupPoint;
  readonly tablespaces: readonly Tablespace[];
  /**
   * Can be iterated once. It ends only after the server has declared the backup complete. The
   * protocol has no way to break off, so leaving the loop early closes the connection.
   */
  readonly entries: AsyncIterable<BackupEntry>;
  /** Can be read once `entries` has ended. */
  readonly end: BackupPoint;
}

/** Once the checkpoint is over, the server has nothing to wait for but its disks. */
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
  const tablespaces = folders.filter(([oid]) => oid !== null)
    .map(([oid, location]) => ({ oid: numberColumn(oid), location: location ?? "" }));
  const totalBytes = folders.reduce((sum, [, , kilobytes]) => sum + Number(kilobytes) * 1024, 0);
  const reader = new ArchiveReader(session, (doneBytes) => progress?.(doneBytes, totalBytes));
  let end: BackupPoint | undefined;

  async function* entries(): AsyncGenerator<BackupEntry> {
    try {
      yield* readArchives(reader, tablespaces);
      // Damaged pages are reported by an error that follows the end position.
      end = parsePoint((await session.readRows(decodeRow)).rows[0]);
    } finally {
      if (!end) session.wire.fail(connectionLost("a base backup was left unfinished"));
      release();
    }
  }

  return {
    start: parsePoint(startRow),
    tablespaces,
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

async function* readArchives(
  reader: ArchiveReader,
  tablespaces: Tablespace[],
): AsyncGenerator<BackupEntry> {
  // The server sends the archives in the order of its list, and the data folder last.
  for (const tablespace of [...tablespaces.map(({ oid }) => oid), undefined]) {
    await reader.expectBoundary(`${tablespace ?? "base"}.tar`);
    const links = new Set<string>();
    for (let header; (header = parseTarHeader(await reader.readBlock()));) {
      const { path, type, size } = header;
      // Whatever was written through a link would land outside the folder.
      const escapes = links.has(path.split("/", 2).join("/")) ||
        type === "symlink" && !/^pg_tblspc\/[^/]+$/.test(path);
      if (escapes) throw badReply("a path that does not lead through a link", path);
      if (type === "symlink") links.add(path);

      const bodyEnd = reader.offset + size;
      let isCurrent = true;
      const body = async function* (): AsyncGenerator<Uint8Array> {
        while (true) {
          assert(isCurrent, `the body of ${path} was read after the next entry was pulled`);
          if (reader.offset === bodyEnd) return;
          yield await reader.read(bodyEnd - reader.offset);
        }
      };
      yield { ...header, tablespace, body: { [Symbol.asyncIterator]: body } };
      isCurrent = false;
      const next = Math.ceil(bodyEnd / BLOCK_BYTES) * BLOCK_BYTES;
      while (reader.offset < next) await reader.read(next - reader.offset);
    }
    const extra = parseTarHeader(await reader.readBlock());
    if (extra) throw badReply("the second block that ends an archive", extra.path);
  }
  await reader.expectBoundary(END_OF_BACKUP);
}

const END_OF_BACKUP = "the end of the backup";

/** Reads the bytes of the archives out of the CopyData messages that carry them. */
class ArchiveReader {
  /** How many bytes of archives have been read. */
  offset = 0;
  #pending: Uint8Array = new Uint8Array();
  /** A failure that a consumer of one body swallows must still fail the backup. */
  #failure?: unknown;

  constructor(
    private readonly session: Session,
    private readonly onProgress: (doneBytes: number) => void,
  ) {}

  /** At least one byte and at most `limit`. */
  async read(limit: number): Promise<Uint8Array> {
    const boundary = this.#pending.length === 0 && await this.#advance();
    if (boundary) throw this.session.wire.violation("the rest of an archive", boundary);
    const bytes = this.#pending.subarray(0, limit);
    this.#pending = this.#pending.subarray(bytes.length);
    this.offset += bytes.length;
    return bytes;
  }

  async readBlock(): Promise<Uint8Array> {
    const block = new Uint8Array(BLOCK_BYTES);
    for (let filled = 0; filled < BLOCK_BYTES;) {
      const bytes = await this.read(BLOCK_BYTES - filled);
      block.set(bytes, filled);
      filled += bytes.length;
    }
    return block;
  }

  /** Checks that what comes next is the start of the named archive, or the end of the backup. */
  async expectBoundary(expected: string): Promise<void> {
    const found = await this.#advance() ?? "more data";
    if (found !== expected) throw this.session.wire.violation(expected, found);
  }

  /** Reads until there is data, or else names the boundary that came first. */
  async #advance(): Promise<string | undefined> {
    while (this.#pending.length === 0) {
      if (this.#failure) throw this.#failure;
      const { type, body } = await this.session.receive().catch((error) => {
        throw this.#failure = error;
      });
      if (type === "c") return END_OF_BACKUP;
      const kind = type === "d" ? String.fromCharCode(body[0]) : undefined;
      if (kind === "n") return new TextDecoder().decode(body.subarray(1)).split("\0")[0];
      if (kind === "d") this.#pending = body.subarray(1);
      else if (kind === "p" && body.length === 9) {
        this.onProgress(Number(viewOf(body).getBigUint64(1)));
      } else throw this.session.unexpected("part of a backup", kind ?? type);
    }
    return undefined;
  }
}
