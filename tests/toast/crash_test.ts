// A kill at each point between saving the cursor and publishing a segment, and the start after it.

import assert from "node:assert/strict";
import { cpSync, existsSync } from "node:fs";
import { namesIn } from "../../src/fs/files.ts";
import { stopLeftovers } from "../../src/destinations/shadow/shadow.ts";
import { connect } from "../../src/pg/connection.ts";
import { writeCursor } from "../../src/run/cursor.ts";
import { cursorIn } from "../../src/run/state_folder.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { parseSegmentName } from "../../src/wal/segment_name.ts";
import type { Fault } from "./faulty_main.ts";
import { KEEPS_WAL, rows, spreadFrom, table, ToastSite, TOUCH } from "./support.ts";

const test = spreadFrom(5);

const SEGMENT_BYTES = 2 ** 20;

function segmentsIn(site: ToastSite, folder: "archive" | "staged") {
  const path = `${site.state}/shadow/${folder}`;
  return namesIn(path).filter((name) => /^[0-9A-F]{24}$/.test(name)).sort().map((name) => ({
    path: `${path}/${name}`,
    endLsn: parseSegmentName(name, SEGMENT_BYTES).lsn + BigInt(SEGMENT_BYTES),
  }));
}

/** The whole segments that are released and not yet published. */
function dueSegments(site: ToastSite) {
  const { releasedLsn } = site.progress.outputs.shadow!;
  return segmentsIn(site, "staged").filter(({ endLsn }) => endLsn <= releasedLsn);
}

/** Has a run killed while it reads an update, a vacuum of its values and a few more segments. */
async function crash(site: ToastSite, fault: Fault) {
  await site.sql(rows(1, 80));
  await site.catchUp();
  await site.compare();
  await site.sql(`${TOUCH} DELETE FROM t`);
  const vacuumLsn = await site.lsn();
  await site.sql(`VACUUM t; ${rows(81, 280)} ${TOUCH} TRUNCATE t`);
  const endLsn = await site.sql("SELECT pg_current_wal_flush_lsn()");
  await using daemon = site.startWith([fault], fault.includes("cursor") ? vacuumLsn : endLsn);
  assert.equal(await daemon.exited, 137, daemon.log);

  await site.assertFenced();
  const { releasedLsn } = site.progress.outputs.shadow!;
  for (const { path, endLsn } of segmentsIn(site, "archive")) {
    assert(endLsn <= releasedLsn, `${path} is not wholly released`);
    assert.equal(Deno.statSync(path).size, SEGMENT_BYTES);
  }
  return { vacuumLsn: parseLsn(vacuumLsn)!, releasedLsn };
}

/** How far the WAL goes that the shadow of a killed run has been given, by any path. */
async function receivedLsn(site: ToastSite) {
  const query = "SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())";
  return parseLsn(await site.shadowSql(query))!;
}

async function recover(site: ToastSite) {
  await site.catchUp();
  await site.compare();
  await site.assertFenced();
  assert.deepEqual(dueSegments(site), []);
  assert.deepEqual(namesIn(`${site.state}/shadow/staged`).filter((name) => name.length > 24), []);
}

test("A kill at any point of a release keeps the fence, and loses no value", async (setting, t) => {
  await using site = await ToastSite.with(setting, table());
  await site.catchUp();

  await t.step("before the cursor is durable, the record is withheld", async () => {
    const { vacuumLsn, releasedLsn } = await crash(site, "kill before the cursor");
    assert(site.progress.outputs.toast!.reclaimLsn < vacuumLsn);
    assert(await receivedLsn(site) <= releasedLsn);
    await recover(site);
  });

  await t.step("after that and before the release, the next run releases it", async () => {
    const { vacuumLsn } = await crash(site, "kill after the cursor");
    const { reclaimLsn } = site.progress.outputs.toast!;
    assert(reclaimLsn > vacuumLsn && await receivedLsn(site) <= reclaimLsn);
    await recover(site);
  });

  await t.step("after the release, the next run publishes", async () => {
    const { releasedLsn } = await crash(site, "kill after the release");
    assert.equal(await receivedLsn(site), releasedLsn);
    assert(dueSegments(site).length >= 3);
    for (const { path } of dueSegments(site)) assert(existsSync(`${path}.json`));
    await recover(site);
  });

  await t.step("in the publication, a segment is whole or absent", async () => {
    await crash(site, "kill in the publication");
    const [due] = dueSegments(site);
    assert.equal(segmentsIn(site, "archive").at(-1)!.endLsn + BigInt(SEGMENT_BYTES), due.endLsn);
    await recover(site);
  });
});

