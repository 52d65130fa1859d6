// A full disk, a kill or a power cut at every step of writing loses no line and repeats none.
// Each test takes another kind of fault, which the commit chooses.

import assert from "node:assert/strict";
import { cpSync, existsSync, rmSync } from "node:fs";
import { disk } from "../../src/fs/disk.ts";
import { type FollowingOptions, makeDaemon } from "../../src/commands/daemon.ts";
import { LineOutput } from "../../src/destinations/lines/output.ts";
import { drop } from "../../src/commands/drop.ts";
import type { Job } from "../../src/run/job.ts";
import { filterJob } from "../../src/destinations/segments/job.ts";
import { cursorIn } from "../../src/run/state_folder.ts";
import { shadowJob } from "../../src/destinations/shadow/stage.ts";
import { StreamJob } from "../../src/commands/stream.ts";
import { Deltaflood } from "../../src/formats/deltaflood.ts";
import { formatLsn, parseLsn } from "../../src/wal/lsn.ts";
import { run } from "../../tools/process.ts";
import { rotated, RUNS_ALL, shareOf } from "../../tools/rotation.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { atEveryStep, Crash, FAULTS, FaultyDisk } from "./faulty_disk.ts";
import { assertSameSchemas, startShadow } from "./shadow_support.ts";
import { account, assertLines, ORACLE, range, Site } from "./support.ts";

const log = { info: () => {}, warn: () => {} };
const pipe = { write: () => assert.fail("nothing goes to stdout"), pending: undefined };
const insert = (id: number) => `INSERT INTO t VALUES (${id}, repeat('x', ${id}));`;

async function runDaemon(site: Site, job: Job, options: Partial<FollowingOptions> = {}) {
  const { signal } = new AbortController();
  const { conninfo, state: stateDir } = site;
  const daemon = await makeDaemon(job, {
    conninfo,
    stateDir,
    endLsn: "now",
    log,
    signal,
    ...options,
  });
  await daemon.run();
}

function stream(site: Site, options?: Partial<FollowingOptions>) {
  const output = new LineOutput({ format: new Deltaflood({}), pipe, file: site.file });
  return runDaemon(site, new StreamJob({ output, decoding: {} }), options);
}

/** Returns what puts folders back as they are now. */
function keep(...folders: string[]) {
  for (const folder of folders) cpSync(folder, `${folder}.kept`, { recursive: true });
  return () => {
    for (const folder of folders) {
      rmSync(folder, { recursive: true, force: true });
      cpSync(`${folder}.kept`, folder, { recursive: true });
    }
  };
}

testOnOneMajor(
  0,
  "A fault at any step of streaming leaves each line in the file once",
  async (major) => {
    await using site = await Site.create(major, { settings: { wal_keep_size: "64MB" } });
    await stream(site);
    await site.sql(
      `${ORACLE}; ${insert(1)} BEGIN; ${insert(2)} PREPARE TRANSACTION 'p'; ${insert(3)}`,
    );
    const middle = parseLsn(await site.sql("SELECT pg_current_wal_insert_lsn()"));
    await site.sql(`SELECT pg_switch_wal(); ${insert(4)} COMMIT PREPARED 'p';
    ALTER TABLE t ADD c int DEFAULT 5; SELECT pg_switch_wal(); ${insert(5)}`);
    const expected = await account(site.cluster);
    const restore = keep(site.state);
    const { lsn: firstLsn } = cursorIn(site.state)!.progress!.points[0];
    const [older, cut] = [`${site.file}.1`, `${site.file}.cut`];
    for (const fault of shareOf("fault", FAULTS, 0)) {
      const steps = await atEveryStep(fault, () => {
        restore();
        for (const path of [older, cut]) rmSync(path, { force: true });
        Deno.writeTextFileSync(site.file, "");
      }, async () => {
        await stream(site, { endLsn: middle });
        disk.rename(site.file, older);
        await stream(site);
      }, async () => {
        // The slot has never been told of more than the cursor that is left.
        const { lsn } = cursorIn(site.state)!.progress!.points[0];
        const slotLsn = parseLsn(
          await site.sql(
            `SELECT restart_lsn FROM pg_replication_slots WHERE slot_type = 'physical'`,
          ),
        )!;
        assert(slotLsn <= lsn || lsn === firstLsn, `the slot is at ${formatLsn(slotLsn)}`);
        await stream(site);
        const parts = [older, site.file].filter(existsSync).map((path) =>
          Deno.readTextFileSync(path)
        );
        assertLines(parts.join(""), expected);
      });
      assert(steps > 25, `${steps} steps`);
    }
  },
);

