import assert from "node:assert/strict";
import { run } from "../../tools/process.ts";
import { rotated } from "../../tools/rotation.ts";
import { LOGICAL } from "../destinations/levels.ts";
import { range, until } from "../run/support.ts";
import { SET_UP, STEPS } from "./ddl.ts";
import { majorFor, Replica } from "./replica.ts";
import { FATAL } from "./support.ts";

const TABLES = /^empty_view full_view hollow late late_old_\d+ p2 q t2 z_u$/;
const CHANGES = "^(CREATE|ALTER|RENAME|EXCHANGE|TRUNCATE|DROP|INSERT.* SELECT )";
const IS_CHANGE = new RegExp(CHANGES);

Deno.test(`each kind of DDL is followed, and a replay of it changes nothing (PostgreSQL ${majorFor(0)})`, async (t) => {
  await using replica = await Replica.create(majorFor(0));
  await replica.sql(SET_UP);
  await replica.catchUp();
  // A state folder from before is what a crash leaves, if the cursor had not moved yet.
  const first = `${replica.state}-first`;
  await run("cp", ["-a", replica.state, first]);
  await replica.sql("SELECT pg_create_physical_replication_slot('keep', true)");
  let log = "";
  for (const [name, sql] of STEPS) {
    await t.step(name, async () => {
      await replica.sql(sql);
      log += await replica.catchUp();
      await replica.assertEqual();
    });
  }
  assert.doesNotMatch(log, /ROWS_MISSING|VALUES_STALE|SET_ASIDE/);
  assert.deepEqual(log.match(/\S+(?= is loaded again)/g), ["public.full_view", "public.t"]);
  assert.match((await replica.tableNames()).join(" "), TABLES);
  const { statements } = await replica.engine.history();
  replica.state = first;
  await replica.catchUp();
  await replica.assertEqual();
  const again = (await replica.engine.history()).statements.slice(statements.length);
  assert.deepEqual(again.filter((sql) => !/^SELECT|_walsieve_(chunks|tombstones)/.test(sql)), []);
});

Deno.test(`a crash after any statement does no harm (PostgreSQL ${majorFor(1)})`, async () => {
  await using replica = await Replica.create(majorFor(1), LOGICAL);
  replica.options = ["--toast", "disabled"];
  const { engine } = replica;
  await replica.sql(SET_UP);
  await replica.catchUp();
  for (const [, sql] of STEPS) await replica.sql(sql);
  // Each run repeats the statement that the last ended at, and ends at the next, which takes effect.
  const match = CHANGES;
  // A load that is cut short at its start begins again, so a run that ends where one did before goes further.
  const endings = new Map<string, number>();
  let crashes = 0;
  for (;; crashes++) {
    assert(crashes < 200, "it makes no progress");
    const last = (await engine.history()).statements.findLast((sql) => IS_CHANGE.test(sql))!;
    const skip = crashes > 0 ? (endings.get(last) ?? 0) + 1 : 0;
    endings.set(last, skip);
    // A process takes long to start, so most runs are ended in this one, by a fault that is for good.
    if (crashes % 10 !== 5) {
      await engine.inject({ ...FATAL, isApplied: true, match, skip });
      const fault = await replica.streamHere().then(() => undefined, (error) => error);
      if (!fault) break;
      assert.match(fault.message, /Injected/);
      continue;
    }
    await engine.inject({ kind: "silence", isApplied: true, match, skip });
    await using stream = replica.start("--endpos", "now");
    await until(
      "a statement",
      async () => stream.code !== undefined || (await engine.history()).injected,
    );
    if (stream.code === undefined) continue;
    assert.equal(stream.code, 0, stream.log);
    break;
  }
  assert(crashes > 60, `${crashes} crashes`);
  await replica.assertEqual();
  assert.match((await replica.tableNames()).join(" "), TABLES);
});

Deno.test(`a refused statement only has its table loaded again (PostgreSQL ${majorFor(3)})`, async (t) => {
  await using reference = await Replica.create(majorFor(3));
  const { cluster, engine } = reference;
  const replica = new Replica(cluster, engine);
  [replica.database, replica.state] = ["refused", `${reference.state}-refused`];
  await replica.sql(SET_UP);
  for (const each of [reference, replica]) await each.streamHere({}, true);
  const changeCount = async () =>
    (await engine.history()).statements.filter((sql) => IS_CHANGE.test(sql)).length;
  for (const [index, [name, sql]] of STEPS.entries()) {
    await replica.sql(sql);
    const before = await changeCount();
    await reference.streamHere({}, true);
    const count = await changeCount() - before;
    if (count === 0) continue;
    // The commit chooses which of the step's statements is refused, and which later one is a crash.
    const skip = rotated(`refusal ${index}`, range(0, count - 1));
    const isApplied = rotated("applied", [true, false], index);
    await t.step(
      `${name}: statement ${skip}${isApplied ? ", which takes effect" : ""}`,
      async () => {
        await engine.inject(
          { kind: "error", code: 1, match: CHANGES, skip, isApplied },
          {
            ...FATAL,
            match: CHANGES,
            skip: skip + rotated(`crash ${index}`, range(0, 9)),
            isApplied,
          },
        );
        await replica.streamHere({}, true).catch(({ message }) =>
          assert.match(message, /Injected/)
        );
        assert((await engine.history()).injected > 0);
        await engine.inject();
        await replica.streamHere({}, true);
        await replica.assertEqual();
        assert.doesNotMatch((await replica.tableNames()).join(), /_walsieve/);
      },
    );
  }
});

Deno.test(`with --cluster, every statement on a table is for the cluster (PostgreSQL ${majorFor(2)})`, async () => {
  await using replica = await Replica.create(majorFor(2));
  await replica.sql(SET_UP);
  await replica.catchUp("--cluster", "main");
  await replica.sql(STEPS.map(([, sql]) => sql).join("\n"));
  await replica.catchUp("--cluster", "main");
  await replica.assertEqual();
  const { statements } = await replica.engine.history();
  // The chunk store stays on the one server.
  const changes = statements.filter((sql) => !/^(SELECT|INSERT|SYSTEM)/.test(sql)).filter((sql) =>
    !/_walsieve_(chunks|tombstones)_/.test(sql)
  );
  assert(changes.length > 60);
  assert.deepEqual(changes.filter((sql) => !sql.includes(" ON CLUSTER `main`")), []);
  assert.deepEqual(changes.filter((sql) => /ENGINE = (?!Replicated)/.test(sql)), []);
  await replica.fails(
    /CLICKHOUSE_STATE: .* made for cluster main, not no cluster/,
    "--unset",
    "cluster",
  );
  await replica.catchUp("--cluster", "main");
});
