// Joins the changes that befell one row into one change, from its first old values to its last new ones.
//
// A change continues an earlier one if its old row is that one's new row. An insert continues a delete
// if it has the same key, or if the two are a move between partitions. The first pass finds these links
// through a hash table, and the second follows them. Both keep their numbers in a PagedArray.

import { isSameBytes } from "../../base/bytes.ts";
import type { PagedArray } from "../../fs/paged_array.ts";
import { fieldsOf, isUnknown, type RowChange, type RowLog, rowOf, TAB } from "./row_log.ts";
import { NO_PLACE } from "./row_places.ts";

/** How a table's rows are told apart. */
export interface Identity {
  readonly columnCount: number;
  /** The positions of the key's columns, if there is a key and every change has its values. */
  readonly key: readonly number[];
  /** Whether rows go by their ctids too. */
  readonly usesCtids: boolean;
}

/** What is kept for each change. Changes are numbered from 1, so that 0 can mean none. */
const Field = { start: 0, end: 1, hash: 2, nextInBucket: 3, successor: 4, count: 5 } as const;
/** Stands in `start`, as a sign, for a change that continues another. */
const CONTINUES = -1;

const FNV_PRIME = 0x01000193;

/** Whether any change of a log can continue another. */
export function mayHaveLinks({ counts, count }: RowLog): boolean {
  return counts.insert < count && counts.delete < count;
}

/**
 * @param buckets Scratch space, all zeros, as is `links`.
 * @param visit Gets the net change of each row that there was before or is afterwards.
 */
export function forEachNetChange(
  log: RowLog,
  identity: Identity,
  { buckets, links }: { buckets: PagedArray; links: PagedArray },
  visit: (change: RowChange) => void,
): void {
  const chains = new Chains(log, identity, buckets, links);
  let number = 0;
  log.forEach((change, start, end) => chains.link(++number, change, start, end));
  number = 0;
  log.forEach((change) => {
    const net = chains.follow(++number, change);
    if (net?.old || net?.new) visit(net);
  });
}

class Chains {
  readonly #log: RowLog;
  readonly #identity: Identity;
  /** By hash, the latest change that nothing continues yet. */
  readonly #buckets: PagedArray;
  readonly #bucketCount: number;
  readonly #links: PagedArray;
  /** By column, 1 for those that every change has, and for those of the key. */
  readonly #known: Uint8Array;
  readonly #key: Uint8Array;
  #isMoving = false;

  constructor(log: RowLog, identity: Identity, buckets: PagedArray, links: PagedArray) {
    const columns = new Uint8Array(identity.columnCount);
    this.#log = log;
    this.#identity = identity;
    this.#buckets = buckets;
    this.#bucketCount = log.count;
    this.#links = links;
    this.#known = columns.map((_, column) => Number(!log.unknownColumns.has(column)));
    this.#key = columns.map((_, column) => Number(identity.key.includes(column)));
  }

