// What the script does when the database has moved on, or is not the one that it was written for.

import assert from "node:assert/strict";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { type Case, Scene, skipping } from "./support.ts";

const FAMILY = `
  CREATE TABLE parent (id int PRIMARY KEY, name text UNIQUE);
  CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE);
  INSERT INTO parent VALUES (1, 'a'), (2, 'b');
  INSERT INTO child VALUES (10, 1), (20, 2);`;

interface Conflict extends Case {
  /** The warning that names the row. */
  readonly named: RegExp;
  /** All rows once the conflicts have been skipped. */
  readonly skipped: string;
}

const CONFLICTS: Record<string, Conflict> = {
  "a row that was updated since": {
    setUp: FAMILY,
    mistake: "UPDATE parent SET name = upper(name)",
    since: "UPDATE parent SET name = 'z' WHERE id = 2",
    named: /Row \(id\)=\(2\) of public.parent has been changed or deleted since/,
    skipped: "(1,a) (2,z) (10,1) (20,2)",
  },
  "a key that was taken since, and the child of that row": {
    setUp: FAMILY,
    mistake: "DELETE FROM parent",
    since: "INSERT INTO parent VALUES (3, 'b')",
    named: /Row \(id\)=\(2\) of public.parent .* another row has its key in public.parent_name_key/,
    skipped: "(1,a) (3,b) (10,1)",
  },
  "a child that others have added, which a cascade would delete": {
    setUp: FAMILY,
    mistake: "INSERT INTO parent VALUES (3, 'c'), (4, 'd')",
    since: "INSERT INTO child VALUES (30, 3)",
    named: /Row \(id\)=\(3\) of public.parent .* refer to it by foreign key child_parent_fkey/,
    skipped: "(1,a) (2,b) (3,c) (10,1) (20,2) (30,3)",
  },
  "a child that others have added under a changed key": {
    setUp: FAMILY,
    mistake: "UPDATE parent SET id = id + 2",
    since: "INSERT INTO child VALUES (30, 3)",
    named: /Row \(id\)=\(3\) of public.parent cannot give up its key/,
    skipped: "(2,b) (3,a) (10,3) (20,2) (30,3)",
  },
  "a parent that has gone since": {
    setUp: FAMILY,
    mistake: "DELETE FROM child",
    since: "DELETE FROM parent WHERE id = 1",
    named: /Row \(id\)=\(10\) of public.child .* refers to by foreign key child_parent_fkey/,
    skipped: "(2,b) (20,2)",
  },
  "a parent that --table leaves out": {
    setUp: FAMILY,
    mistake: "DELETE FROM parent WHERE id = 1; DELETE FROM child",
    options: { tables: ["child"] },
    named: /Row \(id\)=\(10\) of public.child cannot go back/,
    skipped: "(2,b) (20,2)",
  },
  "a chain of keys, each of which waits for the next": {
    setUp:
      "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, n int); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3), (7, 7)",
    mistake: "UPDATE t SET id = id + 1",
    since: "INSERT INTO t VALUES (1, 0)",
    named: /Row \(id\)=\(2\) of public.t cannot go back/,
    skipped: "(1,0) (2,1) (3,2) (4,3) (7,7)",
  },
  "a row that has moved to another partition, and changed there": {
    setUp:
      `CREATE TABLE t (k int, n int) PARTITION BY LIST (k); CREATE TABLE a PARTITION OF t FOR VALUES IN (1);
      CREATE TABLE b PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 1), (1, 2)`,
    mistake: "UPDATE t SET k = 2",
    since: "UPDATE t SET n = 9 WHERE n = 2",
    named: /Row \(2,2\) of public.t has been changed/,
    skipped: "(1,1) (2,9)",
  },
  "a long value that the mistake wrote, and that was replaced since": {
    setUp:
      `CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t VALUES (1, 1, big(400)), (2, 2, 'b')`,
    mistake: "UPDATE t SET n = 0; UPDATE t SET body = big(500) WHERE id = 2",
    since: "UPDATE t SET body = 'new'",
    named: /Row \(id\)=\(2\) of public.t has been changed since/,
    skipped: "(1,1,new) (2,0,new)",
  },
  "a later row with no key, which differs from the mistake's only in a long value": {
    setUp: "CREATE TABLE t (n int, body text); INSERT INTO t VALUES (1, big(400))",
    mistake: "UPDATE t SET n = 0",
    since: "DELETE FROM t; INSERT INTO t VALUES (0, 'other')",
    named: /Row \(0,\) of public.t has been written since/,
    skipped: "(0,other)",
  },
  "a row with no key that someone has put back": {
    setUp: "CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2), (2)",
    mistake: "DELETE FROM t WHERE ctid < '(0,3)'",
    since: "INSERT INTO t VALUES (1)",
    named: /Row \(1\) of public.t may be back already/,
    skipped: "(1) (2) (2)",
  },
  "constraints that were added since": {
    setUp:
      "CREATE TABLE t (n int, m int); INSERT INTO t VALUES (1, 1), (2, NULL), (3, 3), (4, 5), (5, 5)",
    mistake: "DELETE FROM t",
    since: "ALTER TABLE t ADD CHECK (n > 1), ALTER m SET NOT NULL, ADD UNIQUE (m)",
    named: /Failing row contains \(1, 1\)/,
    skipped: "(3,3)",
  },
};

