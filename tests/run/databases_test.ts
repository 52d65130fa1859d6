// Several databases in one run. They are copies of one template, so their tables' names and OIDs collide.

import assert from "node:assert/strict";
import { follow } from "../../mod.ts";
import { connect } from "../../src/pg/connection.ts";
import { parseConninfo, withDatabase } from "../../src/pg/conninfo.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { withLevel } from "../destinations/levels.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { range, Site } from "./support.ts";

const NAMES = ["a", "b", "c"];
const dbnames = (...names: string[]) => names.flatMap((name) => ["--dbname", name]);

/** Each line as its database, table, action and values. */
function linesIn(path: string) {
  return Deno.readTextFileSync(path).split("\n").slice(0, -1).map((line) => {
    const [, table, database, rest] = /^_table\t(\w+)\t_database\t(\w+)\t_xid\t\d+\t(.*)/.exec(
      line,
    )!;
    return [database, table, ...rest.split("\t").filter((_, index) => index % 2)].join(" ");
  });
}

testOnOneMajor(1, "several databases share one slot and one output", async (major, test) => {
  await using site = new Site(await Cluster.create(major, withLevel(major, { archive: true })));
  const { cluster } = site;
  await cluster.sql("CREATE DATABASE a");
  await cluster.sql(
    `CREATE TABLE t (id int PRIMARY KEY, body text); CREATE TABLE bare (id int);
    INSERT INTO t VALUES (0, 'old'); INSERT INTO bare VALUES (0)`,
    "a",
  );
  await cluster.sql([..."bcd"].map((name) => `CREATE DATABASE ${name} TEMPLATE a;`).join("\n"));
  const snapshot = `${cluster.folder}/snapshot`;
  await walsieve(["snapshot", "--source", site.conninfo, "--out", snapshot], { check: true });
  const [a, b, c, d] = await Promise.all([..."abcd"].map((n) => connect(cluster.conninfo(n))));
  await using sessions = new AsyncDisposableStack();
  for (const session of [a, b, c, d]) {
    sessions.defer(() => session.close());
    await session.query("SET search_path = public");
  }
  let seen = 0;
  const newLines = () => {
    const lines = linesIn(site.file).slice(seen);
    seen += lines.length;
    return lines;
  };
  const refused = async (expected: RegExp, ...more: string[]) => {
    const { code, stderr } = await site.attempt(...more);
    assert.match(stderr, expected);
    assert.notEqual(code, 0);
  };
  const count = (view: string) => site.sql(`SELECT count(*) FROM ${view}`);

  await test.step("a first run that is refused leaves no slot", async () => {
    await refused(/no database "e"[^]*postgres, a, b, c, d/, ...dbnames("a", "e"));
    await refused(/--toast shadow serves one database/, ...dbnames("a", "b"), "--toast", "shadow");
    assert.equal(await count("pg_replication_slots"), "0");
  });

  const streamed: string[] = [];
  await test.step("each is loaded, and commits come once and in order, across a kill", async () => {
    await using first = site.start(...dbnames(...NAMES), "--initial-load", "--memory", "1");
    await first.sees("ready");
    assert.deepEqual(
      newLines(),
      NAMES.flatMap((name) =>
        ["t truncate", "t insert 0 old", "bare truncate", "bare insert 0"].map((line) =>
          `${name} ${line}`
        )
      ),
    );
    assert.equal(await count("pg_replication_slots"), "1");
    await cluster.waitFor("SELECT count(*) = 1 FROM pg_stat_replication");
    const commit = async (ids: number[]) => {
      for (const id of ids) {
        const which = id * id % 7 % 3;
        await [a, b, c][which].query(`INSERT INTO t VALUES (${id}, 'x')`);
        await d.query(`INSERT INTO t VALUES (${id}, 'not followed')`);
        streamed.push(`${NAMES[which]} t insert ${id} x`);
      }
    };
    // It is open across the kill, and is too large for its share of the memory.
    await b.query("ALTER TABLE t ADD extra int");
    const open = await connect(cluster.conninfo("c"));
    sessions.defer(() => open.close());
    await open.query("BEGIN");
    await open.query("INSERT INTO public.t SELECT -n, 'long' FROM generate_series(1, 9000) n");
    await commit(range(1, 30));
    await first.reaches("30 lines", () => linesIn(site.file).length >= seen + 30);
    await first.kill();
    await commit(range(31, 60));
    await open.query("COMMIT");
    streamed.push(...range(1, 9000).map((id) => `c t insert -${id} long`));
    await b.query("UPDATE t SET extra = 7 WHERE id = 0");
    await a.query("TRUNCATE bare");
    await c.query("UPDATE bare SET id = 1");
    await b.query("DELETE FROM bare");
    await a.query("COMMENT ON TABLE t IS 'a commit that invalidates nothing'");
    streamed.push("b t update 0 old 7", "a bare truncate", "c bare replace 0", "c bare update 1");
    streamed.push("b bare delete 0");
    await site.catchUp("--memory", "1");
    assert.deepEqual(newLines(), streamed);
  });

  await test.step("an archive gives the same, in both formats", async () => {
    await cluster.switchWal();
    await cluster.waitFor(
      "SELECT count(*) = 0 FROM pg_ls_archive_statusdir() WHERE name ~ 'ready'",
    );
    const file = `${cluster.folder}/archived`;
    const args = ["stream", "--archive", cluster.archive, "--catalog", snapshot, "--endpos", "now"];
    args.push(...dbnames(...NAMES));
    await walsieve([...args, "--state", `${file}-1`, "--file", file], { check: true });
    assert.deepEqual(linesIn(file), streamed);
    const { stdout } = await walsieve([...args, "--state", `${file}-2`, "--format", "wal2json"]);
    const rows = stdout.trim().split("\n").map((line) => JSON.parse(line));
    assert.deepEqual(
      rows.filter(({ action }) => action === "I").map((row) => `${row.database} ${row.table}`),
      streamed.filter((line) => line.includes("insert")).map((line) => line.slice(0, 3)),
    );
    // The last six transactions, of which none is framed in any database but its own.
    const commits = rows.filter(({ action }) => action === "C").map(({ database }) => database);
    assert.deepEqual(commits.slice(-6), ["c", "b", "a", "c", "b", "a"]);
  });

  await test.step("follow names each change's database, and a table need be in only one", async () => {
    await b.query("CREATE TABLE only_b (id int, secret text)");
    const state = `${cluster.folder}/followed`;
    const choice = {
      tablePatterns: ["a.public.bare", "only_b"],
      excludeColumns: ["only_b.secret"],
    };
    const take = async (databases?: string[]) => {
      const found = [];
      const options = { source: site.conninfo, state, databases, ...choice };
      for await (const batch of follow({ ...options, endLsn: "now", onWarning: assert.ifError })) {
        for (const change of batch) found.push(`${change.database.name} ${change.action}`);
        await batch.ack();
      }
      return found;
    };
    assert.deepEqual(await take(["a", "b"]), []);
    await b.query("INSERT INTO only_b VALUES (1)");
    await a.query("INSERT INTO bare VALUES (2)");
    await b.query("INSERT INTO bare VALUES (3); DELETE FROM only_b");
    assert.deepEqual(await take(), ["b insert", "a insert", "b delete"]);
    await walsieve(["drop", "--state", state], { check: true });
    await site.catchUp();
    newLines();
  });

  await test.step("check goes through each, and a pattern may name its database", async () => {
    const choice = ["--table", "b.public.only_b", "--table", "t", "--exclude-column", "t.extra"];
    const { stdout } = await walsieve(site.args("check", "--json", ...choice));
    const { databases, problems } = JSON.parse(stdout);
    assert.deepEqual(problems, []);
    assert.deepEqual(databases.map(({ database }: { database: string }) => database), NAMES);
    assert.deepEqual(databases[1].not_chosen, ["public.bare"]);
  });

  await test.step("a database that is added waits for its open transaction", async () => {
    await d.query("DELETE FROM t");
    await d.query("BEGIN");
    await d.query("INSERT INTO t VALUES (1, 'before the restart point')");
    await a.query("INSERT INTO t VALUES (100, 'x')");
    await site.catchUp();
    await refused(/would add database d, and stop following a, b, c/, ...dbnames("d"));
    await using daemon = site.start(...dbnames(...NAMES, "d"));
    await daemon.sees("waiting");
    await a.query("INSERT INTO t VALUES (101, 'x')");
    await d.query("INSERT INTO t VALUES (2, 'after')");
    await d.query("COMMIT");
    await daemon.sees("ready");
    await daemon.stop();
    assert.deepEqual(newLines(), [
      "a t insert 100 x",
      "a t insert 101 x",
      "d t truncate",
      "d t insert 1 before the restart point",
      "d t insert 2 after",
      "d bare truncate",
      "d bare insert 0",
    ]);
  });

  await test.step("a rename and a drop stop no other, even while a load is due", async () => {
    await site.catchUp("-o", "tables=t");
    await b.query("INSERT INTO t VALUES (102, 'last')");
    await Promise.all([b.close(), d.close()]);
    await cluster.sql("DROP DATABASE b WITH (FORCE); ALTER DATABASE d RENAME TO b");
    await cluster.sql("INSERT INTO t VALUES (103, 'renamed')", "b");
    assert.match(await site.catchUp("--unset", "tables"), /DATABASE_DROPPED.*Database b has been/);
    const lines = newLines();
    const of = (name: string) => lines.filter((line) => line.startsWith(name));
    assert.deepEqual(of("b"), ["b t insert 102 last"]);
    assert.deepEqual(of("d"), ["d t insert 103 renamed", "d bare truncate", "d bare insert 0"]);
    assert.deepEqual(of("a"), ["a bare truncate", "a bare insert 2"]);
    const { databases } = await site.status();
    assert.deepEqual(databases.map(Object.values).map(([name, , gone]: string[]) => name + gone), [
      "afalse",
      "btrue",
      "cfalse",
      "dfalse",
    ]);
  });

  await test.step("a database can be left out", async () => {
    await a.query("INSERT INTO t VALUES (104, 'x')");
    await c.query("INSERT INTO t VALUES (105, 'x')");
    assert.match(await site.catchUp(...dbnames("c", "d")), /DATABASE_LEFT_OUT.*Database a /);
    assert.deepEqual(newLines(), ["c t insert 105 x"]);
  });

  await test.step("a new database can be added once the state has caught up", async () => {
    await cluster.sql("DROP DATABASE c WITH (FORCE); CREATE DATABASE e TEMPLATE b");
    await refused(/no database "e" at[^]*first run without --dbname/, ...dbnames("d", "e"));
    await site.catchUp();
    await site.catchUp(...dbnames("d", "e"));
    assert.equal(newLines().at(-1), "e bare insert 0");
    await cluster.sql("DROP DATABASE b; DROP DATABASE e");
    await refused(/error DATABASE_DROPPED: Every database/);
  });

  await test.step("one --dbname makes a state for that one alone", async () => {
    site.state += "-single";
    await site.catchUp(...dbnames("a"), "--no-slot");
    await refused(/made for one database/, ...dbnames("a", "postgres"));
    const { stderr } = await walsieve(["changes", cluster.archive, ...dbnames("a", "b")]);
    assert.match(stderr, /takes one database/);
  });
});

Deno.test("a connection string keeps all else when it gets another database", () => {
  const changed = withDatabase("postgresql://me:a%20'%5C@[::1]:5,db2/old?sslmode=require", "it's");
  assert.deepEqual(parseConninfo(changed), {
    user: "me",
    password: "a '\\",
    host: "::1,db2",
    port: "5,",
    dbname: "it's",
    sslmode: "require",
  });
});
