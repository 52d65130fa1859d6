// A consumer's death loses no line, and a clean stop repeats none.

import assert from "node:assert/strict";
import { cursorIn } from "../../src/run/state_folder.ts";
import { within } from "../../src/base/waiting.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { ensureProgram } from "../../tools/ensure_program.ts";
import { run } from "../../tools/process.ts";
import { idsIn, range, replayed, Running, Site, standbyOf } from "../run/support.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { newestMajor, testOnOneMajor } from "../support/majors.ts";
import { Consumer, insert, printedBy } from "./support.ts";

/** A Node parent that reads no more than its buffer takes, and closes the socket at SIGUSR2. */
const IDLE_PARENT = `
  const [program, ...args] = process.argv.slice(1);
  const child = require("child_process").spawn(program, args, { stdio: ["ignore", "pipe", 2] });
  process.on("SIGUSR2", () => child.stdout.destroy());
  child.on("exit", (code) => process.exit(code));`;

/** A state and a table for one case, so that all cases can wait at the same time. */
class Lane {
  constructor(readonly site: Site, readonly name: string) {}

  get state() {
    return `${this.site.state}-${this.name}`;
  }

  get args() {
    const { site, state, name } = this;
    return ["stream", "--source", site.conninfo, "--state", state, "-o", `tables=${name}`];
  }

  get published() {
    return JSON.parse(Deno.readTextFileSync(`${this.state}/status`));
  }

  insert(first: number, last = first) {
    return this.site.sql(insert(first, last).replace("public.t", this.name));
  }

  async start(program = WALSIEVE) {
    const daemon = new Running(this.args, program);
    await daemon.sees("ready");
    return daemon;
  }

  async nextIds() {
    return idsIn(await printedBy(this.args));
  }

  /** Runs up to now, into a shell command. */
  pipeInto(command: string) {
    const script = `set -o pipefail; "$@" --endpos now | { ${command}; }`;
    return run("bash", ["-c", script, "bash", ...WALSIEVE, ...this.args], { check: false });
  }
}

async function assertBroken(daemon: Running) {
  assert.equal((await daemon.sees("OUTPUT_CLOSED")).level, "error");
  assert.equal(await daemon.exited, 1);
}

