// Faults that users of similar tools have met with long values.

import assert from "node:assert/strict";
import { md5, rows, spreadFrom, ToastSite } from "./support.ts";

const test = spreadFrom(5);

test("A load is exact amid rewritten values, vacuums and blank pages", async (setting) => {
  await using site = await ToastSite.with(
    setting,
    `CREATE TABLE t (id int PRIMARY KEY, n int, body text); ${rows(1, 100)}`,
  );
  const files = await site.sql(
    "SELECT pg_relation_filepath(unnest('{t, pg_class, pg_attribute}'::regclass[]))",
  );
  const [toast] = await site.toastFiles();
  await site.cluster.stop();
  for (const file of [...files.split("\n"), toast]) {
    Deno.writeFileSync(`${site.cluster.data}/${file}`, new Uint8Array(8192), { append: true });
  }
  await site.cluster.start();
  let isOver = false;
  const working = (async () => {
    for (let round = 0; !isOver; round++) {
      await site.sql(`INSERT INTO t VALUES (${round % 20}, 0, big(512))
        ON CONFLICT (id) DO UPDATE SET body = big(512) || random();
        UPDATE t SET n = n + 1 WHERE id % 20 = ${round * 7 % 20}; VACUUM t; SELECT pg_sleep(0.05)`);
    }
  })();
  await using daemon = site.start("--initial-load");
  try {
    await daemon.sees("ready");
    await daemon.reaches(
      "an update",
      () => Deno.readTextFileSync(site.file).includes("\tupdate\t"),
    );
  } finally {
    isOver = true;
    await working;
  }
  await site.drain(daemon);
  await daemon.stop();
  const [first, ...found] = site.takeRows();
  assert.equal(first._action, "truncate");
  assert(found.some(({ _action }) => _action === "update"));
  const latest = new Map(found.map(({ id, n, body }) => [id, `${id}|${n}|${md5(body)}`]));
  const expected = await site.sql("SELECT id, n, md5(body) FROM t");
  assert.deepEqual([...latest.values()].sort(), expected.split("\n").sort());
});
