// The rounds of a soak. In each, operations and faults come at random, and then `verify` runs under writes.

import { randomInt } from "node:crypto";
import { pause } from "../../src/base/waiting.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { assertCopied, type Ends } from "../clickhouse/comparison.ts";
import { fromRoot } from "../root.ts";
import {
  BUSY_TABLES,
  cleanUpRepack,
  djangoStep,
  type Operations,
  routineOperations,
  runScripts,
} from "./operations.ts";
import { chance, pick } from "./random.ts";
import { Stream } from "./stream.ts";
import { Tally } from "./tally.ts";

export interface SoakOptions {
  readonly rounds: number;
  /** How long the operations and faults of a round go on. */
  readonly seconds: number;
  /** pgbench's transactions a second. */
  readonly rate: number;
}

/** Half of pgbench's transactions. The others are its own, which are like TPC-B. */
const WRITES = `BEGIN;
SET CONSTRAINTS ALL IMMEDIATE;
SELECT soak.write();
COMMIT;
UPDATE routine.doc SET n = n + 1 WHERE id = (SELECT 1 + (random() * 199)::int);`;

/** Operations and faults wait while the stream is further behind, so that a slow machine can keep up. */
const MAX_LAG_SECONDS = 30;
/** How long the tables may take to be whole again once the faults have ended. */
const SETTLE_MILLISECONDS = 300_000;

export class Soak {
  readonly tally: Tally = new Tally();
  readonly #migrations: Operations = {};
  readonly #routine: Operations;
  /** What has yet to run before any operation is repeated. */
  #turns: string[] = [];
  #isEnding = false;

  constructor(readonly ends: Ends, readonly options: SoakOptions) {
    this.#routine = routineOperations(ends.cluster);
  }

  async prepare(folders: readonly string[]): Promise<void> {
    const { cluster } = this.ends;
    for (const folder of folders) {
      await runScripts(cluster, folder);
      const step = await djangoStep(cluster, folder, this.tally);
      if (step) this.#migrations[`migrate ${folder}`] = step;
    }
    for (const name of ["writes", "routine"]) {
      await cluster.sql(Deno.readTextFileSync(fromRoot(`tools/soak/${name}.sql`)));
    }
    await cluster.sql("CALL soak.fill(100)");
    await cluster.tool("pgbench", ["--initialize", "--quiet"]);
    Deno.writeTextFileSync(`${cluster.folder}/writes.sql`, WRITES);
    this.tally.note(
      `The source is in ${cluster.folder}, and ClickHouse at ${this.ends.engine.url("")}`,
    );
  }

