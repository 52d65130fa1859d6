// The acceptance matrix, which the shadow and the chunk store must both pass.

import { type Case, rows, table, TOUCH, watch } from "./support.ts";

const BOTH_FETCHED = { fetched_values: 2, own_hits: 0, old_row_hits: 0 };
const toastOf = (name: string) =>
  `SELECT reltoastrelid::regclass AS toast FROM pg_class WHERE oid = '${name}'::regclass \\gset\n`;

export const VALUES: Case[] = [
  {
    name: "A value that predates the stream is fetched, and a NULL stays a NULL",
    work: `${TOUCH} UPDATE t SET body = NULL; ${TOUCH}`,
    counts: BOTH_FETCHED,
  },
  {
    name: "A value that was fetched once is then in the window",
    work: TOUCH + TOUCH,
    counts: { fetched_values: 2, window_hits: 2 },
  },
  {
    name: "A transaction sees its own values, as one replaces another",
    work: `BEGIN; ${rows(3)} UPDATE t SET n = 1 WHERE id = 3;
      UPDATE t SET body = big(500, 'b') WHERE id = 3; UPDATE t SET n = 2 WHERE id = 3; COMMIT`,
    counts: { own_hits: 2, fetched_values: 0, window_hits: 0 },
  },
  {
    name: "An old value is kept and then replaced in one transaction",
    work: `BEGIN; ${TOUCH} UPDATE t SET body = big(500, 'b' || id); ${TOUCH} COMMIT; VACUUM t`,
    counts: { own_hits: 2, fetched_values: 2 },
  },
  {
    name: "A value whose commit the shadow has not seen comes from the window",
    work: `${rows(3)} UPDATE t SET n = 1 WHERE id = 3`,
    counts: { window_hits: 1, fetched_values: 0 },
  },
  {
    name: "A table is created, filled and updated in one transaction",
    work: `BEGIN; ${table("u")} ${rows(1, 3, "u")} UPDATE u SET n = 1; COMMIT;
      CLUSTER t USING t_pkey; UPDATE u SET n = 2`,
    counts: { own_hits: 3, fetched_values: 3 },
  },
  {
    name: "A table gains its TOAST table later",
    before: "CREATE TABLE u (id int PRIMARY KEY, n int); INSERT INTO u VALUES (1, 0)",
    work: `ALTER TABLE u ADD body text; ${watch("u")} UPDATE u SET body = big(500);
      CLUSTER t USING t_pkey; UPDATE u SET n = 1`,
    counts: { fetched_values: 1 },
  },
  {
    name: "Compressed values are fetched as they are stored",
    before: "UPDATE t SET body = squeezable(500, id::text)",
    work: TOUCH,
    counts: BOTH_FETCHED,
  },
  {
    name: "A delete that is rolled back takes nothing away",
    work: `BEGIN; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT; VACUUM t; ${TOUCH}`,
    counts: BOTH_FETCHED,
  },
  {
    name: "A value that is rolled back is never taken for the old one",
    work: `BEGIN; SAVEPOINT s; UPDATE t SET body = big(500, 'no'); CLUSTER t USING t_pkey;
      ROLLBACK TO s; ${TOUCH} COMMIT`,
    counts: BOTH_FETCHED,
  },
  {
    name: "A prepared transaction's values count from its commit on",
    work: `BEGIN; ${TOUCH} ${rows(3)} PREPARE TRANSACTION 'kept';
      BEGIN; ${rows(4)} PREPARE TRANSACTION 'undone'; ROLLBACK PREPARED 'undone';
      COMMIT PREPARED 'kept'; UPDATE t SET n = 5 WHERE id = 3`,
    counts: { fetched_values: 2, window_hits: 1 },
  },
  {
    name: "A full old image has the value, compressed or not, unless it is from a page",
    before: "ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET body = squeezable(500) WHERE id = 2",
    work: TOUCH,
    counts: { old_row_hits: 2, fetched_values: 0 },
    replicaCounts: BOTH_FETCHED,
  },
  {
    name: "A table with no key has one value for its old row and its new",
    before: "ALTER TABLE t DROP CONSTRAINT t_pkey",
    work: TOUCH,
    counts: BOTH_FETCHED,
  },
  {
    name: "An old key is not taken for an old row",
    work: "UPDATE t SET id = id + 10",
    counts: BOTH_FETCHED,
  },
  {
    name: "A key that is out of line comes from the old key, where that is logged",
    before: `CREATE TABLE u (id int, n int, body text PRIMARY KEY); ${watch("u")}
      ALTER TABLE u ALTER body SET STORAGE EXTERNAL; INSERT INTO u VALUES (1, 0, big(75))`,
    work: "UPDATE u SET n = 1",
    counts: { old_row_hits: 1, fetched_values: 0 },
    replicaCounts: { old_row_hits: 0, fetched_values: 1 },
  },
  {
    name: "A dropped column's value is not fetched",
    before: "ALTER TABLE t ADD gone text; UPDATE t SET gone = big(500); ALTER TABLE t DROP gone",
    work: TOUCH,
    counts: BOTH_FETCHED,
  },
  {
    name: "An upsert keeps the old value, and a row that moves between partitions takes it along",
    before: `${
      table("p", "PARTITION BY LIST (id)")
    } CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
      CREATE TABLE p2 PARTITION OF p DEFAULT; ${rows(1, 1, "p")}`,
    work: `INSERT INTO t VALUES (1, 0, big(500)) ON CONFLICT (id) DO UPDATE SET n = 7;
      UPDATE p SET n = 1; UPDATE p SET id = 2; UPDATE p SET n = 2`,
    counts: { fetched_values: 2, window_hits: 1 },
  },
];

