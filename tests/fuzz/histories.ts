// Writes transactions of any shape out of the corpus's inserts, and decodes them.

import { WalLevel } from "../../src/wal/records/xlog.ts";
import { Rmgr, XactOp } from "../../src/wal/rmgr.ts";
import { words } from "../support/wal_builder.ts";
import { decoded, freshMirror, WAL } from "./corpus.ts";
import { assembled, layOut, type Parts } from "./records.ts";
import { FREE_SAMPLES, SAMPLES } from "./replay.ts";

const [HAS_XINFO, HAS_DATABASE, HAS_SUBXIDS] = [0x80, 1, 2];

const shared = freshMirror();
const { lsn, previousLsn, database } = shared;
const PREFIX = SAMPLES.slice(0, SAMPLES.indexOf(FREE_SAMPLES[0])).map(({ bytes }) => bytes);

/** Rows of many sizes, of tables that the snapshot has. */
export const INSERTS = FREE_SAMPLES.filter(({ rmid, info }) => rmid === Rmgr.heap && info === 0)
  .slice(0, 20);

/** `topXid` is given on a subtransaction's first record. */
export function insert(sample: Parts, xid: number, topXid = 0): Parts {
  return { ...sample, xid, topXid, blocks: [{ ...sample.blocks[0], page: undefined }] };
}

export function end(op: "commit" | "abort", xid: number, subxids: readonly number[] = []): Parts {
  const main = words(0, 0, HAS_DATABASE | HAS_SUBXIDS, database!, 1663, subxids.length, ...subxids);
  const info = XactOp[op] | HAS_XINFO;
  return { xid, info, rmid: Rmgr.transaction, origin: 0, topXid: 0, blocks: [], main };
}

export function assignment(top: number, subxids: readonly number[]): Parts {
  const main = words(top, subxids.length, ...subxids);
  const [xid, info] = [subxids.at(-1)!, XactOp.assignment];
  return { xid, info, rmid: Rmgr.transaction, origin: 0, topXid: 0, blocks: [], main };
}

/** These records change no catalog, so one mirror serves again and again. */
export function decodedHistory(records: readonly Parts[], mirror = shared, isLogical = true) {
  Object.assign(mirror, { lsn, previousLsn }).transactions.tops.clear();
  mirror.transactions.walLevel = isLogical ? WalLevel.logical : WalLevel.replica;
  return decoded(layOut(WAL, [...PREFIX, ...records.map(assembled)]), mirror);
}
