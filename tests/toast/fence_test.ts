// The fence: what it holds back, how far it lets the shadow go, and what happens without it.

import assert from "node:assert/strict";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Running } from "../run/support.ts";
import { KEEPS_WAL, rows, type Setting, spreadFrom, table, ToastSite, TOUCH } from "./support.ts";

const test = spreadFrom(2);

/** An update keeps a value, and then another value of the same size takes its id. */
async function reuseValueId(setting: Setting) {
  const site = await ToastSite.with(
    setting,
    `${table()} INSERT INTO t VALUES (1, 0, big(100, 'old'))`,
  );
  try {
    const toast = await site.sql(
      "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'",
    );
    const stored = `SELECT chunk_id, sum(length(chunk_data)) FROM ${toast} GROUP BY 1`;
    const before = await site.sql(stored);
    await site.cluster.stop();
    await site.cluster.tool("pg_resetwal", ["-o", before.split("|")[0], site.cluster.data]);
    await site.cluster.start();
    await site.catchUp();
    await site.sql(
      `${TOUCH} DELETE FROM t; VACUUM t; INSERT INTO t VALUES (2, 0, big(100, 'new')); ${TOUCH}`,
    );
    assert.equal(await site.sql(stored), before);
    return site;
  } catch (error) {
    await site[Symbol.asyncDispose]();
    throw error;
  }
}

test("A value whose id is reused at equal size is still the old one", async (setting) => {
  await using site = await reuseValueId(setting);
  await using daemon = site.startWith(["eager shadow"], "0/0", "--endpos", "now");
  assert.equal(await daemon.exited, 0, daemon.log);
  await site.compare();
  await site.assertFenced();
});

test("With the fence off, that same test gets the wrong value and no error", async (setting) => {
  await using site = await reuseValueId(setting);
  await using daemon = site.startWith(["eager shadow", "no fence"], "0/0", "--endpos", "now");
  assert.equal(await daemon.exited, 0, daemon.log);
  const newSum = await site.sql("SELECT md5(body) FROM t");
  await assert.rejects(site.compare(), ({ actual }: { actual: Record<string, string[]> }) => {
    assert.deepEqual(actual["t 1"], [`t 1 update 1 ${newSum}`]);
    return true;
  });
});

test("The shadow runs ahead of the cursor, up to the first reclaiming record", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1), KEEPS_WAL);
  const [heap] = await site.toastFiles();
  await site.catchUp();
  const start = await site.lsn();
  await site.sql(`${TOUCH} DELETE FROM t`);
  const deleted = parseLsn(await site.lsn())!;
  await site.sql(`VACUUM (TRUNCATE false) t; ${rows(2)}`);
  const prune = (await site.waldump(start)).find(({ text }) =>
    text.startsWith("PRUNE") && text.includes(`${heap.slice("base".length)} `)
  )!;
  await using killed = site.startWith(["eager shadow", "kill when ahead"]);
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
      await using site = await ToastSite.with(setting, table() + rows(1));
      await site.catchUp();
      const body = await site.sql(`${TOUCH} SELECT body FROM t`);
      await site.cluster.sql(closing);
      await using daemon = site.startWith(["eager shadow", "late login"], "0/0", "--endpos", "now");
      await daemon.exited;
      assert.deepEqual(site.takeRows().map((row) => row.body === body), [true], daemon.log);
      assert.equal(/DATABASE_DROPPED/.test(daemon.log), closing.startsWith("DROP"), daemon.log);
    }, reader);
  }
}

test("A record of an unlisted kind on TOAST storage stops the run", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1));
  await site.catchUp();
  const before = parseLsn(await site.lsn())!;
  await site.sql(rows(2) + TOUCH);
  await using daemon = site.startWith(["strange record"], "0/0", "--endpos", "now");
  assert.equal(await daemon.exited, 1);
  assert.match(
    (await daemon.sees("WAL_UNKNOWN_RECORD")).message,
    /on a TOAST table, found Generic/,
  );
  assert(site.progress.outputs.shadow!.releasedLsn <= before + 1024n);
  assert.deepEqual(site.takeRows(), []);
  await site.catchUp();
  await site.compare();
});