  async run(): Promise<void> {
    await using stream = new Stream(this.ends, this.tally);
    let isWriting = true;
    await this.#together(
      this.#repeat(() => isWriting, () => this.#pgbench()),
      this.#repeat(() => isWriting, () => pause(200).then(() => stream.requireAlive())),
      this.#rounds(stream).finally(() => isWriting = false),
    );
    await this.#verify(stream, "at the end");
    await assertCopied(this.ends);
    stream.requireAlive();
    const [tables, rows] =
      (await this.ends.cluster.sql(`ANALYZE; SELECT count(*), sum(reltuples)::bigint
      FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'm')`)).split("|");
    this.tally.record("checks", `PostgreSQL finds ${tables} tables with about ${rows} rows equal`);
  }

  /** Makes {@link run} throw soon. */
  interrupt(): void {
    this.#isEnding = true;
  }

  async #rounds(stream: Stream): Promise<void> {
    const { rounds, seconds } = this.options;
    for (let round = 0; round < rounds && !this.#isEnding; round++) {
      const end = Date.now() + seconds * 1000;
      const goesOn = (): boolean => Date.now() < end;
      const paced = (step: () => Promise<unknown>): Promise<void> =>
        this.#repeat(goesOn, () => stream.lagSeconds > MAX_LAG_SECONDS ? pause(500) : step());
      await this.#together(
        paced(() => this.#operate()),
        paced(() => this.#injectFault(stream)),
        paced(() => this.#useCommands(stream)),
        ...Object.entries(this.#migrations).map(([name, step]) =>
          paced(() => this.#attempt(name, step).then(() => pause(randomInt(10_000))))
        ),
      );
      // An operation that was cut short may have left a table that is not to be copied.
      await cleanUpRepack(this.ends.cluster);
      await this.#attempt("SET LOGGED", this.#routine["SET LOGGED"]);
      await this.#verify(stream, "under writes");
    }
  }

  async #pgbench(): Promise<void> {
    const scripts = ["-b", "tpcb-like", "-f", "writes.sql"];
    const args = ["-n", "-c", "2", "-T", "5", "-R", `${this.options.rate}`, ...scripts];
    const { code } = await this.ends.cluster.tool("pgbench", args, { check: false });
    if (code !== 0) await pause(500);
  }

  async #operate(): Promise<void> {
    if (this.#turns.length === 0) {
      this.#turns = [...Object.keys(this.#routine), "pg_repack", "partman maintenance"];
    }
    const [name] = this.#turns.splice(randomInt(this.#turns.length), 1);
    const isDone = await this.#attempt(name, this.#routine[name]);
    if (!isDone) await cleanUpRepack(this.ends.cluster).catch(() => {});
    await pause(randomInt(2000));
  }

  /** The source may refuse an operation: it may be down, or a row may not fit a migration. */
  async #attempt(name: string, operation: () => Promise<unknown>): Promise<boolean> {
    try {
      await operation();
      this.tally.record("operations", name);
      return true;
    } catch (error) {
      this.tally.record("operations that the source refused", name);
      this.tally.note(`${(error as Error).message.trim().split("\n").slice(-3).join(" ")}`);
      return false;
    }
  }

  /** Amid faults and DDL, `verify` may give up on a table, but must not find a difference. */
  async #useCommands(stream: Stream): Promise<void> {
    await pause(randomInt(15_000));
    if (chance(20)) {
      const { code } = await stream.command("reload", "--no-wait", pick(BUSY_TABLES));
      if (code === 0) this.tally.record("operations", "walsieve reload");
      return;
    }
    const tables = ["city", "doc", "event", "hit", "j", "k", "reading", "totals"];
    const { stdout } = await stream.command("verify", ...tables.map((name) => `routine.${name}`));
    if (/^differs/m.test(stdout)) this.tally.record("failures", `verify amid faults:\n${stdout}`);
    for (const [result] of stdout.matchAll(/^\w+/gm)) {
      this.tally.count("tables verified amid faults", result);
    }
  }

  /** Loads are short, so one that is under way brings the next fault forward. */
  async #injectFault(stream: Stream): Promise<void> {
    const { cluster, engine } = this.ends;
    const due = Date.now() + 3000 + randomInt(25_000);
    while (Date.now() < due && !(stream.isLoading && chance(2))) await pause(200);
    if (chance(50)) return await stream.killAndStart();
    if (chance(50)) {
      this.tally.record("faults", "ClickHouse outage");
      await engine.kill();
      await pause(randomInt(8000));
      return await engine.start();
    }
    const mode = pick(["fast", "immediate"] as const);
    this.tally.record("faults", `source restart, ${mode}`);
    await cluster.stop(mode);
    await cluster.start();
  }

  /** Waits until the stream has read all that has happened and every table streams, and then verifies. */
  async #verify(stream: Stream, when: string): Promise<void> {
    const { state } = stream;
    const lsn = parseLsn(await this.ends.cluster.sql("SELECT pg_current_wal_flush_lsn()"))!;
    const deadline = Date.now() + SETTLE_MILLISECONDS;
    while (!stream.isWholeAt(lsn)) {
      stream.requireAlive();
      if (this.#isEnding) throw new Error("The soak was cut short");
      if (Date.now() > deadline) {
        throw new Error(`The stream has not settled: ${Deno.readTextFileSync(`${state}/status`)}`);
      }
      await pause(500);
    }
    this.tally.note(`Verifying ${when}`);
    const { code, stdout, stderr } = await stream.command("verify");
    const others = stdout.split("\n").filter((line) => line && !line.startsWith("equal"));
    if (code === 0 && others.length === 0) return this.tally.record("checks", `verify ${when}`);
    this.tally.record("failures", `verify ${when}:\n${others.join("\n")}\n${stderr.slice(-1000)}`);
  }

  async #repeat(goesOn: () => boolean, step: () => Promise<unknown>): Promise<void> {
    try {
      while (goesOn() && !this.#isEnding) await step();
    } catch (error) {
      this.#isEnding = true;
      throw error;
    }
  }

  /** Lets all end before it throws, so that none outlives the servers. */
  async #together(...loops: Promise<unknown>[]): Promise<void> {
    await Promise.allSettled(loops);
    await Promise.all(loops);
  }
}
