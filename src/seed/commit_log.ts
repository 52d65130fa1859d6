// The outcomes of old transactions, from `pg_xact` and `pg_multixact`, corrected by later WAL.

import type { Outcome } from "../catalog/heap.ts";
import type { History } from "../catalog/transactions.ts";
import { viewOf } from "../base/bytes.ts";
import { PAGE_BYTES } from "../wal/page.ts";
import { xidPrecedes } from "../wal/xid.ts";
import type { DataFolder } from "./data_folder.ts";

/** These logs are kept in files of 32 pages, named by their number. */
const FILE_BYTES = 32 * PAGE_BYTES;
const SHORT_NAME_DIGITS = 4;
const LONG_NAME_DIGITS = 15;
const XIDS_PER_PAGE = 4 * PAGE_BYTES;
const XIDS_PER_FILE = 4 * FILE_BYTES;
/** By two-bit status. 3 is SUB_COMMITTED: a subtransaction whose parent is still committing. */
const OUTCOMES: readonly Outcome[] = ["open", "committed", "aborted", "open"];
/** Members come in groups: four status bytes, then four xids. */
const GROUP_BYTES = 20;
const MEMBERS_PER_PAGE = Math.floor(PAGE_BYTES / GROUP_BYTES) * 4;
/** `MultiXactStatusForUpdate`. A member with a higher status has updated the row. */
const STRONGEST_LOCK = 3;

export class CommitLog implements History {
  /** A transaction older than this that has no outcome was aborted by a crash. */
  oldestRunning: number | undefined;
  readonly #folder: DataFolder;
  readonly #files = new Map<string, DataView>();
  readonly #missing = new Set<DataView>();
  /** The files of `pg_xact` again, by number, as they are asked for with every commit and row. */
  readonly #xactFiles = new Array<DataView | undefined>(2 ** 32 / XIDS_PER_FILE);

  constructor(folder: DataFolder) {
    this.#folder = folder;
  }

  outcomeOf(xid: number): Outcome {
    const outcome = OUTCOMES[this.#statusOf(xid)];
    const isLost = outcome === "open" && this.oldestRunning !== undefined &&
      xidPrecedes(xid, this.oldestRunning);
    return isLost ? "aborted" : outcome;
  }

  /**
   * Whether vacuum removed the file with this outcome before it was copied. The xid's rows are then
   * frozen or pruned, by records that the mirror does not redo.
   */
  hasForgotten(xid: number): boolean {
    return this.#missing.has(this.#xactFile(xid)) && this.#statusOf(xid) === 0 &&
      this.outcomeOf(xid) !== "open";
  }

  record(xid: number, outcome: Outcome): void {
    const file = this.#xactFile(xid);
    const at = (xid >>> 2) % FILE_BYTES;
    const shift = (xid & 3) * 2;
    const others = file.getUint8(at) & ~(3 << shift);
    file.setUint8(at, others | (OUTCOMES.indexOf(outcome) << shift));
  }

  /** Starts a page anew, as happens before its first xid is assigned. */
  zeroPage(page: number): void {
    const file = this.#xactFile(page * XIDS_PER_PAGE);
    new Uint8Array(file.buffer, page * PAGE_BYTES % FILE_BYTES, PAGE_BYTES).fill(0);
    this.#missing.delete(file);
  }

  /** The multixact must have an updater, since the search does not stop at its last member. */
  updaterOf(multixact: number): number {
    const offsetBytes = this.#folder.control.layout.multiXactOffsetBytes;
    const [offsets, at] = this.#locate("pg_multixact/offsets", multixact * offsetBytes);
    // Offsets of 64 bits never wrap round, and the members' files then have long names.
    const isWide = offsetBytes === 8;
    const first = isWide ? Number(offsets.getBigUint64(at, true)) : offsets.getUint32(at, true);
    const nameDigits = isWide ? LONG_NAME_DIGITS : SHORT_NAME_DIGITS;
    // No multixact starts at offset 0, but one that wraps round has a member there.
    for (let member = first; first !== 0; member = isWide ? member + 1 : (member + 1) >>> 0) {
      const inPage = member % MEMBERS_PER_PAGE;
      const position = Math.floor(member / MEMBERS_PER_PAGE) * PAGE_BYTES +
        (inPage >> 2) * GROUP_BYTES;
      const [members, group] = this.#locate("pg_multixact/members", position, nameDigits);
      const xid = members.getUint32(group + 4 + (inPage & 3) * 4, true);
      if (xid === 0) break;
      if (members.getUint8(group + (inPage & 3)) > STRONGEST_LOCK) return xid;
    }
    throw this.#folder.invalid("pg_multixact", `the members of multixact ${multixact}, found none`);
  }

  #statusOf(xid: number): number {
    return this.#xactFile(xid).getUint8((xid >>> 2) % FILE_BYTES) >> (xid & 3) * 2 & 3;
  }

  #xactFile(xid: number): DataView {
    const number = Math.floor(xid / XIDS_PER_FILE);
    return this.#xactFiles[number] ??= this.#locate("pg_xact", xid >>> 2)[0];
  }

  /** Pages that a file lacks were added after it was copied, and count as zeros. */
  #locate(log: string, position: number, nameDigits = SHORT_NAME_DIGITS): [DataView, number] {
    const number = Math.floor(position / FILE_BYTES);
    const path = `${log}/${number.toString(16).toUpperCase().padStart(nameDigits, "0")}`;
    let file = this.#files.get(path);
    if (!file) {
      const bytes = new Uint8Array(FILE_BYTES);
      const copied = this.#folder.read(path);
      bytes.set(copied?.subarray(0, FILE_BYTES) ?? []);
      file = viewOf(bytes);
      this.#files.set(path, file);
      if (!copied) this.#missing.add(file);
    }
    return [file, position % FILE_BYTES];
  }
}
