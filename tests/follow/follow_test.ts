// The library's `follow`, against a real server.

import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { follow, type FollowOptions, type LiveChange, Timestamp, UNCHANGED } from "../../mod.ts";
import { freePort } from "../../tools/free_port.ts";
import { run } from "../../tools/process.ts";
import { withLevel } from "../destinations/levels.ts";
import { range, Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { Scratch } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { serveProject } from "../support/project_server.ts";
import { builtModule } from "../toast/module_support.ts";

const insert = (...ids: number[]) => ids.map((id) => `INSERT INTO t VALUES (${id});`).join("");
const idOf = (change: LiveChange) => "row" in change ? Number(change.row.get("id")) : change.action;

function open(site: Site, options: Partial<FollowOptions> = {}) {
  const signal = AbortSignal.timeout(120_000);
  return follow({ source: site.conninfo, state: site.state, endLsn: "now", signal, ...options });
}

/** Takes and acknowledges all that there is. */
async function drain(site: Site, options?: Partial<FollowOptions>) {
  const changes: LiveChange[] = [];
  for await (const batch of open(site, options)) {
    for (const change of batch) changes.push(change);
    await batch.ack();
  }
  return changes;
}

const drainIds = async (site: Site, options?: Partial<FollowOptions>) =>
  (await drain(site, options)).map(idOf);

testOnOneMajor(0, "follow gives again what is not acknowledged", async (major, test) => {
  await using site = await Site.create(major, withLevel(major));
  assert.deepEqual(await drain(site), []);

  await test.step("a loop that never acknowledges ends, and loses nothing", async () => {
    await site.sql(insert(1, 2));
    const batches = await Array.fromAsync(open(site));
    assert.deepEqual(batches.flatMap((batch) => [...batch].map(idOf)), [1, 2]);
    assert(batches.at(-1)!.isEmpty, "it is asked");
    await assert.rejects(batches[0].ack(), { code: "USAGE", message: /loop has ended/ });
    assert.deepEqual(await drainIds(site), [1, 2]);
    assert.deepEqual(await drainIds(site), []);
  });

  await test.step("an acknowledgement counts to the very commit", async () => {
    await site.sql(insert(3));
    const failure = new Error("the handler failed");
    await assert.rejects(async () => {
      for await (const batch of open(site, { endLsn: undefined })) {
        if ([...batch].map(idOf).includes(4)) throw failure;
        await batch.ack();
        await site.sql(insert(4));
      }
    }, failure);
    assert.deepEqual(await drainIds(site), [4]);
  });

  await test.step("a transaction that fills several batches comes again whole", async () => {
    await site.sql("INSERT INTO t SELECT g, repeat('x', 500) FROM generate_series(100, 9099) g");
    for await (const batch of open(site)) {
      assert(batch.isPartial);
      await batch.ack();
      break;
    }
    assert.deepEqual(await drainIds(site), range(100, 9099));
  });

  await test.step("a loop may put its acknowledgements off until it is asked", async () => {
    await site.sql(insert(5, 6));
    for await (const batch of open(site)) if (batch.isEmpty) await batch.ack();
    assert.deepEqual(await drainIds(site), []);
  });

  await test.step("it is also asked before a signal ends it", async () => {
    await site.sql(insert(9));
    const ending = new AbortController();
    for await (const batch of open(site, { endLsn: undefined, signal: ending.signal })) {
      if (batch.isEmpty) await batch.ack();
      else ending.abort();
    }
    assert.deepEqual(await drainIds(site), []);
  });

  await test.step("a signal ends an idle loop, and its metrics", async () => {
    const ending = new AbortController();
    const port = freePort();
    const health = () => fetch(`http://127.0.0.1:${port}/health`).then((reply) => reply.json());
    const ready = Promise.withResolvers<void>();
    const onLog = (event: string) => event === "ready" && ready.resolve();
    const options = { endLsn: undefined, signal: ending.signal, metrics: { port }, onLog };
    const draining = drain(site, options);
    await Promise.race([ready.promise, draining]);
    assert.equal((await health()).healthy, true);
    await assert.rejects(drain(site), { code: "STATE_LOCKED" });
    ending.abort();
    assert.deepEqual(await draining, []);
    await assert.rejects(health());
  });

  await test.step("a program that imports it by URL can be killed after ack()", async () => {
    await using server = serveProject();
    using scratch = new Scratch();
    const options = JSON.stringify({ source: site.conninfo, state: site.state, endLsn: "now" });
    const script = `
      import { follow } from "http://${server.host}/mod.ts";
      for await (const batch of follow(${options})) {
        for (const change of batch) console.log(change.row.get("id"));
        await batch.ack();
        if (Deno.args[0]) Deno.kill(Deno.pid, "SIGKILL");
      }`;
    const cwd = scratch.folder({ "main.js": new TextEncoder().encode(script) });
    const flags = ["run", "-A", "--quiet", `--reload=http://${server.host}`, "main.js"];
    await site.sql(insert(7));
    const killed = await run(Deno.execPath(), [...flags, "die"], { cwd, check: false });
    assert.equal(killed.stdout, "7\n", killed.stderr);
    await site.sql(insert(8));
    const ended = await run(Deno.execPath(), flags, { cwd, signal: AbortSignal.timeout(60_000) });
    assert.deepEqual([ended.stdout, ended.stderr], ["8\n", ""]);
  });

  await test.step("the commands know its state", async () => {
    const { command, last_commit_lsn } = await site.status();
    assert.equal(command, "follow");
    assert.match(last_commit_lsn, /^0\//);
    assert.match((await site.attempt()).stderr, /made by the library's `follow`/);
    assert.equal((await walsieve(["drop", "--state", site.state])).code, 0);
    assert.throws(() => Deno.statSync(site.state), Deno.errors.NotFound);
    assert.equal(await site.sql("SELECT count(*) FROM pg_replication_slots"), "0");
  });
});

testOnOneMajor(1, "follow loads, chooses, and gives typed values", async (major, test) => {
  await using site = await Site.create(
    major,
    withLevel(major, { settings: { wal_keep_size: "64MB" } }),
  );
  const row = (id: number) =>
    `INSERT INTO kinds VALUES (${id}, 9007199254740993, 1.10, '2026-01-02 03:04:05.678901+00',
      '\\x00ff', '{{1,NULL},{3,4}}', '{"a": [1]}');`;
  await site.sql(`${insert(1)} CREATE TABLE kinds (id int PRIMARY KEY, big bigint, exact numeric,
    at timestamptz, bytes bytea, list int[], doc jsonb); ${row(1)}`);
  const options = { tables: ["kinds"], initialLoad: true };

  await test.step("a mistake in the options is refused, and leaves no slot", async () => {
    for (
      const [wrong, expected] of [
        [{ table: ["t"] }, { code: "USAGE", message: "follow has no option table" }],
        [{ tables: "t" }, { code: "USAGE", message: /its tables/ }],
        [{ state: undefined }, { code: "USAGE", message: /its state/ }],
        [{ tables: ["missing"] }, { code: "TABLE_UNKNOWN" }],
      ] as const
    ) await assert.rejects(drain(site, wrong as object), expected);
    assert.equal(await site.sql("SELECT count(*) FROM pg_replication_slots"), "0");
  });

  await test.step("a load that is not acknowledged begins again with a truncate", async () => {
    for await (const batch of open(site, options)) {
      assert.deepEqual(batch.events.map(({ kind }) => kind), ["loadStart", "loaded", "loadEnd"]);
      assert.deepEqual([...batch].map(idOf), ["truncate", 1]);
      break;
    }
  });

  await test.step("loaded and streamed rows have the same values", async () => {
    const seen = [];
    for await (const batch of open(site, { ...options, endLsn: undefined })) {
      const texts = [...batch];
      for (const [index, change] of [...batch.typed({ parseJson: true })].entries()) {
        if (change.action !== "insert") continue;
        const { id, at, ...rest } = Object.fromEntries(change.row);
        assert.deepEqual(rest, {
          big: 9007199254740993n,
          exact: "1.10",
          bytes: Uint8Array.of(0, 255),
          list: [[1, null], [3, 4]],
          doc: { a: [1] },
        });
        assert(at instanceof Timestamp);
        assert.equal(`${at}`, "2026-01-02T03:04:05.678901Z");
        assert.equal(texts[index].row.get("list"), "{{1,NULL},{3,4}}");
        seen.push([id, change.isLoaded, change.database.name]);
      }
      await batch.ack();
      if (seen.length === 2) break;
      await site.sql(insert(2) + row(2));
    }
    assert.deepEqual(seen, [[1, true, "postgres"], [2, false, "postgres"]]);
  });

  await test.step("DDL that changes rows gives a schema event and a load", async () => {
    await site.sql("ALTER TABLE t ADD other int; ALTER TABLE kinds ADD more int DEFAULT 5");
    const [schemas, rows] = [[], []];
    for await (const batch of open(site, options)) {
      for (const event of batch.events) if (event.kind === "schema") schemas.push(event);
      for (const change of batch) rows.push(change.row?.get("more") ?? change.action);
      await batch.ack();
    }
    assert.equal(schemas.length, 1);
    assert.deepEqual(rows, ["truncate", "5", "5"]);
  });

  await test.step("a table that was made before the last acknowledgement is loaded", async () => {
    await site.sql(`CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1);
      DELETE FROM kinds WHERE id = 2`);
    // The cursor is put back, as if the process had been killed just after ack().
    const before = `${site.state}-before`;
    cpSync(site.state, before, { recursive: true });
    assert.deepEqual(await drainIds(site, options), ["delete"]);
    cpSync(before, site.state, { recursive: true, filter: (path) => !path.includes("/own-") });
    const changes = await drain(site, { ...options, tables: ["kinds", "late"] });
    assert.deepEqual(changes.map(idOf), ["truncate", 1]);
  });

  await test.step("a fault comes after the changes before it", async () => {
    await site.sql(`${row(3)} CREATE EXTENSION seg; ALTER TABLE kinds ADD odd seg;
      INSERT INTO kinds (id, odd) VALUES (4, '1 .. 2')`);
    const ids = [];
    await assert.rejects(async () => {
      for await (const batch of open(site, options)) {
        for (const change of batch) ids.push(idOf(change));
        await batch.ack();
      }
    }, { code: "VALUE_NO_CODEC" });
    assert.deepEqual(ids, [3]);
  });
});

testOnOneMajor(
  2,
  "follow has a shadow supply long values and print unknown types",
  async (major) => {
    await using site = await Site.create(major, withLevel(major));
    await site.sql(
      `CREATE EXTENSION seg; ALTER TABLE t ADD odd seg, ALTER body SET STORAGE EXTERNAL;
    INSERT INTO t VALUES (1, repeat('long', 5000))`,
    );
    const shadow = {
      toast: "shadow",
      toastReader: "module",
      toastModule: await builtModule(major),
      pgBin: site.cluster.bin,
      pgUser: "nobody",
    } as const;
    const plain = { state: `${site.state}-plain`, unknownAsHex: true };
    for (const options of [shadow, plain]) await drain(site, options);
    await site.sql(
      "UPDATE t SET odd = '1 .. 2'; UPDATE t SET odd = '3 .. 4'; DELETE FROM t; VACUUM t",
    );
    // These batches are read only when the run is over, and are not acknowledged.
    const late = (await Array.fromAsync(open(site, shadow))).flatMap((batch) => [...batch]);
    const long = "long".repeat(5000);
    for (const changes of [late, await drain(site, shadow)]) {
      const rows = changes.slice(0, 2).map(({ row }) => [row.get("body"), row.get("odd")]);
      assert.deepEqual(rows, [[long, "1 .. 2"], [long, "3 .. 4"]]);
    }
    assert.equal((await drain(site, plain))[0].row.get("body"), UNCHANGED);
  },
);
