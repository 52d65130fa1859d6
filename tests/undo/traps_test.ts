// Each case is a mistake that the table's owner, who is no superuser, takes back exactly.

import { testOnOneMajor } from "../support/majors.ts";
import { type Case, Scene } from "./support.ts";

const FAMILY = `
  CREATE TABLE parent (id int PRIMARY KEY, name text UNIQUE);
  CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE);
  CREATE TABLE toy (child bigint REFERENCES child ON DELETE SET NULL, name text);
  INSERT INTO parent VALUES (1, 'a'), (2, 'b'), (3, 'c');
  INSERT INTO child VALUES (10, 1), (11, 1), (20, 2);
  INSERT INTO toy VALUES (10, 'ball'), (10, 'ball'), (20, 'kite');`;

const PARTITIONS = `
  CREATE TABLE event (id int, day int, body text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
  CREATE TABLE early PARTITION OF event FOR VALUES FROM (0) TO (10);
  CREATE TABLE late (body text, gone int, day int NOT NULL, id int NOT NULL);
  ALTER TABLE late DROP gone;
  CREATE UNIQUE INDEX ON late (id);
  ALTER TABLE event ATTACH PARTITION late FOR VALUES FROM (10) TO (20);
  CREATE TABLE note (id int, day int, FOREIGN KEY (id, day) REFERENCES event ON DELETE CASCADE ON UPDATE CASCADE);
  INSERT INTO event VALUES (1, 1, big(500)), (2, 2, 'two'), (3, 13, 'three');
  INSERT INTO note VALUES (1, 1), (3, 13);`;

