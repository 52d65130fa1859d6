// What every destination must do. All follow one server side by side, and go through the same cases
// in turn. To add a destination, give it an adapter in adapters.ts.

import assert from "node:assert/strict";
import { clearShadow } from "../../src/destinations/shadow/shadow.ts";
import { PLUGINS } from "../../src/destinations/registry.ts";
import { connect } from "../../src/pg/connection.ts";
import { cursorIn } from "../../src/run/state_folder.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { fromRoot } from "../../tools/root.ts";
import { replayed, type Running, Site, standbyOf } from "../run/support.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { type Adapter, ADAPTERS, commitsIn, SCHEMAS, type Truth } from "./adapters.ts";
import { levelFor, restartAt, withLevel } from "./levels.ts";

Deno.test("Every destination has an adapter for the contract test", () => {
  const entries = [...Deno.readDirSync(fromRoot("src/destinations"))];
  const folders = entries.filter(({ isDirectory }) => isDirectory).map(({ name }) => name);
  const adapted = Object.values(ADAPTERS).map(({ folder }) => folder);
  const names = [...PLUGINS.map(({ name }) => name), ...folders];
  assert.deepEqual(names.filter((name) => !adapted.includes(name)), []);
});

/** The server that takes writes, and what it has. */
class Source {
  truth!: Truth;
  /** The end of the last write. */
  lsn = 0n;
  #writeCount = 0;

  constructor(public cluster: Cluster) {}

  /** Inserts, updates, deletes and changes the catalog, and then finishes the segment. */
  async write() {
    const n = ++this.#writeCount;
    const text = await this.cluster.sql(`
      INSERT INTO t SELECT g, 'new' FROM generate_series(${n}000, ${n}099) g;
      UPDATE t SET body = 'changed ${n}' WHERE id % 10 = ${n % 10};
      DELETE FROM t WHERE id % 50 = ${n};
      CREATE SCHEMA s${n};
      SELECT lsn, pg_walfile_name(lsn) FROM pg_switch_wal() lsn`);
    const [lsn, segment] = text.split("|");
    this.lsn = parseLsn(lsn)!;
    const commits = await commitsIn(this.cluster, `${this.cluster.data}/pg_wal/${segment}`);
    await this.look({ ...this.truth.segments, [segment]: commits });
  }

  async look(segments: Truth["segments"]) {
    const lines = async (sql: string) => (await this.cluster.sql(sql)).split("\n");
    const rows = await lines("SELECT id || ' ' || body FROM t ORDER BY id");
    this.truth = { rows, schemas: await lines(SCHEMAS), segments };
  }
}

/** One destination, with its state and its daemon. */
class Follower {
  daemon!: Running;

  constructor(readonly name: string, readonly site: Site, readonly adapter: Adapter) {}

  get doneLsn() {
    return cursorIn(this.site.state)?.progress?.doneLsn ?? 0n;
  }

  async restart() {
    await this.daemon?.[Symbol.asyncDispose]();
    this.daemon = this.adapter.start();
  }

  async assertHolds(truth: Truth, cluster: Cluster) {
    const { adapter, daemon } = this;
    assert.deepEqual(await adapter.read(daemon, cluster, truth), truth[adapter.keeps]);
  }

  /** Once the cursor has passed a write, the destination must have it. */
  async assertFollows({ lsn, truth, cluster }: Source) {
    await this.daemon.sees("ready");
    await this.daemon.reaches("the cursor", () => this.doneLsn > lsn);
    await this.assertHolds(truth, cluster);
  }

  async [Symbol.asyncDispose]() {
    await this.daemon?.[Symbol.asyncDispose]();
    await clearShadow(`${this.site.state}/shadow`);
    await this.adapter.close?.();
  }
}