export const RECLAIMS: Case[] = [
  ...[
    "DELETE FROM t",
    "DELETE FROM t; VACUUM t",
    "DELETE FROM t; VACUUM (FREEZE, DISABLE_PAGE_SKIPPING, INDEX_CLEANUP ON) t",
    "TRUNCATE t",
    "DROP TABLE t",
  ].map((sql) => ({
    name: `An update is followed by ${sql}`,
    work: TOUCH + sql,
    counts: BOTH_FETCHED,
  })),
  ...["VACUUM FULL t", "CLUSTER t USING t_pkey", "ALTER TABLE t ALTER n TYPE int USING n + 0"].map((
    sql,
  ) => ({
    name: `Updates come before and after ${sql}`,
    work: `${TOUCH} ${sql}; ${TOUCH} DELETE FROM t; VACUUM t`,
    counts: { fetched_values: 4 },
  })),
  {
    name: "A rewrite stores a value anew, in fewer bytes and under its old id",
    before: `ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
      UPDATE t SET body = squeezable(500, id::text); ALTER TABLE t ALTER body SET STORAGE EXTENDED`,
    work: `${TOUCH} VACUUM FULL t; ${TOUCH}`,
    counts: { fetched_values: 4, window_hits: 0 },
  },
  {
    name: "An index is rebuilt while it has entries for deleted values",
    work:
      `${TOUCH} DELETE FROM t WHERE id = 1; REINDEX TABLE CONCURRENTLY t; CLUSTER t USING t_pkey;
      ${TOUCH}`,
    counts: { fetched_values: 3 },
  },
  {
    name: "The catalogs are rewritten under an idle reader",
    work:
      `VACUUM FULL pg_class; VACUUM FULL pg_index; CREATE TABLE u AS SELECT big(500) WHERE false;
      UPDATE t SET n = 1 WHERE id = 1; CLUSTER t USING t_pkey; ${TOUCH}`,
    counts: { fetched_values: 3 },
  },
  {
    name: "An unlogged table becomes logged",
    before: `CREATE UNLOGGED TABLE u (id int PRIMARY KEY, n int, body text); ${rows(1, 2, "u")}`,
    work: `ALTER TABLE u SET LOGGED; ${watch("u")} UPDATE u SET n = 1`,
    counts: { fetched_values: 2 },
  },
  {
    name: "Values lie in a tablespace, move to another, and that is dropped",
    before: `SET allow_in_place_tablespaces = on; CREATE TABLESPACE old LOCATION '';
      ALTER TABLE t SET TABLESPACE old`,
    work: `UPDATE t SET n = 1 WHERE id = 1;
      SET allow_in_place_tablespaces = on; CREATE TABLESPACE new LOCATION '';
      ALTER TABLE t SET TABLESPACE new; DROP TABLESPACE old;
      ${table("u")} ${rows(1, 1, "u")} CLUSTER u USING u_pkey; ${TOUCH}
      DROP TABLE t; DROP TABLESPACE new`,
    counts: { fetched_values: 3 },
  },
  {
    name: "Another database is dropped",
    before: "CREATE DATABASE other",
    work: `UPDATE t SET n = 1 WHERE id = 1; DROP DATABASE other; CLUSTER t USING t_pkey; ${TOUCH}`,
    counts: { fetched_values: 3 },
  },
  {
    name: "Chunks are killed by surgery",
    before: "CREATE EXTENSION pg_surgery",
    work: `${TOUCH} ${toastOf("t")} SELECT heap_force_kill(:'toast', array_agg(ctid)) FROM :toast`,
    counts: BOTH_FETCHED,
    rising: ["fenced_records"],
  },
];