const CASES: Record<string, Case> = {
  "a delete that cascades": { setUp: FAMILY, mistake: "DELETE FROM parent" },
  "a change of keys that cascades": { setUp: FAMILY, mistake: "UPDATE parent SET id = id + 100" },
  "inserts of parents with their children": {
    setUp: FAMILY,
    mistake: "INSERT INTO parent VALUES (4, 'd'); INSERT INTO child VALUES (40, 4)",
  },
  "several changes to each row, over several transactions": {
    setUp: FAMILY,
    mistake: [
      "INSERT INTO parent VALUES (4, 'd'), (5, 'e'); UPDATE parent SET name = name || '!'",
      "UPDATE parent SET id = 6 WHERE id = 4; DELETE FROM parent WHERE id IN (1, 5)",
      `SAVEPOINT s; DELETE FROM parent; ROLLBACK TO s; UPDATE parent SET name = 'b' WHERE id = 2`,
    ],
    since: "INSERT INTO parent VALUES (7, 'later'); INSERT INTO child VALUES (30, 3)",
  },
  "a parent that was deleted and inserted again": {
    setUp: FAMILY,
    mistake:
      "DELETE FROM parent; INSERT INTO parent VALUES (1, 'x'); INSERT INTO child VALUES (10, 1)",
  },
  "swapped unique values": {
    setUp: `CREATE TABLE seat (id int PRIMARY KEY, place text, body text);
      CREATE UNIQUE INDEX ON seat (lower(place)) WHERE id > 0;
      CREATE TABLE ticket (seat int REFERENCES seat);
      INSERT INTO seat VALUES (1, 'a', big(400)), (2, 'B', big(500)), (0, 'a', '');
      INSERT INTO ticket VALUES (1), (2)`,
    mistake: `UPDATE seat SET place = 'x' WHERE id = 1; UPDATE seat SET place = 'A' WHERE id = 2;
      UPDATE seat SET place = 'b' WHERE id = 1`,
  },
  "swapped keys of rows that differ only in a long value": {
    setUp: `CREATE TABLE doc (id int PRIMARY KEY DEFERRABLE, body text);
      INSERT INTO doc VALUES (1, big(400)), (2, big(500))`,
    mistake: "UPDATE doc SET id = 3 - id",
  },
  "swapped keys that cascade, which takes a superuser": {
    setUp: FAMILY,
    mistake: `UPDATE parent SET id = 9 WHERE id = 1; UPDATE parent SET id = 1 WHERE id = 2;
      UPDATE parent SET id = 2 WHERE id = 9`,
    user: "postgres",
  },
  "a new row that equals the one whose key it took": {
    setUp:
      "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int); INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)",
    mistake:
      "UPDATE t SET id = 2; INSERT INTO t VALUES (1); UPDATE u SET id = 2; INSERT INTO u VALUES (1)",
  },
  "swapped ranges under an exclusion constraint": {
    setUp:
      `CREATE TABLE stay (id int PRIMARY KEY, days int4range, EXCLUDE USING gist (days WITH &&));
      INSERT INTO stay VALUES (1, '[1,5)'), (2, '[5,9)')`,
    mistake:
      `UPDATE stay SET days = '[20,21)' WHERE id = 1; UPDATE stay SET days = '[2,4)' WHERE id = 2;
      UPDATE stay SET days = '[6,7)' WHERE id = 1`,
  },
  "foreign keys in a cycle, and of a table to itself": {
    setUp: `CREATE TABLE team (id int PRIMARY KEY, head int NOT NULL);
      CREATE TABLE person (id int PRIMARY KEY, team int NOT NULL REFERENCES team ON DELETE CASCADE,
        boss int REFERENCES person ON DELETE CASCADE);
      INSERT INTO team VALUES (1, 3), (2, 4); INSERT INTO person VALUES (1, 1, 2), (2, 1, 3), (3, 1, 1), (4, 2, 4);
      ALTER TABLE team ADD FOREIGN KEY (head) REFERENCES person ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED`,
    mistake: `DELETE FROM person WHERE id = 2; INSERT INTO team VALUES (5, 5);
      INSERT INTO person VALUES (5, 5, 4)`,
  },
  "rows that broke a foreign key which is not valid": {
    setUp: `CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY, a int, n int);
      INSERT INTO b VALUES (1, 1, 1); ALTER TABLE b ADD FOREIGN KEY (a) REFERENCES a NOT VALID`,
    mistake: "UPDATE b SET n = 2",
  },
  "moves between partitions": {
    setUp: PARTITIONS,
    mistake: ["UPDATE event SET day = (day + 10) % 20", "UPDATE event SET body = '' WHERE id = 2"],
    since: "ALTER TABLE event ADD extra int; UPDATE event SET extra = id",
  },
  "a delete from partitions, one of which has been detached since": {
    setUp: `${PARTITIONS} DROP TABLE note`,
    mistake: "DELETE FROM event",
    since: "ALTER TABLE event DETACH PARTITION late",
  },
  "long values that are kept, replaced, and shown only by a later delete": {
    setUp: `CREATE TABLE doc (id int PRIMARY KEY, n int, body text, packed text);
      INSERT INTO doc SELECT g, 0, big(400 + g), repeat('ab', 300000 + g) FROM generate_series(1, 4) g`,
    mistake: [
      `INSERT INTO doc VALUES (5, 0, big(600), ''); UPDATE doc SET n = 1, id = id + 10`,
      `DELETE FROM doc WHERE id = 11; UPDATE doc SET body = big(700) WHERE id = 12;
        UPDATE doc SET n = 2`,
    ],
  },
  "rows with no key that differ only in a long value": {
    setUp: `CREATE TABLE doc (n int, body text);
      INSERT INTO doc SELECT g, big(400 + g) FROM generate_series(1, 6) g`,
    mistake: [
      "UPDATE doc SET n = 0; INSERT INTO doc VALUES (0, big(300))",
      "DELETE FROM doc WHERE body = big(402); UPDATE doc SET n = 9 WHERE body IN (big(403), big(300))",
    ],
  },
  "inserts with no key, before and after a column was added": {
    setUp: "CREATE TABLE t (n int)",
    mistake:
      "INSERT INTO t VALUES (0); ALTER TABLE t ADD m int; INSERT INTO t VALUES (1, 1), (1, 2)",
    kept: "ALTER TABLE t ADD m int;",
    since: "ALTER TABLE t ADD later int",
  },
  "equal rows with no key, of types with no =": {
    setUp: `CREATE TABLE t (doc json, at point, x xml, f float8);
      INSERT INTO t SELECT format('{"n":  %s}', g % 3)::json, point(1, 0.1), '<a/>', 'NaN' FROM generate_series(1, 9) g`,
    mistake:
      `DELETE FROM t WHERE ctid = '(0,1)'; UPDATE t SET f = '-0' WHERE ctid IN ('(0,2)', '(0,5)');
      INSERT INTO t SELECT * FROM t WHERE ctid IN ('(0,3)', '(0,6)')`,
  },
  "values that are equal and not the same": {
    setUp: `CREATE TABLE t (id numeric PRIMARY KEY, f float8, r real, i interval);
      INSERT INTO t VALUES (1.0, 0, 0.1, '1 day'), (2, 0.1 + 0.2::float8, '1e-45', '1 mon')`,
    mistake: "UPDATE t SET id = id * 1.00, f = -f, i = justify_days(i) - i + '24 hours'",
  },
  "identity and generated columns": {
    setUp: `CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int,
        twice int GENERATED ALWAYS AS (2 * n) STORED UNIQUE);
      CREATE TABLE u (t int REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE);
      CREATE TABLE only_id (id int GENERATED ALWAYS AS IDENTITY);
      SELECT 'ALTER TABLE t ADD thrice int GENERATED ALWAYS AS (3 * n) VIRTUAL CHECK (thrice > 0)'
        WHERE current_setting('server_version_num')::int >= 180000 \\gexec
      INSERT INTO t (n) VALUES (1), (2), (3); INSERT INTO u VALUES (1), (2); INSERT INTO only_id DEFAULT VALUES`,
    mistake:
      `DELETE FROM t WHERE n = 1; UPDATE t SET id = DEFAULT WHERE n = 2; UPDATE t SET n = 1 WHERE n = 3;
      UPDATE only_id SET id = DEFAULT`,
  },
  "inheritance, and a table with no columns": {
    setUp:
      `CREATE TABLE base (id int PRIMARY KEY, n int); CREATE TABLE heir (more text) INHERITS (base);
      CREATE TABLE nothing (); INSERT INTO nothing SELECT FROM generate_series(1, 3);
      INSERT INTO base VALUES (1, 1), (2, 2); INSERT INTO heir VALUES (1, 5, 'x'), (2, 2, 'y'), (3, 3, 'z')`,
    mistake: `UPDATE ONLY base SET n = 5 WHERE id = 1; DELETE FROM base WHERE id = 2;
      INSERT INTO base VALUES (3, 3); DELETE FROM nothing WHERE ctid = '(0,1)'`,
  },
  "triggers and rules, in every mode": {
    setUp: `${FAMILY} ${PARTITIONS}
      CREATE TABLE audit (what text);
      CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO public.audit VALUES (TG_NAME || TG_OP); RETURN coalesce(NEW, OLD); END $$;
      CREATE TRIGGER a BEFORE INSERT OR UPDATE OR DELETE ON parent FOR EACH ROW EXECUTE FUNCTION audit();
      CREATE TRIGGER b AFTER INSERT OR UPDATE OR DELETE ON parent EXECUTE FUNCTION audit();
      CREATE TRIGGER c AFTER INSERT ON parent EXECUTE FUNCTION audit();
      CREATE TRIGGER d AFTER INSERT ON parent EXECUTE FUNCTION audit();
      ALTER TABLE parent ENABLE ALWAYS TRIGGER b, ENABLE REPLICA TRIGGER c, DISABLE TRIGGER d;
      CREATE TRIGGER e AFTER DELETE ON child EXECUTE FUNCTION audit();
      CREATE CONSTRAINT TRIGGER f AFTER INSERT OR DELETE ON event INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION audit();
      CREATE RULE g AS ON UPDATE TO parent DO ALSO INSERT INTO audit VALUES ('rule');
      CREATE RULE h AS ON DELETE TO audit DO INSTEAD NOTHING`,
    mistake: `UPDATE parent SET name = upper(name); INSERT INTO parent VALUES (4, 'd');
      DELETE FROM event WHERE id = 2`,
  },
  "row-level security that binds the owner": {
    setUp: `${FAMILY} CREATE POLICY none ON parent USING (false);
      ALTER TABLE parent ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`,
    mistake: "DELETE FROM child; UPDATE parent SET name = NULL",
  },
  "migrations before the mistake and within it": {
    setUp:
      `CREATE TABLE t (id int PRIMARY KEY, gone text, n int); INSERT INTO t VALUES (1, 'x', 1), (2, 'y', 2);
      ALTER TABLE t DROP gone, ADD old_default text DEFAULT 'd'; ALTER TABLE t ALTER old_default DROP DEFAULT`,
    mistake: `UPDATE t SET n = 5; ALTER TABLE t RENAME n TO m; DELETE FROM t WHERE id = 1;
      CREATE TABLE scratch AS TABLE t; DELETE FROM scratch; TRUNCATE scratch; DROP TABLE scratch`,
  },
  "migrations after the mistake": {
    setUp: `CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TYPE pair AS (a int, b mood);
      CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
      CREATE TABLE t (id positive PRIMARY KEY, a varchar(5), b text, gone int, m mood, p pair[]);
      INSERT INTO t SELECT g, 'a' || g, 'b' || g, g, 'sad', ARRAY[(g, 'sad')::pair] FROM generate_series(1, 3) g`,
    mistake: "DELETE FROM t WHERE id = 1; UPDATE t SET a = 'x', gone = 0; INSERT INTO t VALUES (4)",
    since: `ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b;
      ALTER TABLE t DROP gone, ALTER b TYPE text, ADD gone text NOT NULL DEFAULT 'then', ADD empty int;
      ALTER TABLE t ALTER gone DROP DEFAULT, ALTER empty SET DEFAULT 7;
      ALTER TABLE t ADD volatile int DEFAULT 4 + (random() / 9)::int, ADD g int GENERATED ALWAYS AS (id) STORED;
      ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; ALTER TYPE pair DROP ATTRIBUTE a, ADD ATTRIBUTE c text;
      UPDATE t SET empty = 2 WHERE id = 2; CLUSTER t USING t_pkey;
      CREATE SCHEMA other AUTHORIZATION app; ALTER TABLE t SET SCHEMA other; ALTER TABLE other.t RENAME TO u;
      CREATE TABLE t (id int)`,
    options: { tables: ["other.u"] },
  },
  "a change of type since, when the user vouches for it": {
    setUp: "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)",
    mistake: "DELETE FROM t WHERE id = 1; UPDATE t SET n = 0",
    since: "ALTER TABLE t ALTER id TYPE bigint, ALTER n TYPE numeric(5, 2)",
    options: { convertsTypes: true },
  },
  "keys of an extension's type, an enum and a domain": {
    setUp:
      `CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE TYPE mood AS ENUM ('sad', 'ok');
      CREATE DOMAIN feeling AS mood;
      CREATE TABLE a (name ext.citext, m feeling, tags int[], code char(3) COLLATE "POSIX", n int,
        PRIMARY KEY (name, m, tags, code), UNIQUE NULLS NOT DISTINCT (n));
      CREATE TABLE b (name ext.citext PRIMARY KEY); CREATE TABLE c (name ext.citext REFERENCES b);
      INSERT INTO a VALUES ('Ann', 'ok', '{1}', 'x', NULL), ('Bo', 'sad', '{}', 'y', 1);
      INSERT INTO b VALUES ('Ann'); INSERT INTO c VALUES ('ANN')`,
    mistake: `UPDATE a SET n = 2 WHERE n IS NULL; UPDATE a SET n = NULL, name = 'BO' WHERE n = 1;
      DELETE FROM c; UPDATE b SET name = 'ann'`,
  },
  "more changes than fit in memory": {
    setUp: `CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE u (n int, note text);
      INSERT INTO t SELECT g, g FROM generate_series(1, 12000) g; INSERT INTO u SELECT n % 5000 FROM t`,
    mistake: [
      "UPDATE t SET id = -id; UPDATE u SET n = n + 1",
      "UPDATE t SET n = 0 WHERE n % 2 = 0; DELETE FROM t WHERE n % 3 = 1; DELETE FROM u WHERE n % 3 = 0",
    ],
    options: { memoryBytes: 2 ** 18 },
  },
};

testOnOneMajor(0, "undo restores every table", async (major, test) => {
  await using scene = await Scene.create(major);
  for (const [name, each] of Object.entries(CASES)) {
    await test.step(name, async () => void await scene.assertUndoes(each));
  }
});
