import assert from "node:assert/strict";
import { changesFiles, Effect, effectOf } from "../../src/classify/reclaim.ts";
import type { WalBatch } from "../../src/wal/batch.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { RecordReader } from "../../src/wal/record.ts";
import { recordTypeName, Rmgr, rmgrName } from "../../src/wal/rmgr.ts";
import { Walker } from "../../src/wal/walker.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { ALL_MAJORS } from "../../tools/postgres/install.ts";
import { joined, readFolder, segmentsOf } from "../support/fixtures.ts";
import { testOnEachMajor } from "../support/majors.ts";
import { mainData, words } from "../support/wal_builder.ts";
import { runWaldump } from "../support/waldump.ts";

type Verdict = keyof typeof Effect | "changes files";

/** The types that refer to a page, by resource manager. `*` is every type. */
const WITH_PAGES: Partial<Record<Verdict, string[]>> = {
  harmless: [
    "XLOG FPI_FOR_HINT",
    "Heap INSERT DELETE",
    "Heap2 FREEZE_PAGE VISIBLE MULTI_INSERT",
    "Btree INSERT_LEAF INSERT_UPPER INSERT_META INSERT_POST SPLIT_L SPLIT_R DEDUP NEWROOT",
    "Btree MARK_PAGE_HALFDEAD UNLINK_PAGE UNLINK_PAGE_META META_CLEANUP",
  ],
  reclaims: [
    "XLOG FPI",
    "Heap UPDATE HOT_UPDATE HEAP_CONFIRM LOCK INPLACE",
    "Heap2 PRUNE VACUUM PRUNE_ON_ACCESS PRUNE_VACUUM_SCAN PRUNE_VACUUM_CLEANUP LOCK_UPDATED",
    "Btree DELETE VACUUM",
  ],
  unlisted: ["Hash *", "Gin *", "Gist *", "SPGist *", "BRIN *", "Sequence LOG", "Generic Generic"],
};

/** The other types. A commit or abort is here in its plainest form. */
const WITHOUT_PAGES: Partial<Record<Verdict, string[]>> = {
  harmless: [
    "XLOG CHECKPOINT_SHUTDOWN CHECKPOINT_ONLINE CHECKPOINT_REDO NOOP NEXTOID SWITCH BACKUP_END",
    "XLOG PARAMETER_CHANGE RESTORE_POINT FPW_CHANGE END_OF_RECOVERY OVERWRITE_CONTRECORD",
    "XLOG ASSIGN_LSN LOGICAL_DECODING_STATUS_CHANGE",
    "Transaction COMMIT PREPARE ABORT COMMIT_PREPARED ABORT_PREPARED ASSIGNMENT INVALIDATION",
    "Storage CREATE",
    "CLOG ZEROPAGE TRUNCATE",
    "Database CREATE_WAL_LOG",
    "Tablespace CREATE",
    "MultiXact ZERO_OFF_PAGE ZERO_MEM_PAGE CREATE_ID TRUNCATE_ID",
    "Standby LOCK RUNNING_XACTS INVALIDATIONS",
    "Heap TRUNCATE",
    "Heap2 REWRITE NEW_CID",
    "Btree REUSE_PAGE",
    "CommitTs ZEROPAGE TRUNCATE",
    "ReplicationOrigin SET DROP",
    "LogicalMessage MESSAGE",
  ],
  "changes files": [
    "Storage TRUNCATE",
    "Database CREATE_FILE_COPY DROP",
    "Tablespace DROP",
    "RelMap UPDATE",
  ],
};

function lookUp(table: typeof WITH_PAGES, rmgr: string, type: string) {
  const lists = ([name, ...types]: string[]) =>
    name === rmgr && (types[0] === "*" || types.includes(type.replace("+INIT", "")));
  return Object.entries(table).find(([, rows]) => rows.some((row) => lists(row.split(" "))))?.[0];
}

function verdictOf(record: RecordReader): Verdict {
  const effect = (["harmless", "reclaims", "unlisted"] as const)
    .find((name) => Effect[name] === effectOf(record))!;
  if (effect === "unlisted" || !changesFiles(record)) return effect;
  assert.equal(effect, "reclaims");
  return "changes files";
}

/** The verdict on a record with this main data, and a page of each of these forks. */
function judge(major: number, rmid: number, info: number, main: Uint8Array, forks: number[] = []) {
  const blocks = forks.flatMap((fork, id) => [id, fork, 0, 0, ...words(1663, 5, 20_000, 0)]);
  const data = Uint8Array.from([...new Uint8Array(24), ...blocks, ...mainData(main)]);
  data.set(words(data.length));
  data.set([info, rmid], 16);
  const batch = { cluster: { major }, data, offsets: Int32Array.of(0), startLsn: 0n } as WalBatch;
  return verdictOf(new RecordReader().load(batch).read(0));
}