const CASES: Record<string, (lane: Lane) => Promise<void>> = {
  async "reads every line, stalls within the grace and dies"(lane) {
    await using daemon = await lane.start();
    const consumer = new Consumer(daemon);
    await lane.insert(1, 1000);
    await consumer.readUpTo(1000);
    await daemon.publishes(lane.state, 3);
    await consumer.die();
    await assertBroken(daemon);
    assert.deepEqual(await lane.nextIds(), range(1, 1000));
  },

  async "leaves lines in a socket for longer than the grace, and dies"(lane) {
    await using daemon = await lane.start([
      await ensureProgram("node"),
      "-e",
      IDLE_PARENT,
      ...WALSIEVE,
    ]);
    await lane.insert(1, 4000);
    await daemon.reaches("a stall of 7 s", () => lane.published.stalled_seconds >= 7);
    daemon.child.kill("SIGUSR2");
    await assertBroken(daemon);
    assert.deepEqual(await lane.nextIds(), range(1, 4000));
  },

  async "outlives some lines, and not others"(lane) {
    await using daemon = await lane.start();
    const consumer = new Consumer(daemon);
    await lane.insert(1, 10);
    await consumer.readUpTo(10);
    const lastCommit = () => cursorIn(lane.state)!.progress!.outputs.changes!.lastCommitLsn;
    await daemon.reaches("a cursor past the lines", lastCommit);
    await lane.insert(11);
    await consumer.readUpTo(11);
    await consumer.die();
    await assertBroken(daemon);
    assert.deepEqual(await lane.nextIds(), [11]);
  },

  async "reads on while the stream is stopped"(lane) {
    await using daemon = await lane.start();
    await lane.insert(1, 10);
    await new Consumer(daemon).readUpTo(10);
    await daemon.stop();
    assert.deepEqual(await lane.nextIds(), []);
  },

  async "reads nothing while the stream is stopped"(lane) {
    await using daemon = await lane.start();
    await lane.insert(1, 10);
    await daemon.reaches("the lines", () => lane.published.changes.bytes);
    await daemon.stop();
    await daemon.sees("OUTPUT_UNREAD");
    assert.deepEqual(await lane.nextIds(), range(1, 10));
  },

  async "gets the same signal as the stream"(lane) {
    await using daemon = await lane.start();
    const consumer = new Consumer(daemon);
    await lane.insert(1, 10);
    await consumer.readUpTo(10);
    daemon.child.kill("SIGINT");
    await daemon.sees("stopping");
    await consumer.die();
    assert.equal((await daemon.sees("OUTPUT_CLOSED")).level, "warning");
    assert.equal(await daemon.exited, 0);
    assert.deepEqual(await lane.nextIds(), range(1, 10));
  },

  async "takes all of a run with an end in one read, and dies over it"(lane) {
    await lane.insert(1, 10);
    const { code, stderr } = await lane.pipeInto("dd bs=64k count=1 status=none; sleep 3");
    assert.match(stderr, /error OUTPUT_CLOSED/);
    assert.equal(code, 1);
    assert.deepEqual(idsIn((await lane.pipeInto("cat")).stdout), range(1, 10));
    assert.deepEqual(await lane.nextIds(), []);
  },

  async "takes its time at the end position"(lane) {
    await lane.insert(1, 10);
    await using daemon = new Running([...lane.args, "--endpos", "now"]);
    assert.equal((await daemon.sees("OUTPUT_UNREAD")).level, "warning");
    await new Consumer(daemon).readUpTo(10);
    assert.equal(await daemon.exited, 0, daemon.log);
    assert.deepEqual(await lane.nextIds(), []);
  },

  async "reads nothing at the end position, until a signal ends the wait"(lane) {
    await lane.insert(1, 10);
    await using daemon = new Running([...lane.args, "--endpos", "now"]);
    await daemon.sees("OUTPUT_UNREAD");
    await daemon.stop();
    assert.deepEqual(await lane.nextIds(), range(1, 10));
  },

  async "dies just after a load"(lane) {
    await lane.insert(1, 100);
    await using daemon = new Running([...lane.args, "--initial-load"]);
    const consumer = new Consumer(daemon);
    await consumer.readUpTo(100);
    await daemon.publishes(lane.state, 2);
    await consumer.die();
    await assertBroken(daemon);
    assert.deepEqual(await lane.nextIds(), range(1, 100));
  },

  async "of filtered WAL dies"({ site, state }) {
    const args = ["filter", "--source", site.conninfo, "--state", `${state}-wal`, "--no-slot"];
    await using daemon = new Running(args);
    const reader = daemon.child.stdout.getReader();
    let length = (await reader.read()).value!.length;
    await site.sql("SELECT pg_switch_wal(); CHECKPOINT");
    while (length <= 2 ** 20) {
      const chunk = await within(60_000, reader.read());
      assert(chunk?.value, "The output lacks a whole segment");
      length += chunk.value.length;
    }
    const doneLsn = () => cursorIn(`${state}-wal`)!.progress!.outputs.segments!.doneLsn;
    const before = doneLsn();
    await daemon.publishes(`${state}-wal`, 3);
    await reader.cancel();
    await assertBroken(daemon);
    assert.equal(doneLsn(), before);
  },
};

testOnOneMajor(0, "No line is lost if the consumer", async (major, test) => {
  const settings = { wal_keep_size: "200MB", max_wal_senders: 30 };
  await using site = await Site.create(major, { settings });
  const lanes = Object.keys(CASES).map((_, index) => new Lane(site, `t${index}`));
  await site.sql(lanes.map(({ name }) => `CREATE TABLE ${name} (LIKE t INCLUDING ALL);`).join(""));
  await printedBy(site.args("stream", "--no-slot"));
  for (const { state } of lanes) await run("cp", ["-r", site.state, state]);
  const runs = Object.values(CASES).map((body, index) => body(lanes[index]));
  await Promise.allSettled(runs);
  for (const [index, name] of Object.keys(CASES).entries()) {
    await test.step(name, () => runs[index]);
  }
});

Deno.test("A failover that loses a printed commit stops the next run, though no cursor passed it", async () => {
  await using site = await Site.create(newestMajor, { settings: { wal_keep_size: "99MB" } });
  await using standby = await standbyOf(site.cluster);
  await using daemon = new Running(site.args("stream"));
  await daemon.sees("ready");
  await replayed(site.cluster, standby);
  await standby.sql("SELECT pg_promote()");
  const forkLsn = parseLsn(await site.sql("SELECT pg_current_wal_insert_lsn()"))!;
  await site.sql(insert(1));
  const outputs = () => cursorIn(site.state)!.progress!.outputs;
  await daemon.reaches("a note of the line", () => (outputs().pipe?.printedLsn ?? 0n) > forkLsn);
  await daemon.kill();
  assert.equal(outputs().changes!.lastCommitLsn, undefined);
  site.conninfo = standby.conninfo();
  await standby.sql(insert(2));
  const { code, stdout, stderr } = await walsieve(site.args("stream", "--endpos", "now"));
  assert.match(stderr, /SOURCE_DIVERGED/);
  assert.deepEqual([code, stdout], [1, ""]);
});
