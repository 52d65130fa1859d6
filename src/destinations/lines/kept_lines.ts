// With `--toast shadow`: a copy, in the state folder, of the lines that are not delivered yet.
//
// Other streams make such lines again from the WAL, and hold the cursor back until they are delivered.
// Here the shadow replays as far as the cursor, and reads wait for that. So the cursor moves at once,
// and the copy stands in for the values that the shadow then lets go of.
//
// Each file is a run of chunks. A chunk is a commit's LSN (8 bytes), a length (4 bytes), and that many
// bytes of the commit's lines. Numbers are little-endian.

import { disk, type DiskFile } from "../../fs/disk.ts";
import { attemptIo } from "../../fs/io_error.ts";
import { exists, namesIn, readAt, statOf } from "../../fs/files.ts";
import { WalsieveError } from "../../base/errors.ts";
import { clock } from "../../base/clock.ts";
import { ByteWriter } from "../../base/byte_writer.ts";
import { viewOf } from "../../base/bytes.ts";
import type { Lsn } from "../../wal/lsn.ts";
import type { KeptFile } from "./saved.ts";

const HEADER_BYTES = 12;
const WRITE_BYTES = 256 * 1024;
/** Files are deleted whole, so a new one is begun this often. */
const FILE_MILLISECONDS = 1000;
const NAME = /^lines-(\d+)$/;

interface Entry {
  record: KeptFile;
  /** The file is needed until this many bytes of standard output are delivered. */
  untilBytes: number;
}

export class KeptLines {
  readonly #folder: string;
  readonly #entries: Entry[];
  readonly #out = new ByteWriter();
  readonly #header = new Uint8Array(HEADER_BYTES);
  #nextSerial: number;
  /** The file that is being written, which is the last entry. */
  #open: { file: DiskFile; size: number; lastLsn: Lsn; openedAt: number } | undefined;

  /** Takes over the files that the cursor names. */
  constructor(folder: string, saved: readonly KeptFile[]) {
    this.#folder = folder;
    this.#entries = saved.map((record) => ({ record, untilBytes: Infinity }));
    this.#nextSerial = (saved.at(-1)?.serial ?? 0) + 1;
    this.removeUnneeded(saved);
  }

  /** As of the last call of {@link checkpoint}. */
  get records(): KeptFile[] {
    return this.#entries.map(({ record }) => record);
  }

  /** The lines that the last run left undelivered, of the commits from `startLsn` on. */
  *undelivered(startLsn: Lsn): Generator<Uint8Array> {
    for (const { serial, size } of this.records) {
      const path = this.#pathOf(serial);
      if (!exists(path) || statOf(path).size < size) throw damaged(path);
      const file = attemptIo("read", path, () => Deno.openSync(path));
      try {
        for (let at = 0; at < size;) {
          if (at + HEADER_BYTES > size) throw damaged(path);
          const header = viewOf(readAt(file, path, at, HEADER_BYTES));
          const length = header.getUint32(8, true);
          at += HEADER_BYTES;
          if (length === 0 || at + length > size) throw damaged(path);
          if (header.getBigUint64(0, true) >= startLsn) yield readAt(file, path, at, length);
          at += length;
        }
      } finally {
        file.close();
      }
    }
  }

  add(commitLsn: Lsn, lines: Uint8Array): void {
    const open = this.#open ??= this.#begin();
    const header = viewOf(this.#header);
    header.setBigUint64(0, commitLsn, true);
    header.setUint32(8, lines.length, true);
    this.#out.append(this.#header);
    open.size += HEADER_BYTES + lines.length;
    open.lastLsn = commitLsn;
    if (this.#out.length + lines.length < WRITE_BYTES) return void this.#out.append(lines);
    this.#flush();
    open.file.write(lines);
  }

  /**
   * Brings the records up to date, between two transactions. Returns what makes their files durable.
   *
   * @param printedBytes How many bytes have been printed on standard output by now.
   */
  checkpoint(printedBytes: number): () => Promise<void> {
    for (const entry of this.#entries) entry.untilBytes = Math.min(entry.untilBytes, printedBytes);
    const open = this.#open;
    if (!open) return () => Promise.resolve();
    this.#flush();
    const entry = this.#entries.at(-1)!;
    const isNew = entry.record.size === 0;
    entry.record = { serial: entry.record.serial, size: open.size, lastLsn: open.lastLsn };
    entry.untilBytes = printedBytes;
    if (clock.now() - open.openedAt >= FILE_MILLISECONDS) this.close();
    const path = this.#pathOf(entry.record.serial);
    return async () => {
      const file = disk.open(path, { use: "append", mode: 0o600 });
      await file.sync().finally(() => file.close());
      if (isNew) await disk.syncFolder(this.#folder);
    };
  }

  /** Forgets the files that are delivered. Returns the last commit in them, if there were any. */
  forgetDelivered(deliveredBytes: number): Lsn | undefined {
    let lastLsn: Lsn | undefined;
    while (this.#entries.length > 0 && this.#entries[0].untilBytes <= deliveredBytes) {
      lastLsn = this.#entries.shift()!.record.lastLsn;
    }
    if (this.#entries.length === 0) this.close();
    return lastLsn;
  }

  /** Deletes the files that neither the saved cursor nor this run needs. */
  removeUnneeded(saved: readonly KeptFile[]): void {
    const needed = new Set([...saved, ...this.records].map(({ serial }) => serial));
    for (const name of namesIn(this.#folder)) {
      const serial = NAME.exec(name)?.[1];
      if (serial && !needed.has(Number(serial))) disk.remove(`${this.#folder}/${name}`);
    }
  }

  close(): void {
    this.#open?.file.close();
    this.#open = undefined;
  }

  #begin(): { file: DiskFile; size: number; lastLsn: Lsn; openedAt: number } {
    const serial = this.#nextSerial++;
    const file = disk.open(this.#pathOf(serial), { use: "new", mode: 0o600 });
    this.#entries.push({ record: { serial, size: 0, lastLsn: 0n }, untilBytes: Infinity });
    return { file, size: 0, lastLsn: 0n, openedAt: clock.now() };
  }

  #flush(): void {
    this.#open!.file.write(this.#out.written());
    this.#out.length = 0;
  }

  #pathOf(serial: number): string {
    return `${this.#folder}/lines-${serial}`;
  }
}

function damaged(path: string): WalsieveError {
  return new WalsieveError(
    "STATE_INVALID",
    "Expected the lines that the last run could not deliver, found them missing or damaged",
    "Start afresh: run `walsieve drop`, and then `walsieve stream` with --initial-load",
    { file: path },
  );
}