testOnOneMajor(
  1,
  "A fault at any step of the set-up leaves no slot without a state",
  async (major) => {
    await using site = await Site.create(major);
    for (const fault of shareOf("fault", FAULTS, 1)) {
      const steps = await atEveryStep(
        fault,
        () => rmSync(site.file, { force: true }),
        () => stream(site),
        async (step) => {
          await stream(site);
          await site.sql(insert(step));
          await stream(site);
          assert.deepEqual(site.ids(), [step]);
          await drop({ stateDir: site.state, log });
          assert.equal(
            await site.sql("DELETE FROM t; SELECT count(*) FROM pg_replication_slots"),
            "0",
          );
        },
      );
      assert(steps > 15, `${steps} steps`);
    }
  },
);

testOnOneMajor(3, "A fault at any step of filtering leaves the same segments", async (major) => {
  await using site = await Site.create(major, { settings: { wal_keep_size: "64MB" } });
  const outDir = `${site.cluster.folder}/filtered`;
  const filter = (endLsn?: bigint) =>
    runDaemon(site, filterJob({ outDir, pipe, manifest: false, force: false, keepToast: false }), {
      slot: false,
      endLsn: endLsn ?? "now",
    });
  await filter();
  const restore = keep(site.state, outDir);
  await site.sql(
    range(1, 2).map((id) =>
      `SELECT pg_logical_emit_message(true, '', repeat('x', 1100000));
    CREATE TABLE t${id} ();`
    ).join(""),
  );
  const end = parseLsn(await site.sql("SELECT pg_switch_wal()"))! + 0xfffffn & ~0xfffffn;
  const sums = async () => (await run("sh", ["-c", "md5sum $(ls -A)"], { cwd: outDir })).stdout;
  await filter(end - 1n);
  const expected = await sums();
  assert.equal(expected.match(/ [0-9A-F]{24}$/gm)?.length, 3);
  for (const fault of shareOf("fault", FAULTS, 2)) {
    const steps = await atEveryStep(fault, restore, () => filter(end - 1n), async () => {
      await filter(end - 1n);
      assert.equal(await sums(), expected);
    });
    assert(steps > 25, `${steps} steps`);
  }
});

testOnOneMajor(
  2,
  "A fault at any step of feeding the shadow, or amid its copy, does it no harm",
  async (major) => {
    await using site = await Site.create(major);
    const shadow = () => runDaemon(site, shadowJob({ pgBin: site.cluster.bin, pgUser: "nobody" }));
    const fault = rotated("fault", FAULTS, RUNS_ALL ? major : 3);
    for (const step of [40, 3000]) {
      using _faulty = new FaultyDisk(fault, step);
      await assert.rejects(
        shadow(),
        (error: Crash & { code?: string }) => error instanceof Crash || error.code === "IO_FAILED",
      );
    }
    await shadow();
    let count = 0;
    const change = () => site.sql(`CREATE TABLE t${count++} (); SELECT pg_switch_wal()`);
    const steps = await atEveryStep(fault, change, shadow, shadow);
    assert(steps > 25, `${steps} steps`);
    await using daemon = startShadow(site);
    await assertSameSchemas(site, daemon);
  },
);