  link(number: number, change: RowChange, start: number, end: number): void {
    const earlier = this.#predecessorOf(number, change);
    if (earlier) this.#set(earlier, Field.successor, number);
    this.#set(number, Field.start, earlier ? CONTINUES - start : start);
    this.#set(number, Field.end, end);
    this.#isMoving = change.place.isMove;
    if (change.new) this.#offer(number, this.#hashOfRow(change.new, change.place.newCtid));
    else if (this.#identity.key.length > 0) this.#offer(number, hashOf(change.old!, this.#key, -1));
  }

  /** The net change of the chain that starts with this one. Undefined if none starts here. */
  follow(number: number, change: RowChange): RowChange | undefined {
    if (this.#get(number, Field.start) < 0) return undefined;
    let net = change;
    for (let next = number; (next = this.#get(next, Field.successor));) {
      net = join(net, this.#read(next));
    }
    return net;
  }

  #predecessorOf(number: number, { old, new: fresh, place }: RowChange): number {
    const { key, usesCtids } = this.#identity;
    if (old) {
      const hasPlace = (earlier: RowChange): boolean =>
        earlier.place.newCtid === place.oldCtid && earlier.place.file === place.file;
      return this.#take(
        this.#hashOfRow(old, place.oldCtid),
        (earlier) => !!earlier.new && agree(earlier.new, old) && (!usesCtids || hasPlace(earlier)),
      );
    }
    if (this.#isMoving) return number - 1;
    if (key.length === 0 || this.#log.counts.insert === 0) return 0;
    const keyOf = (row: Uint8Array): Uint8Array =>
      rowOf(fieldsOf(row).filter((_, column) => this.#key[column]));
    return this.#take(
      hashOf(fresh!, this.#key, -1),
      (earlier) => !earlier.new && isSameBytes(keyOf(earlier.old!), keyOf(fresh!)),
    );
  }

  #hashOfRow(row: Uint8Array, ctid: number): number {
    return hashOf(row, this.#known, this.#identity.usesCtids ? ctid % 0x7fffffff : 0);
  }

  #offer(number: number, hash: number): void {
    // The next insert continues a move, so no other may.
    if (this.#isMoving) return;
    const bucket = hash % this.#bucketCount;
    this.#set(number, Field.hash, hash);
    this.#set(number, Field.nextInBucket, this.#buckets.get(bucket));
    this.#buckets.set(bucket, number);
  }

  /** Removes the latest change that fits from the hash table, and returns its number, or else 0. */
  #take(hash: number, fits: (earlier: RowChange) => boolean): number {
    const bucket = hash % this.#bucketCount;
    for (let previous = 0, number = this.#buckets.get(bucket); number !== 0;) {
      const next = this.#get(number, Field.nextInBucket);
      if (this.#get(number, Field.hash) === hash && fits(this.#read(number))) {
        if (previous) this.#set(previous, Field.nextInBucket, next);
        else this.#buckets.set(bucket, next);
        return number;
      }
      previous = number;
      number = next;
    }
    return 0;
  }

  #read(number: number): RowChange {
    const start = this.#get(number, Field.start);
    return this.#log.read(start < 0 ? CONTINUES - start : start, this.#get(number, Field.end));
  }

  #get(number: number, field: number): number {
    return this.#links.get(number * Field.count + field);
  }

  #set(number: number, field: number, value: number): void {
    this.#links.set(number * Field.count + field, value);
  }
}

/** FNV-1a over the fields whose entry in `columns` is 1. */
function hashOf(row: Uint8Array, columns: Uint8Array, seed: number): number {
  let hash = Math.imul(0x811c9dc5 ^ seed, FNV_PRIME);
  for (let at = 0, column = -1; at < row.length; at++) {
    if (row[at] === TAB) column++;
    if (columns[column] === 1) hash = Math.imul(hash ^ row[at], FNV_PRIME);
  }
  return hash >>> 0;
}

/** Whether two rows are equal wherever both are known. */
function agree(a: Uint8Array, b: Uint8Array): boolean {
  if (isSameBytes(a, b)) return true;
  const others = fieldsOf(b);
  return fieldsOf(a).every((field, column) =>
    isUnknown(field) || isUnknown(others[column]) || isSameBytes(field, others[column])
  );
}

/** A value is unknown only where a change has left it alone, so what one side shows holds for both. */
function join(first: RowChange, second: RowChange): RowChange {
  const place = second.place === NO_PLACE ? NO_PLACE : { ...second.place, isMove: false };
  if (!first.hasUnknown && !second.hasUnknown) {
    return { old: first.old, new: second.new, hasUnknown: false, place };
  }
  const [old, fresh] = [first.old, second.new].map((row) => row && fieldsOf(row));
  const fill = (fields: Uint8Array[] | undefined, from: Uint8Array | undefined): void => {
    if (!fields || !from) return;
    fieldsOf(from).forEach((field, column) =>
      isUnknown(fields[column]) && (fields[column] = field)
    );
  };
  fill(old, second.old ?? second.new);
  fill(fresh, second.old && first.new);
  // A row that left and came back has its present value in a column that is younger than both changes.
  if (old) fresh?.forEach((field, column) => isUnknown(field) && (old[column] = field));
  const hasUnknown = (old ?? fresh)?.some(isUnknown) ?? false;
  return { old: old && rowOf(old), new: fresh && rowOf(fresh), hasUnknown, place };
}
