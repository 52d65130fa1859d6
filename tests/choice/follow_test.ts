// Excluded columns through migrations. Each call of `follow` is a restart, and finds the WAL waiting.

import assert from "node:assert/strict";
import { follow, type FollowOptions } from "../../mod.ts";
import { connect } from "../../src/pg/connection.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { withLevel } from "../destinations/levels.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { assertClean, assertCleanFolder, LONG_SECRET, SECRET } from "./support.ts";

const S = `'${SECRET}'`;

class Follower {
  warnings: string[] = [];
  readonly state: string;

  constructor(readonly cluster: Cluster, name: string, public options: Partial<FollowOptions>) {
    this.state = `${cluster.folder}/${name}`;
  }

  /** Runs a script, and gives a line for each row change up to now. */
  async after(script: string, more: Partial<FollowOptions> = {}) {
    await this.cluster.sql(script);
    const lines: string[] = [];
    this.warnings = [];
    const batches = follow({
      source: this.cluster.conninfo(),
      state: this.state,
      endLsn: "now",
      onWarning: ({ code, message }) => this.warnings.push(`${code}: ${message}`),
      ...this.options,
      ...more,
    });
    const text = (row?: ReadonlyMap<string, unknown>) =>
      Array.from(row ?? [], ([name, value]) => `${name}=${String(value)}`).join(",");
    for await (const batch of batches) {
      for (const event of batch.events) {
        if ("block" in event) {
          assertClean(event.block.bytes.subarray(0, event.block.length), "A batch");
        }
      }
      for (const change of batch.typed()) {
        if (!("row" in change || "old" in change)) continue;
        for (const { missingValue = "" } of change.shape.columns) {
          assertClean(missingValue, "A shape");
        }
        const old = "old" in change && change.old ? ` was ${text(change.old)}` : "";
        lines.push(`${change.table} ${"row" in change ? text(change.row) : "deleted"}${old}`);
      }
      await batch.ack();
    }
    assertClean([...lines, ...this.warnings].join("\n"), "The output");
    return lines;
  }
}