test("Staged manifests are checked or rebuilt, and a damaged segment is refused", async (setting) => {
  await using site = await ToastSite.with(setting, table());
  await site.catchUp();
  await crash(site, "kill after the release");
  const [first, second, third] = dueSegments(site).map(({ path }) => path);
  const sound = Deno.readFileSync(second);
  Deno.writeFileSync(second, sound.with(SEGMENT_BYTES / 2 + 100, ~sound[SEGMENT_BYTES / 2 + 100]));
  await site.refuses(/STATE_INVALID: .*expected the checksum in its manifest/);
  Deno.removeSync(`${second}.json`);
  await site.refuses(/STATE_INVALID: .*expected whole records/);
  Deno.writeFileSync(second, sound.subarray(0, SEGMENT_BYTES / 2));
  await site.refuses(/STATE_INVALID: The shadow's WAL is damaged/);
  Deno.writeFileSync(second, sound);

  const manifest = JSON.parse(Deno.readTextFileSync(`${first}.json`));
  Deno.writeTextFileSync(`${first}.json`, JSON.stringify({ ...manifest, crc32c: undefined }));
  Deno.writeTextFileSync(`${third}.json`, '{"format_version":');
  await recover(site);
});

test("A shadow that is beyond the cursor is refused", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1), {
    ...KEEPS_WAL,
    segmentMegabytes: 16,
  });
  await site.catchUp();
  const older = `${site.cluster.folder}/older`;
  const copy = (from: string, to: string) => {
    for (const name of namesIn(from).filter((name) => /^(cursor|mirror-)/.test(name))) {
      cpSync(`${from}/${name}`, `${to}/${name}`);
    }
  };
  copy(site.state, older);
  await using daemon = site.start();
  await daemon.sees("ready");
  await site.sql(`${TOUCH} DELETE FROM t; VACUUM t`);
  await site.replayed(daemon);
  await daemon.kill();
  copy(older, site.state);
  await site.refuses(/STATE_INVALID: The shadow is beyond the cursor/);
});

test("A first run that is killed after the copy keeps the backup's checkpoint", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1) + table("u"));
  // With so many subtransactions, any other checkpoint would be left out.
  const open = await connect(site.conninfo);
  try {
    await open.query(`BEGIN; DO $$ BEGIN FOR i IN 1..80 LOOP
      BEGIN INSERT INTO public.mark VALUES (0); EXCEPTION WHEN others THEN NULL; END; END LOOP; END $$`);
    await using killed = site.startWith(["kill after the copy"]);
    assert.equal(await killed.exited, 137, killed.log);
    await stopLeftovers(`${site.state}/shadow`);
    // None of that cursor's WAL was sent. A destination that lagged would have left it all unreleased.
    const cursor = cursorIn(site.state)!;
    const { shadow } = cursor.progress!.outputs;
    Object.assign(shadow!, { releasedLsn: shadow!.startLsn });
    await writeCursor(`${site.state}/cursor`, cursor);
    await open.query("COMMIT; CHECKPOINT");
  } finally {
    await open.close();
  }
  await using daemon = site.start();
  await daemon.sees("ready");
  await site.sql(TOUCH);
  await site.drain(daemon);
  await site.compare();
});