testOnOneMajor(2, "Every destination keeps the contract", async (major, test) => {
  const settings = { wal_keep_size: "256MB", max_wal_senders: 30, max_replication_slots: 30 };
  await using first = await Cluster.create(major, withLevel(major, { settings }));
  await first.sql(`CREATE TABLE t (id int PRIMARY KEY, body text);
    INSERT INTO t SELECT g, 'loaded' FROM generate_series(1, 200) g`);
  await using second = await standbyOf(first);
  await using third = await standbyOf(second);
  const hosts = [first, second, third].map(({ folder }) => folder);
  const source = new Source(first);
  await source.look({});

  await using stack = new AsyncDisposableStack();
  const followers: Follower[] = [];
  for (const [name, { create }] of Object.entries(ADAPTERS)) {
    const site = new Site(first);
    site.state += `-${name}`;
    site.conninfo = `host=${hosts} user=postgres dbname=postgres`;
    followers.push(stack.use(new Follower(name, site, await create(site))));
  }

  /** Does something for all destinations at once, and names each that fails. */
  const each = async (action: (follower: Follower) => unknown) => {
    const results = await Promise.allSettled(followers.map(async (one) => await action(one)));
    const failures = results.flatMap(({ reason }, index) =>
      reason ? `${followers[index].name}: ${reason.stack}\n${followers[index].daemon.log}` : []
    );
    assert(failures.length === 0, failures.join("\n"));
  };
  const allFollow = () => each((follower) => follower.assertFollows(source));
  /** Each case starts where the one before has ended. */
  const step = async (name: string, body: () => Promise<void>) =>
    assert(await test.step(name, body), "The later cases depend on this one");

  await step("load: it gets what the source already had, and then what follows", async () => {
    await each((follower) => follower.restart());
    await each(({ daemon }) => daemon.sees("ready"));
    await source.write();
    await allFollow();
  });

  await step("crash: a kill loses nothing, even of a transaction that is open", async () => {
    const open = await connect(first.conninfo());
    stack.defer(() => open.close());
    await open.query("BEGIN; INSERT INTO public.t VALUES (500, 'before the kill')");
    await source.write();
    await each(({ daemon }) => daemon.kill());
    await open.query("INSERT INTO public.t VALUES (501, 'after the kill'); COMMIT");
    await source.write();
    await each((follower) => follower.restart());
    await allFollow();
  });

  await step("level: a change of wal_level is followed, there and back", async () => {
    const level = levelFor(major);
    await each(({ daemon }) => daemon.kill());
    for (const next of [level === "replica" ? "logical" : "replica", level] as const) {
      await restartAt(first, next);
      await source.write();
    }
    await each((follower) => follower.restart());
    await allFollow();
  });

  await step("replay: output that the cursor does not count comes again harmlessly", async () => {
    // With a folder in the cursor's place, a checkpoint fails just after its output is durable.
    await each(({ site: { state } }) => {
      Deno.renameSync(`${state}/cursor`, `${state}.cursor`);
      Deno.mkdirSync(`${state}/cursor`);
    });
    await source.write();
    await each(async (follower) => {
      const { daemon, site: { state } } = follower;
      await daemon.sees("IO_FAILED");
      assert.equal(await daemon.exited, 1);
      Deno.removeSync(`${state}/cursor`);
      Deno.renameSync(`${state}.cursor`, `${state}/cursor`);
      assert(follower.doneLsn < source.lsn);
      await follower.restart();
    });
    await allFollow();
  });

  await step("outage: it is reported, the cursor waits, and nothing is lost", async () => {
    const outages = new Map();
    await each(async (one) => outages.set(one, await one.adapter.interrupt(one.daemon)));
    await source.write();
    await each(async (follower) => {
      const { code, end } = outages.get(follower);
      await follower.daemon.sees(code);
      const isRetried = /_(RETRY|RESTART)$/.test(code);
      if (!isRetried) assert.equal(await follower.daemon.exited, 1);
      if (!follower.adapter.hasBacklog) assert(follower.doneLsn <= source.lsn);
      await end?.();
      if (!isRetried) await follower.restart();
    });
    await allFollow();
  });

  await step("fork: it goes back to one that loses nothing of its output", async () => {
    await replayed(first, second);
    await second.promote();
    const lost = await first.sql(`BEGIN; INSERT INTO t VALUES (600, 'lost'); ROLLBACK;
      CHECKPOINT; SELECT pg_current_wal_flush_lsn()`);
    await each((one) => one.daemon.reaches("the lost WAL", () => one.doneLsn >= parseLsn(lost)!));
    await first.stop("immediate");
    await each(({ daemon }) => daemon.sees("TIMELINE_REWOUND"));
    await each(({ adapter, daemon }) => adapter.isDisposable && daemon.sees("ready", 2));
    source.cluster = second;
    await source.write();
    await allFollow();
  });

  await step("fork: one that loses its output is refused, or it starts afresh", async () => {
    await replayed(second, third);
    await third.promote();
    await source.write();
    await allFollow();
    const delivered = source.truth;
    await second.stop("immediate");
    source.cluster = third;
    await source.write();
    await each(async (follower) => {
      const { adapter, daemon } = follower;
      if (adapter.isDisposable) {
        await daemon.sees("ready", 3);
        return await follower.assertHolds(source.truth, third);
      }
      assert.match((await daemon.sees("SOURCE_DIVERGED")).message, /forked at .* delivered/);
      assert.equal(await daemon.exited, 1);
      await follower.assertHolds(delivered, third);
    });
  });
});