testOnOneMajor(1, "the script of undo", async (major, test) => {
  await using scene = await Scene.create(major);
  const rows = async () => (await scene.dump()).replace(/^.*\|/gm, "").replaceAll("\n", " ");
  const scriptOf = async (each: Case) => {
    const { xids, expected } = await scene.play(each, true);
    return { ...await scene.undo(xids, each.options), expected };
  };

  for (const [name, each] of Object.entries(CONFLICTS)) {
    await test.step(`names or skips ${name}`, async () => {
      const { bytes } = await scriptOf(each);
      await scene.refuses(bytes, each.named);
      assert.match(await scene.apply(skipping(bytes)), /WARNING: +Row .*skipped: [1-9]/s);
      assert.equal(await rows(), each.skipped);
    });
  }

  await test.step("names a row that others changed between two of its transactions", async () => {
    const mistake = ["z", "y", "z"].map((name) =>
      `UPDATE parent SET name = '${name}' WHERE id = 1`
    );
    const { xids } = await scene.play({ setUp: FAMILY, mistake });
    const { bytes } = await scene.undo([xids[0], xids[2]]);
    await scene.refuses(bytes, /Row \(id\)=\(1\) of public.parent was changed by others between/);
  });

  await test.step("can itself be undone, and can follow another", async () => {
    const { xids, expected } = await scene.play({
      setUp: "CREATE TABLE t (n int); INSERT INTO t VALUES (1), (1), (5)",
      mistake: ["UPDATE t SET n = n + 1", "UPDATE t SET n = n * 10"],
    });
    for (const xid of xids.toReversed()) await scene.apply((await scene.undo([xid])).bytes);
    assert.equal(await scene.dump(), expected);
    const own = Number(await scene.sql("SELECT xmin FROM t LIMIT 1"));
    await scene.apply((await scene.undo([own])).bytes);
    assert.equal(await rows(), "(2) (2) (6)");
  });

  await test.step("takes a value that the user gives to a column which was added since", async () => {
    const { text } = await scriptOf({
      setUp: "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)",
      mistake: "DELETE FROM t WHERE id = 1",
      since: "ALTER TABLE t ADD n int; UPDATE t SET n = id; ALTER TABLE t ALTER n SET NOT NULL",
    });
    await scene.refuses(text, /null value in column "n"/);
    const edit = "UPDATE pg_temp.undo_1 SET old_2 = 0, unknown = NULL;";
    await scene.apply(text.replace("\n\\.\n", `$&${edit}\n`));
    assert.equal(await rows(), "(1,0) (2,2)");
  });

  await test.step("says what a role lacks, and works once it has that", async () => {
    const { bytes, expected } = await scriptOf({
      setUp: `${FAMILY} CREATE TRIGGER same BEFORE UPDATE ON parent FOR EACH ROW
        EXECUTE FUNCTION suppress_redundant_updates_trigger()`,
      mistake: `UPDATE parent SET id = 9 WHERE id = 1; UPDATE parent SET id = 1 WHERE id = 2;
        UPDATE parent SET id = 2 WHERE id = 9`,
    });
    const follow = async (message: RegExp, user: string) =>
      scene.sql(/GRANT .*/.exec(await scene.refuses(bytes, message, user))![0]);
    await follow(/needs SELECT, INSERT, UPDATE, DELETE on public.parent/, "guest");
    await follow(/needs SELECT, INSERT, UPDATE, DELETE on public.child/, "guest");
    await scene.refuses(
      bytes,
      /Only the owner of public.parent can DISABLE TRIGGER.*as app,/s,
      "guest",
    );
    await follow(/the action of foreign key child_parent_fkey/, "app");
    await scene.apply(bytes);
    assert.equal(await scene.dump(), expected);
  });

  await test.step("sets off no statement trigger through a foreign key", async () => {
    await scene.assertUndoes({
      setUp:
        `${FAMILY} CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
        CREATE TRIGGER fail AFTER DELETE ON child EXECUTE FUNCTION fail()`,
      mistake: "INSERT INTO parent VALUES (3, 'c')",
    });
  });

  await test.step("waits for a writer, and then sees its work", async () => {
    const { bytes } = await scriptOf({
      setUp: FAMILY,
      mistake: "INSERT INTO parent VALUES (3, 'c')",
    });
    const writer = await scene.session();
    try {
      await writer.query("BEGIN; INSERT INTO public.child VALUES (30, 3)");
      const env = { PGOPTIONS: "-c default_transaction_isolation=serializable" };
      const hasty = new TextDecoder().decode(bytes).replace("'1 min'", "'0 s'");
      await scene.refuses(hasty, /Could not lock public.parent/);
      const running = scene.psql(bytes, { env });
      await scene.cluster.waitFor("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
      await writer.query("COMMIT");
      assert.match((await running).stderr, /other rows refer to it/);
    } finally {
      await writer.close();
    }
    assert.equal(await rows(), "(1,a) (2,b) (3,c) (10,1) (20,2) (30,3)");
  });

  await test.step("gives way to a writer that takes the tables in another order", async () => {
    const { bytes } = await scriptOf({ setUp: FAMILY, mistake: "DELETE FROM parent WHERE id = 1" });
    const writer = await scene.session();
    try {
      await writer.query("BEGIN; DELETE FROM public.child");
      const running = scene.apply(bytes);
      await scene.cluster.waitFor("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
      await writer.query("DELETE FROM public.parent; COMMIT");
      await running;
    } finally {
      await writer.close();
    }
    assert.equal(await rows(), "(1,a) (10,1)");
  });

  await test.step("does not wait for the autovacuum that a large delete sets off", async () => {
    const { bytes, expected } = await scriptOf({
      setUp: `CREATE TABLE t (id int PRIMARY KEY) WITH (fillfactor = 10,
          autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
        INSERT INTO t SELECT generate_series(1, 20000)`,
      mistake: "DELETE FROM t",
    });
    const setAutovacuum = (autovacuum: string) => {
      scene.cluster.configure({ autovacuum, autovacuum_naptime: 1 });
      return scene.sql("SELECT pg_reload_conf()");
    };
    await setAutovacuum("on");
    await scene.cluster.waitFor(
      "SELECT true FROM pg_stat_progress_vacuum WHERE relid = 't'::regclass",
    );
    await scene.apply(bytes);
    await setAutovacuum("off");
    assert.match(scene.cluster.log(), /canceling autovacuum task/);
    assert.equal(await scene.dump(), expected);
  });

  await test.step("commits nothing if it is cut short, or has lost a row", async () => {
    const { text, expected } = await scriptOf({ setUp: FAMILY, mistake: "DELETE FROM parent" });
    const before = await scene.dump();
    const marks = ["--insert\t2", "\\.", "CREATE PROCEDURE pg_temp.undo(", "name_at_most => "];
    for (const mark of marks) {
      // With this option psql itself commits at the end of its input.
      await scene.psql(text.slice(0, text.indexOf(mark)), { args: ["--single-transaction"] });
    }
    await scene.psql(text.slice(0, text.lastIndexOf("COMMIT")));
    assert.equal(await scene.dump(), before);
    await scene.refuses(text.replace(/--insert\t20.*\n/, ""), /Expected 2 staged rows .* found 1/);
    // It leaves nothing in the session that would get in the way of another.
    assert.match((await scene.psql(text + text)).stderr, /rows to undo: 2.*Nothing was changed/s);
    assert.equal(await scene.dump(), expected);
  });

  await test.step("refuses other definitions, databases and clusters, but not a copy", async () => {
    await scene.setUp(FAMILY);
    const expected = await scene.dump();
    await using older = await scene.cluster.backup();
    const { bytes } = await scene.undo([await scene.commit("DELETE FROM parent")]);
    await using copy = new Scene(await scene.cluster.backup());
    for (const change of ["child ADD n int", "parent RENAME name TO x", "parent RENAME TO x"]) {
      const script = `BEGIN; ALTER TABLE ${change};\n${new TextDecoder().decode(bytes)}`;
      await scene.refuses(script, /is not defined as it was where the WAL ended/);
    }
    const attach = `BEGIN; CREATE TABLE whole (LIKE child) PARTITION BY LIST (id);
      ALTER TABLE whole ATTACH PARTITION child DEFAULT;\n`;
    await scene.refuses(attach + new TextDecoder().decode(bytes), /child is not defined as it was/);
    const elsewhere = await scene.psql(bytes, { args: ["-d", "template1"] });
    assert.match(elsewhere.stderr, /This script is for database postgres, not template1/);
    await using other = new Scene(await Cluster.create(major));
    await other.refuses(bytes, /This script is for another cluster/, "postgres");
    for (const each of [older, copy.cluster]) {
      each.configure({ archive_mode: "off" });
      await each.start();
    }
    await new Scene(older).refuses(bytes, /has not committed on this server/);
    await copy.apply(bytes);
    assert.equal(await copy.dump(), expected);
  });
});
