// Each kind of change to a definition, with rows round it. Each step builds on those before it.

export const SET_UP = `
  CREATE TYPE mood AS ENUM ('sad', 'glad');
  CREATE SCHEMA s;
  CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, price numeric(6,2), at timestamp, tags int[]);
  CREATE TABLE s.u (a int, b int, feeling mood, feelings mood[], PRIMARY KEY (a, b));
  CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
  CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
  CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20);
  ALTER TABLE t REPLICA IDENTITY FULL;
  ALTER TABLE s.u REPLICA IDENTITY FULL;`;

export const STEPS: [name: string, sql: string][] = [
  [
    "rows",
    `INSERT INTO t SELECT g, g, g * 1.5, '2026-01-01 00:00:10', ARRAY[g, NULL] FROM generate_series(1, 6) g;
     INSERT INTO t VALUES (7, 7); DELETE FROM t WHERE id = 6;
     INSERT INTO s.u VALUES (1, 1, 'sad', '{sad,glad}'), (1, 2, 'glad', NULL), (2, 1, NULL, '{NULL}');
     INSERT INTO p SELECT g, g FROM generate_series(1, 19, 3) g;`,
  ],
  [
    "added columns, with no rows after",
    `ALTER TABLE t ADD c int NOT NULL DEFAULT 9, ADD d text DEFAULT 'it''s é\\', ADD e date[],
       ADD f float8 DEFAULT 0.1e-300, ADD g timestamptz DEFAULT '2026-02-03 04:05:06.7+01',
       ADD h numeric(30,3)[] DEFAULT '{-1.5,NULL}', ADD i bytea DEFAULT '\\x00ff', ADD j bool DEFAULT true;
     ALTER TABLE t ALTER c SET DEFAULT 10; ALTER TABLE p ADD m int DEFAULT 4;`,
  ],
  [
    "columns that swap names, and one that is dropped and added again",
    `BEGIN; UPDATE t SET n = 20 WHERE id = 1;
     ALTER TABLE t RENAME n TO x; ALTER TABLE t RENAME c TO n; ALTER TABLE t RENAME x TO c;
     ALTER TABLE t DROP j; ALTER TABLE t ADD j int DEFAULT 3;
     UPDATE t SET n = 21 WHERE id = 2; ALTER TABLE t DROP e; COMMIT;`,
  ],
  [
    "types that change with no rewrite",
    `ALTER TABLE t ALTER price TYPE numeric(20,2), ALTER at TYPE timestamptz, ALTER c DROP NOT NULL;
     INSERT INTO t (id, price) VALUES (8, 123456789012345.67);
     ALTER TABLE t ALTER price TYPE numeric;`,
  ],
  [
    "rewrites, of the key too",
    `ALTER TABLE t ALTER n TYPE bigint USING n * 2, ALTER id TYPE text USING 'k' || id;
     UPDATE t SET id = 'one' WHERE id = 'k1';
     ALTER TABLE t ADD r float4 DEFAULT random(); ALTER TABLE p ALTER n TYPE bigint USING n + 100;
     VACUUM FULL t; CLUSTER p1 USING p1_pkey;`,
  ],
  [
    "a renamed key column, and another key",
    `ALTER TABLE t RENAME id TO code;
     BEGIN; ALTER TABLE t ADD serial int; UPDATE t SET serial = ascii(right(code, 1));
     DELETE FROM t WHERE code = 'k2';
     ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (serial);
     UPDATE t SET code = 'same'; DELETE FROM t WHERE serial = 51; COMMIT;`,
  ],
  [
    "labels that swap",
    `BEGIN; ALTER TYPE mood RENAME VALUE 'sad' TO 'x'; ALTER TYPE mood RENAME VALUE 'glad' TO 'sad';
     ALTER TYPE mood RENAME VALUE 'x' TO 'glad'; COMMIT; INSERT INTO s.u VALUES (3, 3, 'sad');`,
  ],
  [
    "truncations",
    `BEGIN; INSERT INTO s.u VALUES (4, 4); TRUNCATE s.u; INSERT INTO s.u VALUES (5, 5), (6, 6);
     SAVEPOINT a; TRUNCATE s.u; ROLLBACK TO a; COMMIT;
     UPDATE p SET id = 11 WHERE id = 1; TRUNCATE p1; INSERT INTO p VALUES (2, 2);`,
  ],
  [
    "a table that gets its key last, and a rewrite of no rows",
    `CREATE TABLE late AS SELECT g AS id, 1 AS n FROM generate_series(1, 3) g;
     ALTER TABLE late ADD PRIMARY KEY (id); UPDATE late SET n = 2 WHERE id = 1;
     CREATE TABLE hollow (id int PRIMARY KEY, v text); INSERT INTO hollow VALUES (1, 'x');
     DELETE FROM hollow; ALTER TABLE hollow ALTER v TYPE int USING v::int;`,
  ],
  [
    "tables that swap names, and a renamed schema",
    `BEGIN; ALTER TABLE late RENAME TO x; INSERT INTO x VALUES (9, 9); ALTER TABLE hollow RENAME TO late;
     ALTER TABLE x RENAME TO hollow; INSERT INTO late VALUES (5, 5); COMMIT;
     ALTER SCHEMA s RENAME TO z; ALTER TABLE p RENAME TO q;`,
  ],
  [
    "a table that is dropped and made again",
    `BEGIN; INSERT INTO late VALUES (6, 6); DROP TABLE late; CREATE TABLE late (k uuid PRIMARY KEY);
     INSERT INTO late VALUES (gen_random_uuid());
     CREATE TABLE brief (a int); INSERT INTO brief VALUES (1); DELETE FROM brief; DROP TABLE brief; COMMIT;`,
  ],
  [
    "partitions that are attached, detached and dropped",
    `CREATE TABLE p3 (m int, gone int, n bigint, id int PRIMARY KEY); ALTER TABLE p3 DROP gone;
     INSERT INTO p3 VALUES (1, 2, 21), (1, 2, 22); ALTER TABLE q ATTACH PARTITION p3 FOR VALUES FROM (20) TO (30);
     UPDATE q SET n = 7 WHERE id = 21;
     BEGIN; ALTER TABLE q DETACH PARTITION p2; ALTER TABLE p2 RENAME m TO mm; DELETE FROM p2 WHERE id = 13; COMMIT;
     DROP TABLE p1;`,
  ],
  [
    "materialized views",
    `CREATE MATERIALIZED VIEW full_view AS SELECT n FROM q; CREATE MATERIALIZED VIEW empty_view AS TABLE hollow;
     INSERT INTO q VALUES (23, 7); REFRESH MATERIALIZED VIEW full_view; VACUUM FULL full_view;
     DELETE FROM hollow; REFRESH MATERIALIZED VIEW empty_view;`,
  ],
  [
    "rows that change with no WAL, and so are loaded again",
    `CREATE TYPE pair AS (a int); ALTER TABLE t ADD two pair; UPDATE t SET two = ROW(serial);
     ALTER TYPE pair ADD ATTRIBUTE b int; ALTER TABLE t RENAME TO t2; DELETE FROM t2 WHERE serial = 52;`,
  ],
];