const LOCKS = [
  "TRUNCATE t",
  "DROP TABLE t",
  "ALTER TABLE t ALTER n TYPE int USING n + 0",
  "CLUSTER t USING t_pkey",
  "REINDEX TABLE t",
];

export const SAME_TRANSACTION: Case[] = [
  // The transaction in the middle makes the reader wait for the shadow to replay up to the lock.
  ...LOCKS.map((sql) => ({
    name: `A prepared transaction updates, then runs ${sql}`,
    before: `${table("u")} ${rows(1, 1, "u")}`,
    work: `BEGIN; ${TOUCH} ${sql}; PREPARE TRANSACTION 'p';
      CLUSTER u USING u_pkey; COMMIT PREPARED 'p'`,
    counts: BOTH_FETCHED,
  })),
  ...LOCKS.map((sql) => ({
    name: `A transaction updates, then runs ${sql}`,
    before: `${table("u")} ${rows(1, 1, "u")}`,
    work: `CLUSTER u USING u_pkey; BEGIN; ${TOUCH} ${sql}; COMMIT`,
    counts: BOTH_FETCHED,
  })),
  ...LOCKS.slice(2, 4).map((sql) => ({
    name: `A transaction updates before and after ${sql}`,
    work: `BEGIN; ${TOUCH} ${sql}; ${TOUCH} ${sql}; ${TOUCH} COMMIT; ${TOUCH}`,
    counts: { fetched_values: 4, own_hits: 4 },
  })),
  {
    name: "A transaction stores a value anew under its old id, between two updates",
    before: `ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
      UPDATE t SET body = squeezable(500, id::text); ALTER TABLE t ALTER body SET STORAGE EXTENDED`,
    work: `BEGIN; ${TOUCH} CLUSTER t USING t_pkey; ${TOUCH} COMMIT`,
    counts: { fetched_values: 2, own_hits: 2 },
  },
  {
    name: "A transaction truncates its own table in place",
    work: `BEGIN; ${table("u")} ${rows(1, 2, "u")} UPDATE u SET n = 1; TRUNCATE u;
      ${rows(3, 3, "u")} UPDATE u SET n = 2; COMMIT`,
    counts: { own_hits: 3, fetched_values: 0 },
  },
];

export const LARGE: Case[] = [
  {
    name: "A transaction spills, less what it rolled back, and is larger than the window",
    work: `BEGIN; ${rows(3, 100)} SAVEPOINT s; UPDATE t SET body = big(500, 'no' || id);
      ROLLBACK TO s; ${rows(101, 150)} ${TOUCH} COMMIT; ${TOUCH}`,
  },
  {
    name: "Values of megabytes are read in slices, compressed or not",
    before: `ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
      UPDATE t SET body = repeat(big(3000), 100) WHERE id = 1;
      ALTER TABLE t ALTER body SET STORAGE EXTENDED; UPDATE t SET body = squeezable(20000) WHERE id = 2`,
    work: `${TOUCH} DELETE FROM t; VACUUM t`,
  },
  {
    name: "A TOAST table is rewritten by itself, which moves chunks with no record of it",
    before: `${rows(3, 6)} DELETE FROM t WHERE id < 3`,
    work: `SELECT 'VACUUM FULL ' || reltoastrelid::regclass FROM pg_class WHERE oid = 't'::regclass
      \\gexec\n DELETE FROM t WHERE id = 6; ${TOUCH}`,
  },
];