/** Main data that reads as a prune of dead items on every major, or as a commit with nothing in it. */
const PLAIN = words(0x4040, 0, 0);

Deno.test("Every record type of every major has the verdict that was chosen for it", () => {
  for (const major of ALL_MAJORS) {
    for (let index = 0; index < 256 * 16; index++) {
      const [rmid, info] = [index >> 4, (index & 15) << 4];
      const type = rmid < Rmgr.firstCustom ? recordTypeName(major, rmid, info) : undefined;
      const label = `${major} ${rmgrName(rmid)} ${type ?? info}`;
      const withPages = type && lookUp(WITH_PAGES, rmgrName(rmid), type);
      assert.equal(judge(major, rmid, info, PLAIN, [0]), withPages ?? "unlisted", label);
      if (withPages) continue;
      const expected = type ? lookUp(WITHOUT_PAGES, rmgrName(rmid), type) : "reclaims";
      assert.equal(judge(major, rmid, info, PLAIN), expected, label);
    }
  }
});

Deno.test("From 17 on, a prune record is harmless if it only freezes", () => {
  for (const major of ALL_MAJORS) {
    // 19 has the flags first, and then those for the visibility map.
    const main = (flags: number) => major >= 19 ? Uint8Array.of(flags, 3) : Uint8Array.of(0, flags);
    const verdicts = [0x1e, 0x30, 0x40, 0x80]
      .map((flags) => judge(major, Rmgr.heap2, 0x30, main(flags), [0]));
    const rest = major >= 17 ? "reclaims" : "harmless";
    assert.deepEqual(verdicts, ["harmless", rest, rest, rest]);
  }
});

Deno.test("An image reclaims if any of its pages is in the main fork", () => {
  assert.equal(judge(17, Rmgr.xlog, 0xb0, PLAIN, [1, 2, 3]), "harmless");
  assert.equal(judge(17, Rmgr.xlog, 0xb0, PLAIN, [2, 0]), "reclaims");
});

Deno.test("The end of a transaction reclaims if it drops a file or redefines a relation", () => {
  const invalidation = (id: number) => words(0, 0, 8, 1, id, 5, 20_000, 0);
  for (const major of ALL_MAJORS) {
    const end = (op: number, main: Uint8Array) => judge(major, Rmgr.transaction, op | 0x80, main);
    for (const op of [0x00, 0x20, 0x30, 0x40]) {
      assert.equal(end(op, words(0, 0, 4, 1, 1663, 5, 20_000)), "changes files");
      assert.equal(end(op, words(0, 0, 2, 1, 701)), "harmless");
    }
    assert.equal(end(0x00, invalidation(0xfe)), "reclaims");
    assert.equal(end(0x00, invalidation(7)), "harmless");
  }
});

/** Prints the files of the TOAST table and its index, whose name it leaves in `:toast`. */
const FILES = `
  SELECT reltoastrelid::regclass AS toast FROM pg_class WHERE relname = 't' \\gset
  SELECT pg_relation_filenode(indrelid), pg_relation_filenode(indexrelid)
  FROM pg_index WHERE indrelid = :'toast'::regclass;`;

/** Two such values fill a page, and only a full page is pruned on access. */
const insert = (from: number, to: number) =>
  `INSERT INTO t SELECT n, repeat('x', 3992) FROM generate_series(${from}, ${to}) n;`;

const WORKLOAD = `
  SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_indexonlyscan = off;
  CREATE TABLE t(id int PRIMARY KEY, v text);
  ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
  ${FILES}
  ${insert(1, 1000)}
  CHECKPOINT;
  SELECT FROM :toast WHERE chunk_id > 0 AND chunk_data IS NULL;
  VACUUM FREEZE t;
  -- The scan prunes the heap and marks the index entries, which the insert then clears away.
  DELETE FROM t WHERE id > 300;
  SELECT FROM :toast WHERE chunk_id > 0 AND chunk_data IS NULL;
  ${insert(1001, 1200)}
  DELETE FROM t WHERE id > 250 OR id % 10 = 0;
  VACUUM t;
  -- A deleted index page is free once a later transaction has ended and a vacuum has seen that.
  ${insert(2001, 2001)} ${insert(2002, 2002)}
  VACUUM (INDEX_CLEANUP ON) t;
  ${insert(3001, 3600)}
  REINDEX TABLE CONCURRENTLY :toast; ${FILES}
  VACUUM FULL t; ${FILES}
  BEGIN; TRUNCATE t; ${FILES} ${insert(1, 2)} ROLLBACK;
  BEGIN; DROP TABLE t; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p';
  VACUUM FULL pg_type;
  SET allow_in_place_tablespaces = on; CREATE TABLESPACE s LOCATION ''; DROP TABLESPACE s;
  CREATE DATABASE d STRATEGY file_copy; DROP DATABASE d;`;

