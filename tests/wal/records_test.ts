// The readers of src/wal/records, judged by pg_waldump's descriptions.

import assert from "node:assert/strict";
import { formatLsn } from "../../src/wal/lsn.ts";
import { type Locator, RecordReader } from "../../src/wal/record.ts";
import * as heap from "../../src/wal/records/heap.ts";
import { readLogicalMessage } from "../../src/wal/records/message.ts";
import { readRelmapUpdate } from "../../src/wal/records/relmap.ts";
import { readRunningXacts, readStandbyLocks } from "../../src/wal/records/standby.ts";
import { readSmgrCreate, readSmgrTruncate } from "../../src/wal/records/storage.ts";
import { readXactEnd, readXactTime } from "../../src/wal/records/xact.ts";
import { readCheckPoint } from "../../src/wal/records/xlog.ts";
import { formatTime } from "../../src/wal/time.ts";
import { Walker } from "../../src/wal/walker.ts";
import { fixtureFiles, joined } from "../support/fixtures.ts";
import { testOnEachMajor } from "../support/majors.ts";
import { waldump } from "../support/waldump.ts";

const flagsOf = (flags: number) => `flags 0x${flags.toString(16).padStart(2, "0").toUpperCase()}`;
const pathOf = ({ database, relNumber }: Locator) => `base/${database}/${relNumber}`;

/** By resource manager and type, a pattern for the description with its colons taken out. */
const DESCRIBERS: Record<string, (record: RecordReader) => string> = {
  "Heap INSERT"(record) {
    const { offnum, flags } = heap.readHeapInsert(record);
    return `off ${offnum},? ${flagsOf(flags)}`;
  },
  "Heap DELETE"(record) {
    const { offnum, flags } = heap.readHeapDelete(record);
    return `off ${offnum}\\b.*${flagsOf(flags)}`;
  },
  "Heap UPDATE"(record) {
    const { oldOffnum, flags, newOffnum } = heap.readHeapUpdate(record);
    return `off ${oldOffnum}\\b.*${flagsOf(flags)}.*new.off ${newOffnum}\\b`;
  },
  "Heap INPLACE": (record) => `off ${heap.readHeapInplace(record).offnum}\\b`,
  "Heap2 MULTI_INSERT"(record) {
    const { ntuples, flags } = heap.readHeapMultiInsert(record);
    return ` ${ntuples}(,| tuples) ${flagsOf(flags)}`;
  },
  "Heap2 NEW_CID"(record) {
    const { tablespace, database, relNumber } = heap.readHeapNewCid(record).targetLocator;
    return `rel ${tablespace}/${database}/${relNumber}\\b`;
  },
  "LogicalMessage MESSAGE"(record) {
    const message = readLogicalMessage(record);
    const prefix = String.fromCharCode(
      ...record.data.slice(message.prefixStart, message.prefixEnd),
    );
    return ` ${message.transactional ? "" : "non-"}transactional, prefix "${prefix}"; ` +
      `payload \\(${message.messageEnd - message.messageStart} bytes`;
  },
  "RelMap UPDATE"(record) {
    const { dbid, tsid, data } = readRelmapUpdate(record);
    return `database ${dbid} tablespace ${tsid} size ${data.length}$`;
  },
  "Standby LOCK"(record) {
    const [{ xid, dbOid, relOid }] = readStandbyLocks(record);
    return `LOCK xid ${xid} db ${dbOid} rel ${relOid} `;
  },
  "Standby RUNNING_XACTS"(record) {
    const { nextXid, oldestRunningXid } = readRunningXacts(record);
    return `nextXid ${nextXid} .* oldestRunningXid ${oldestRunningXid}\\b`;
  },
  "Storage CREATE"(record) {
    const { rlocator, forkNum } = readSmgrCreate(record);
    return `${pathOf(rlocator)}${forkNum === 0 ? "$" : "_"}`;
  },
  "Storage TRUNCATE"(record) {
    const { rlocator, blkno, flags } = readSmgrTruncate(record);
    return `${pathOf(rlocator)} to ${blkno} blocks flags ${flags}$`;
  },
  "Transaction COMMIT"(record) {
    const time = formatTime(readXactTime(record)).replace("T", " ").replace(/[:Z]/g, "");
    const [dropped] = readXactEnd(record).xlocators;
    return `${time}\\d*( UTC|\\+00)${dropped ? `; rels ${pathOf(dropped)}\\b` : "(?!; rels)"}`;
  },
  "XLOG CHECKPOINT_ONLINE"(record) {
    const { redo, nextXid, oldestXid } = readCheckPoint(record);
    return `redo ${
      formatLsn(redo).replace("/", "/0*")
    };.* xid 0${nextXid};.* oldest xid ${oldestXid} `;
  },
};

testOnEachMajor("The readers give the fields that pg_waldump prints", async (major) => {
  const wal = joined(fixtureFiles(major));
  const dumped = new Map((await waldump(wal)).map((record) => [record.lsn, record]));
  const unseen = new Set(Object.keys(DESCRIBERS));
  const record = new RecordReader();
  for (const batch of new Walker().push(wal)) {
    for (const index of batch.offsets.keys()) {
      const { rmgr, type, description } = dumped.get(record.load(batch).read(index).lsn)!;
      const name = `${rmgr} ${type.replace(/^HOT_|\+INIT$/g, "")}`;
      if (!DESCRIBERS[name]) continue;
      unseen.delete(name);
      assert.match(description.replaceAll(":", ""), new RegExp(DESCRIBERS[name](record)));
    }
  }
  assert.deepEqual([...unseen], []);
});
