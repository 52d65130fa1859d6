// The fence: what it holds back, and how far it lets the shadow go.

import assert from "node:assert/strict";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Running } from "../run/support.ts";
import { readRecord, sealed, writeRecord } from "../support/wal_format.ts";
import { KEEPS_WAL, rows, spreadFrom, table, ToastSite, TOUCH } from "./support.ts";

const test = spreadFrom(2);

const GENERIC_RMGR = 20;
const RMID_OFFSET = 17;

/**
 * Commits a value that is too large for a window of 1 MB. The next update that needs the shadow then
 * forces a checkpoint, which releases all that the fence allows. The commit opens a new segment, so
 * that it is read in one batch with what follows.
 */
const FORCE_RELEASE =
  "BEGIN; INSERT INTO u VALUES (1, 0, big(13000)); SELECT FROM pg_switch_wal(); COMMIT;";
const SMALL_WINDOW = ["--toast-window", "1"];
const UNTIL_NOW = [...SMALL_WINDOW, "--endpos", "now"];

/** Asserts that the shadow was asked while the fence stood between two LSNs, with more WAL stored. */
function assertHeld(firings: Record<string, string>[], from: string, to: string, stored = to) {
  const isHeld = (firing: Record<string, string>) => {
    const released = parseLsn(firing.released)!;
    return parseLsn(from)! < released && released < parseLsn(to)! &&
      parseLsn(firing.stored)! >= parseLsn(stored)!;
  };
  assert(firings.some(isHeld), JSON.stringify({ from, to, stored, firings }));
}

test("A value whose id is reused at equal size is still the old one", async (setting) => {
  await using site = await ToastSite.with(
    setting,
    `${table()} ${table("u")} INSERT INTO t VALUES (1, 0, big(100, 'old'))`,
  );
  const toast = await site.sql("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'");
  const stored = `SELECT chunk_id, sum(length(chunk_data)) FROM ${toast} GROUP BY 1`;
  const before = await site.sql(stored);
  await site.cluster.stop();
  // The value in `u` takes the first OID, and the new one in `t` the second.
  await site.cluster.tool("pg_resetwal", ["-o", `${parseInt(before) - 1}`, site.cluster.data]);
  await site.cluster.start();
  await site.catchUp();
  await site.sql(FORCE_RELEASE);
  const start = await site.lsn();
  await site.sql(`${TOUCH} DELETE FROM t; VACUUM t`);
  const vacuumed = await site.lsn();
  await site.sql("INSERT INTO t VALUES (2, 0, big(100, 'new'))");
  const reused = await site.lsn();
  await site.sql(TOUCH);
  assert.equal(await site.sql(stored), before);

  await using daemon = site.startWith(["eager shadow"], "0/0", ...UNTIL_NOW);
  assert.equal(await daemon.exited, 0, daemon.log);
  await site.compare();
  await site.assertFenced();
  // Only the fence kept the new value from the shadow.
  assertHeld(daemon.firings("eager shadow"), start, vacuumed, reused);
});

test("The shadow runs ahead of the cursor, up to the first reclaiming record", async (setting) => {
  await using site = await ToastSite.with(setting, table() + table("u") + rows(1), KEEPS_WAL);
  const [heap] = await site.toastFiles();
  await site.catchUp();
  await site.sql(FORCE_RELEASE);
  const start = await site.lsn();
  await site.sql(`${TOUCH} DELETE FROM t`);
  const deleted = parseLsn(await site.lsn())!;
  await site.sql(`VACUUM (TRUNCATE false) t; ${rows(2)}`);
  const prune = (await site.waldump(start)).find(({ text }) =>
    text.startsWith("PRUNE") && text.includes(`${heap.slice("base".length)} `)
  )!;
  await using killed = site.startWith(["kill when ahead"], "0/0", ...SMALL_WINDOW);
  assert.equal(await killed.exited, 137, killed.log);
  const { doneLsn, outputs: { shadow } } = site.progress;
  assert(doneLsn < deleted && deleted <= shadow!.releasedLsn);
  assert.equal(shadow!.releasedLsn, prune.lsn);
  await site.assertFenced();

  await site.refuses(
    /STATE_INVALID: The shadow has run ahead of the cursor/,
    "--toast-reader",
    "sql",
  );
  await using daemon = site.startWith(["eager shadow"], "0/0", "--endpos", "now");
  assert.equal(await daemon.exited, 0, daemon.log);
  await site.compare();
  await site.sql(TOUCH);
  await site.catchUp("--toast-reader", "sql");
  await site.compare();
}, "module");