/** The verdict that follows from what pg_waldump says of a record. */
function expectedVerdict(rmgr: string, type: string, text: string) {
  if (rmgr === "Transaction" && /^(COMMIT|ABORT)/.test(type)) {
    return /; rels: /.test(text)
      ? "changes files"
      : / relcache /.test(text)
      ? "reclaims"
      : "harmless";
  }
  if (/nredirected: 0, ndead: 0, nunused: 0/.test(text)) return "harmless";
  // From 19 on, a prune record may have no lists at all, and only set bits of the visibility map.
  if (/vm_flags: \w+, blkref/.test(text)) return "harmless";
  if (type === "FPI" && !/rel \S+ blk/.test(text)) return "harmless";
  return lookUp(text.includes("blkref") ? WITH_PAGES : WITHOUT_PAGES, rmgr, type);
}

testOnEachMajor("Real WAL gets the verdicts that pg_waldump's account implies", async (major) => {
  await using cluster = await Cluster.create(major, { archive: true });
  const start = await cluster.switchWal();
  const toastFiles = new Set((await cluster.sql(WORKLOAD)).match(/\d+/g));
  await cluster.switchWal();
  const wal = joined(segmentsOf(readFolder(cluster.archive)));

  const verdicts = new Map<bigint, Verdict>();
  const [walker, record] = [new Walker(), new RecordReader()];
  for (const step of [() => walker.push(wal, false), () => walker.finish()]) {
    for (const batch of step()) {
      record.load(batch);
      batch.offsets.forEach((_, at) => verdicts.set(record.read(at).lsn, verdictOf(record)));
    }
  }

  const seen = new Set<string>();
  const dump = await runWaldump(wal);
  for (
    const [, rmgr, at, type, text] of dump.matchAll(
      /^rmgr: (\S+).*? lsn: (\S+), .*?desc: (\S+)(.*)/gm,
    )
  ) {
    const lsn = parseLsn(at)!;
    if (lsn < parseLsn(start)!) continue;
    const verdict = verdicts.get(lsn);
    assert.equal(verdict, expectedVerdict(rmgr, type, text), `${rmgr} ${type}${text}`);
    assert.notEqual(verdict, "unlisted");
    const file = /(?:rel \d+|base)\/\d+\/(\d+)/.exec(text)?.[1];
    if (rmgr === "Transaction" || !file || toastFiles.has(file)) {
      seen.add(`${rmgr} ${type}: ${verdict}`);
    }
  }

  const vacuum = major >= 17
    ? [
      "Heap2 PRUNE_ON_ACCESS: reclaims",
      "Heap2 PRUNE_VACUUM_SCAN: reclaims",
      "Heap2 PRUNE_VACUUM_SCAN: harmless",
      "Heap2 PRUNE_VACUUM_CLEANUP: reclaims",
    ]
    : ["Heap2 PRUNE: reclaims", "Heap2 VACUUM: reclaims", "Heap2 FREEZE_PAGE: harmless"];
  const wanted = [
    ...vacuum,
    ...major < 19 ? ["Heap2 VISIBLE: harmless"] : [],
    ...["Heap INSERT", "Heap INSERT+INIT", "Heap DELETE", "XLOG FPI_FOR_HINT"]
      .map((type) => `${type}: harmless`),
    ...["INSERT_LEAF", "SPLIT_R", "NEWROOT", "MARK_PAGE_HALFDEAD", "UNLINK_PAGE", "REUSE_PAGE"]
      .map((type) => `Btree ${type}: harmless`),
    ...["Btree DELETE", "Btree VACUUM", "XLOG FPI", "Transaction COMMIT"]
      .map((type) => `${type}: reclaims`),
    ...["COMMIT", "ABORT", "COMMIT_PREPARED"].map((type) => `Transaction ${type}: changes files`),
    ...["Storage TRUNCATE", "RelMap UPDATE", "Tablespace DROP", "Database DROP"]
      .map((type) => `${type}: changes files`),
    "Database CREATE_FILE_COPY: changes files",
    "Transaction COMMIT: harmless",
  ];
  assert.deepEqual(wanted.filter((kind) => !seen.has(kind)), []);
});
