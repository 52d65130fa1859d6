// A cache of one database's recent out-of-line values, which spares reads from a `ValueReader`.
//
// The window has every value that was committed after its `floorLsn`. So any other value can be read as
// soon as the reader's store has reached that LSN. Values that were read are cached as well.

import type { ValueLog } from "../decode/value_log.ts";
import { type Lsn, maxLsn } from "../wal/lsn.ts";
import type { Slab } from "./slabs.ts";

/** A value, which may still be on its way from the reader. */
export interface Held {
  readonly bytes: Uint8Array;
  readonly arrival?: Arrival;
  /** The shared buffer that the bytes lie in, if they do. */
  readonly slab?: Slab;
  /** Whether nothing else has the bytes' buffer, so that it can be freed after use. */
  readonly isOwned?: boolean;
}

export interface Arrival {
  /** Resolves once the bytes are there, and asks for them if nobody has. */
  wait(): Promise<void>;
}

interface Entry extends Held {
  readonly key: string;
  readonly commitLsn?: Lsn;
}

/** About what an entry takes beside its bytes. */
const ENTRY_BYTES = 256;

export class Window {
  /** The start of the last commit that has a value which is not here. */
  floorLsn: Lsn;
  readonly #entries = new Map<string, Entry>();
  readonly #committed: Queue;
  readonly #fetched: Queue;

  constructor(budgetBytes: number, floorLsn: Lsn) {
    this.floorLsn = floorLsn;
    this.#committed = new Queue(budgetBytes * 0.75);
    this.#fetched = new Queue(budgetBytes * 0.25);
  }

  get byteLength(): number {
    return this.#committed.bytes + this.#fetched.bytes;
  }

  find(relation: number, valueId: number): Held | undefined {
    return this.#entries.get(`${relation}/${valueId}`);
  }

  /** Takes the values of a transaction, once its own rows have no more need of the window. */
  commit(values: ValueLog, commitLsn: Lsn): void {
    const size = values.byteLength + values.count * ENTRY_BYTES;
    if (values.hasRewrite || size > this.#committed.budgetBytes / 2) {
      return this.passOver(commitLsn);
    }
    for (let index = 0; index < values.count; index++) {
      const key = `${values.relationAt(index)}/${values.idAt(index)}`;
      this.#add(this.#committed, { key, bytes: values.bytesAt(index), commitLsn });
    }
  }

  /** Takes a commit whose values are not cached. It empties the window, since they may reuse an id. */
  passOver(commitLsn: Lsn): void {
    if (commitLsn <= this.floorLsn) return;
    this.floorLsn = commitLsn;
    this.#entries.clear();
    this.#committed.clear();
    this.#fetched.clear();
  }

  /** Keeps a value that the reader has been asked for. This never raises the floor. */
  keep(relation: number, valueId: number, held: Held): void {
    this.#add(this.#fetched, { key: `${relation}/${valueId}`, ...held });
  }

  #add(queue: Queue, entry: Entry): void {
    this.#entries.set(entry.key, entry);
    entry.slab?.hold();
    queue.push(entry);
    while (queue.bytes > queue.budgetBytes) {
      const oldest = queue.shift();
      if (this.#entries.get(oldest.key) === oldest) this.#entries.delete(oldest.key);
      oldest.slab?.release();
      this.floorLsn = maxLsn(this.floorLsn, oldest.commitLsn ?? 0n);
    }
  }
}

class Queue {
  bytes = 0;
  #newer: Entry[] = [];
  /** The oldest is last. */
  #older: Entry[] = [];

  constructor(readonly budgetBytes: number) {}

  push(entry: Entry): void {
    this.#newer.push(entry);
    this.bytes += entry.bytes.length + ENTRY_BYTES;
  }

  shift(): Entry {
    if (this.#older.length === 0) [this.#older, this.#newer] = [this.#newer.reverse(), []];
    const entry = this.#older.pop()!;
    this.bytes -= entry.bytes.length + ENTRY_BYTES;
    return entry;
  }

  clear(): void {
    this.bytes = 0;
    this.#newer = [];
    this.#older = [];
  }
}