testOnOneMajor(1, "follow leaves tables and columns out", async (major, test) => {
  await using cluster = await Cluster.create(major, withLevel(major));
  const step = (name: string, schema: string, options: Partial<FollowOptions>, body: Body) =>
    test.step(name, async () => {
      await cluster.sql(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots;
        DROP SCHEMA IF EXISTS public, hr, staff CASCADE; CREATE SCHEMA public; ${schema}`);
      await body(new Follower(cluster, name.replace(/\W/g, "_"), options));
    });
  type Body = (follower: Follower) => Promise<void>;

  await step(
    "loads, old rows, long values, defaults and a type with no codec",
    `CREATE EXTENSION isn; CREATE TABLE u (id int PRIMARY KEY, ssn text, n int, code isbn13);
    ALTER TABLE u ALTER ssn SET STORAGE EXTERNAL;
    INSERT INTO u VALUES (1, ${LONG_SECRET}, 1, '9780306406157')`,
    { excludeColumns: ["u.ssn*", "U.CODE"], initialLoad: true, oldRows: true },
    async (f) => {
      assert.deepEqual(await f.after(""), ["u id=1,n=1"]);
      assert.deepEqual(
        await f.after(`INSERT INTO u VALUES (2, ${S}, 2); UPDATE u SET n = 3 WHERE id = 1;
          UPDATE u SET ssn = ssn || 'x' WHERE id = 1; DELETE FROM u WHERE id = 1;
          ALTER TABLE u REPLICA IDENTITY FULL; UPDATE u SET ssn = ${LONG_SECRET}; DELETE FROM u`),
        [
          "u id=2,n=2",
          "u id=1,n=3 was id=1,n=1",
          "u id=1,n=3 was id=1,n=3",
          "u deleted was id=1,n=3",
          "u id=2,n=2 was id=2,n=2",
          "u deleted was id=2,n=2",
        ],
      );
      assertCleanFolder(f.state);
      assert.deepEqual(
        await f.after(`INSERT INTO u VALUES (4); ALTER TABLE u ADD ssn2 text DEFAULT ${S};
          UPDATE u SET n = 4; ALTER TABLE u ALTER n TYPE bigint`),
        ["u id=4,n=null", "u id=4,n=4 was id=4,n=null", "u id=4,n=4"],
      );
    },
  );

  await step(
    "renames, and a new column that takes the name",
    "CREATE SCHEMA hr; CREATE TABLE hr.u (id int PRIMARY KEY, ssn text)",
    { excludeColumns: ["hr.u.ssn"] },
    async (f) => {
      await f.after("");
      await f.after("ALTER TABLE hr.u RENAME ssn TO a; ALTER TABLE hr.u ADD ssn text");
      await f.after(`ALTER TABLE hr.u RENAME ssn TO b; ALTER TABLE hr.u RENAME TO v;
        CREATE TABLE hr.u (ssn text, id int); ALTER SCHEMA hr RENAME TO staff;
        BEGIN; CREATE SCHEMA hr; CREATE TABLE hr.u (ssn text, id int); ALTER TABLE hr.u RENAME TO w;
        ALTER TABLE hr.w RENAME ssn TO c; COMMIT`);
      assert.deepEqual(
        await f.after(`INSERT INTO staff.v VALUES (1, ${S}, ${S});
          INSERT INTO staff.u VALUES (${S}, 2); INSERT INTO hr.w VALUES (${S}, 3)`),
        ["v id=1", "u id=2", "w id=3"],
      );
      // What is rolled back excludes nothing, though the next column gets the same number.
      assert.deepEqual(
        await f.after(`CREATE TABLE hr.u (id int);
          BEGIN; ALTER TABLE hr.u ADD ssn text; INSERT INTO hr.u VALUES (0, ${S}); ROLLBACK;
          BEGIN; SAVEPOINT s; ALTER TABLE hr.u ADD ssn text; ROLLBACK TO s; ALTER TABLE hr.u ADD n int;
          INSERT INTO hr.u VALUES (4, 4); COMMIT`),
        ["u id=4,n=4"],
      );
      assert.deepEqual(
        await f.after("INSERT INTO staff.v VALUES (5, 'a', 'b')", { excludeColumns: [] }),
        ["v id=5,a=a,b=b"],
      );
      // A pattern has today's names, and the WAL that waits may have older ones.
      const script =
        `INSERT INTO staff.v VALUES (6, ${S}, 'b'); ALTER TABLE staff.v RENAME a TO tin`;
      assert.deepEqual(await f.after(script, { excludeColumns: ["v.tin"] }), ["v id=6,b=b"]);
    },
  );

  await step(
    "a rename while the first run waits for an older transaction",
    "CREATE TABLE u (id int PRIMARY KEY, ssn text); CREATE TABLE other (n int)",
    { excludeColumns: ["u.ssn"], initialLoad: true, tablePatterns: ["u"] },
    async (f) => {
      const session = await connect(cluster.conninfo());
      await session.query("BEGIN; INSERT INTO public.other VALUES (1)");
      const stop = new AbortController();
      const onLog = (event: string) => event === "waiting" && stop.abort();
      await f.after("", { signal: stop.signal, onLog }).finally(() => session.close());
      const script = `ALTER TABLE u RENAME ssn TO a; INSERT INTO u VALUES (1, ${S})`;
      assert.deepEqual(await f.after(script), ["u id=1"]);
    },
  );

  await step(
    "partitions and children, as they come and go",
    `CREATE TABLE p (id int, ssn text) PARTITION BY LIST (id); CREATE TABLE parent (ssn text);
    CREATE TABLE mid (ssn text, id int) PARTITION BY LIST (id);
    CREATE TABLE leaf PARTITION OF mid FOR VALUES IN (2)`,
    { excludeColumns: ["p.ssn", "parent.ssn"] },
    async (f) => {
      await f.after("");
      await f.after("ALTER TABLE p RENAME ssn TO a; ALTER TABLE mid RENAME ssn TO a");
      assert.deepEqual(
        await f.after(
          `CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); INSERT INTO p VALUES (1, ${S});
          ALTER TABLE p ATTACH PARTITION mid FOR VALUES IN (2); ALTER TABLE p DETACH PARTITION mid;
          ALTER TABLE mid DETACH PARTITION leaf; INSERT INTO leaf VALUES (${S}, 2);
          CREATE TABLE child (id int) INHERITS (parent); INSERT INTO child VALUES (${S}, 3)`,
        ),
        ["p1 id=1", "leaf id=2", "child id=3"],
      );
    },
  );

  await step(
    "copy and swap",
    `CREATE TABLE u (id int PRIMARY KEY, ssn text); INSERT INTO u VALUES (1, ${S})`,
    { excludeColumns: ["u.ssn"] },
    async (f) => {
      await f.after("");
      assert.deepEqual(
        await f.after(
          `BEGIN; ALTER TABLE u ADD ssn_new text; ALTER TABLE u ALTER ssn_new SET STORAGE
          EXTERNAL; UPDATE u SET ssn_new = ${LONG_SECRET}; ALTER TABLE u DROP ssn;
          ALTER TABLE u RENAME ssn_new TO ssn; COMMIT;
          BEGIN; CREATE TABLE u2 AS TABLE u; DROP TABLE u; ALTER TABLE u2 RENAME TO u; COMMIT`,
        ),
        ["u id=1", "u2 id=1"],
      );
      assert.deepEqual(f.warnings.filter((each) => each.startsWith("COLUMN")), []);
      assert.deepEqual(
        await f.after(`CREATE TABLE u3 AS SELECT 2 id, 'seen' ssn; DROP TABLE u;
          ALTER TABLE u3 RENAME TO u; INSERT INTO u VALUES (3, ${S})`),
        ["u3 id=2,ssn=seen", "u id=3"],
      );
      assert.match(f.warnings.join("\n"), /COLUMN_EXCLUDED_LATE: .*public.u.ssn .* public.u3.ssn/);
    },
  );

  await step(
    "a key is refused, and one that comes later counts as none",
    `CREATE TABLE u (id int PRIMARY KEY, ssn text NOT NULL, n int NOT NULL);
    CREATE UNIQUE INDEX u_n ON u (n); ALTER TABLE u REPLICA IDENTITY USING INDEX u_n`,
    { excludeColumns: ["u.ssn"] },
    async (f) => {
      const refusals = {
        "u.id": "IN_KEY",
        "*.n": "IN_KEY",
        "u.snn": "UNKNOWN",
        "x.*.u.ssn": "UNKNOWN",
      };
      for (const [pattern, code] of Object.entries(refusals)) {
        await assert.rejects(f.after("", { excludeColumns: [pattern] }), {
          code: `COLUMN_${code}`,
        });
      }
      assert.equal(await cluster.sql("SELECT count(*) FROM pg_replication_slots"), "0");
      await f.after("");
      await assert.rejects(f.after("", { excludeColumns: ["u.snn"] }), { code: "COLUMN_UNKNOWN" });
      assert.deepEqual(
        await f.after(`ALTER TABLE u DROP CONSTRAINT u_pkey, ADD PRIMARY KEY (id, ssn),
          REPLICA IDENTITY DEFAULT; INSERT INTO u VALUES (1, ${S}, 1), (1, ${S} || 2, 2);
          UPDATE u SET id = 3 WHERE n = 2; DELETE FROM u WHERE n = 1`),
        ["u id=1,n=1", "u id=1,n=2", "u id=3,n=2 was id=1,n=2", "u deleted was id=1,n=1"],
      );
      const script = "UPDATE u SET id = 4; DELETE FROM u";
      assert.deepEqual(await f.after(script, { oldRows: false }), ["u id=4,n=2", "u deleted"]);
    },
  );

  await step(
    "patterns cover future tables, and add to exact names",
    `CREATE TABLE "Mixed*" (n int); CREATE TABLE log (n int) PARTITION BY LIST (n)`,
    {
      tables: ["Mixed*"],
      tablePatterns: ["postgres.public.order*", "other.public.*", "log", "*.table_?"],
      excludeTablePatterns: ["*_tmp"],
    },
    async (f) => {
      const typo = { excludeTablePatterns: ["lgo"] };
      await assert.rejects(f.after("", typo), { code: "TABLE_UNKNOWN" });
      await f.after("");
      const names = ["orders", "orders_tmp", '"Mixed2"', "hr.orders2", "repack.table_1"];
      assert.deepEqual(
        await f.after(`CREATE SCHEMA hr; CREATE SCHEMA repack; INSERT INTO "Mixed*" VALUES (1);
          ${names.map((name) => `CREATE TABLE ${name} AS SELECT 2 n;`).join("")}
          CREATE TABLE part PARTITION OF log FOR VALUES IN (3);
          CREATE TABLE part_tmp PARTITION OF log DEFAULT; INSERT INTO log VALUES (3), (4)`),
        ["Mixed* n=1", "orders n=2", "part n=3"],
      );
    },
  );
});