test("A stalled consumer holds a vacuum back, and a kill then loses nothing", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1, 600));
  const toast = await site.sql("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'");
  await using stalled = new Running(site.args("stream", "--file", "-", ...site.flags));
  await stalled.sees("ready");
  const before = parseLsn(await site.lsn())!;
  await site.sql(`${TOUCH} DELETE FROM t; VACUUM t`);
  const end = parseLsn(await site.sql("SELECT pg_current_wal_flush_lsn()"))!;
  // A reader that has been held up for long asks the source where it is.
  await stalled.reaches("the stall", () => {
    const { toast, source_lsn } = site.published;
    return toast!.fetched_values! > 0 && parseLsn(source_lsn!)! >= end;
  });
  assert(site.progress.outputs.toast!.reclaimLsn < before);
  assert.equal(await site.shadowSql(`SELECT count(DISTINCT chunk_id) FROM ${toast}`), "600");
  await stalled.kill();
  await site.catchUp();
  await site.compare();
  assert(site.progress.outputs.toast!.reclaimLsn > before);
  await site.assertFenced();
});

for (const closing of ["DROP DATABASE shop", "ALTER DATABASE shop ALLOW_CONNECTIONS false"]) {
  for (const reader of ["sql", "module"] as const) {
    test(`An update is printed whole although ${closing} follows`, async (setting) => {
      await using site = await ToastSite.with(setting, table() + table("u") + rows(1));
      await site.catchUp();
      await site.sql(FORCE_RELEASE);
      const start = await site.lsn();
      const body = await site.sql(`${TOUCH} SELECT body FROM t`);
      await site.cluster.sql(closing);
      const closed = await site.cluster.sql("SELECT pg_current_wal_flush_lsn()");
      const fault = "eager shadow, new sessions";
      await using daemon = site.startWith([fault], "0/0", ...UNTIL_NOW);
      await daemon.exited;
      const updates = site.takeRows().filter(({ _table }) => _table === "t");
      assert.deepEqual(updates.map((row) => row.body === body), [true], daemon.log);
      assertHeld(daemon.firings(fault), start, closed, start);
      assert.equal(/DATABASE_DROPPED/.test(daemon.log), closing.startsWith("DROP"), daemon.log);
    }, reader);
  }
}

test("A record of an unlisted kind on TOAST storage stops the run", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1), KEEPS_WAL);
  const [heap] = await site.toastFiles();
  await site.catchUp();
  await site.sql("SELECT pg_switch_wal(); CHECKPOINT");
  const start = await site.lsn();
  const name = await site.sql(`${rows(2)} ${TOUCH} SELECT pg_walfile_name(pg_switch_wal())`);
  const chunk = (await site.waldump(start, "-r", "Heap"))
    .find(({ text }) => text.includes(`${heap.slice("base".length)} `))!;

  // In the source's own WAL, the record is made to look like one that an extension wrote.
  await site.cluster.stop();
  const path = `${site.cluster.data}/pg_wal/${name}`;
  const sound = Deno.readFileSync(path);
  const edited = sound.slice();
  writeRecord(edited, chunk.lsn, sealed(readRecord(sound, chunk).with(RMID_OFFSET, GENERIC_RMGR)));
  Deno.writeFileSync(path, edited);
  await site.cluster.start();
  await site.refuses(/WAL_UNKNOWN_RECORD: .*on a TOAST table, found Generic/);
  assert(site.progress.outputs.shadow!.releasedLsn <= chunk.lsn);

  Deno.writeFileSync(path, sound);
  await site.catchUp();
  await site.compare();
});
