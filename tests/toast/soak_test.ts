// Random work and random kills. Each row carries its value's md5, and the source notes every change.

import assert from "node:assert/strict";
import { pause } from "../../src/base/waiting.ts";
import { range } from "../run/support.ts";
import { Random, SEED } from "../support/random.ts";
import { md5, NO_REWRITES, spreadFrom, ToastSite, watch } from "./support.ts";
import { ROWS, TABLES, Workload } from "./workload.ts";

const test = spreadFrom(0);

const ROUNDS = Number(Deno.env.get("WALSIEVE_SOAK_ROUNDS") ?? 9);

for (const salt of [1, 2]) {
  test(`Soak ${salt}: no value is wrong, lost or repeated`, async (setting) => {
    const random = new Random(salt * 100 + setting.major);
    const workload = new Workload(random);
    const script = TABLES.map((name) =>
      `CREATE TABLE ${name} (id int PRIMARY KEY, n int, body text,
         sum text GENERATED ALWAYS AS (md5(body)) STORED); ${watch(name)} ${workload.fill(name)}`
    );
    await using site = await ToastSite.with(setting, script.join(""));
    const start = () => site.start("--toast-window", "1", "--memory", "1", ...NO_REWRITES);
    let daemon = start();
    await using _last = { [Symbol.asyncDispose]: () => daemon[Symbol.asyncDispose]() };
    await daemon.sees("ready");
    for (const round of range(1, ROUNDS)) {
      const working = site.sql(range(1, 40).map(() => workload.next()).join("\n"));
      working.catch(() => {});
      await pause(random.below(600));
      if (round % 3 === 1) await site.crashShadow(daemon);
      await working;
      if (round % 3 === 2) {
        await site.cluster.stop("immediate");
        await site.cluster.start();
      }
      if (round % 3 === 0 || random.chance(30)) {
        assert.equal(daemon.code, undefined, `seed ${SEED}\n${daemon.log}`);
        await daemon[Symbol.asyncDispose]();
        await site.assertFenced();
        daemon = start();
        await daemon.sees("ready");
      }
    }
    await site.sql(
      `${workload.finish()} ${workload.fill("a")} ALTER TABLE a REPLICA IDENTITY DEFAULT;
      VACUUM FULL a; UPDATE a SET n = 0`,
    );
    assert((await site.counts(daemon)).fetched_values >= ROWS);
    await daemon.stop();
    const updates = (await site.compare()).filter(({ _action }) => _action === "update");
    assert(updates.length > 30 * ROUNDS, `${updates.length} updates`);
    assert.deepEqual(updates.filter(({ body, sum }) => md5(body) !== sum).map(({ id }) => id), []);
  });
}
