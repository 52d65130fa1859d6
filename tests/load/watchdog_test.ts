// A load gives way to the source, and gets through in the end.

import assert from "node:assert/strict";
import type { Warning } from "../../src/base/errors.ts";
import { openSnapshot } from "../../src/load/load_session.ts";
import { Watchdog } from "../../src/load/watchdog.ts";
import { pause } from "../../src/base/waiting.ts";
import type { Connection } from "../../src/pg/connection.ts";
import { copyOut } from "../../src/pg/copy_out.ts";
import { withLevel } from "../destinations/levels.ts";
import { idsIn, range, Running, Site } from "../run/support.ts";
import { open } from "../pg/support.ts";
import { testOnOneMajor } from "../support/majors.ts";

const FILL = "INSERT INTO t SELECT n, repeat('x', 900) FROM generate_series(1, 20000) n";

testOnOneMajor(
  0,
  "The watchdog ends a load that stalls or blocks, and no other",
  async (major) => {
    await using site = await Site.create(major, withLevel(major));
    await site.sql(`${FILL}; CREATE ROLE reader LOGIN; GRANT SELECT ON t TO reader`);
    const oid = Number(await site.sql("SELECT 't'::regclass::oid"));
    const limits = { blocking: 1, stalled: 2 };
    const warnings: Warning[] = [];
    /** Copies the table under a watchdog, and returns whether that ended the load. */
    const load = async (visit: (count: number) => Promise<void> | undefined) => {
      await using session = await open(`${site.conninfo} user=reader`);
      await using watcher = await open(`${site.conninfo} user=reader`);
      await openSnapshot(session, [oid], () => {});
      const watchdog = new Watchdog(watcher, limits, (warning) => warnings.push(warning));
      await watchdog.start(session);
      let count = 0;
      const copying = copyOut(session, "COPY public.t TO STDOUT", () => visit(++count));
      const isCutShort = await copying.then(() => false, () => true);
      await session.close();
      assert.equal(await watchdog.hasEndedLoad(), isCutShort);
      return isCutShort;
    };
    const stallUntil = (wait: () => Promise<unknown>) => (count: number) =>
      count === 1 ? wait().then(() => {}) : undefined;

    assert.equal(await load((count) => count % 500 === 0 ? pause(100) : undefined), false);
    const isReleased = `SELECT NOT EXISTS (SELECT FROM pg_locks WHERE relation = ${oid})`;
    assert(await load(stallUntil(() => site.cluster.waitFor(isReleased))));
    assert.deepEqual(limits, { blocking: 1, stalled: 4 });
    // This waits for the snapshot, and not for a lock on the table.
    assert(await load(stallUntil(() => site.sql("CREATE INDEX CONCURRENTLY ON t (id)"))));
    assert.deepEqual(limits, { blocking: 2, stalled: 4 });
    assert.deepEqual(warnings.map(({ code }) => code), ["LOAD_RETRY", "LOAD_RETRY"]);

    // A limit does not grow past its maximum. The stand-in reports at once that one was reached.
    const capped = { blocking: 20, stalled: 480 };
    for (const reached of ["blocking", "stalled"]) {
      const ended = { query: () => Promise.resolve([[reached]]) } as unknown as Connection;
      await using session = await open(site.conninfo);
      const watchdog = new Watchdog(ended, capped, (warning) => warnings.push(warning));
      await watchdog.start(session);
      assert(await watchdog.hasEndedLoad());
      assert.deepEqual(capped, { blocking: 20, stalled: 480 });
      assert.match(warnings.at(-1)!.message, /limit of (20 s. Hold off DDL|480 s. Make the)/);
    }

    // A load does not go on without its watchdog.
    for (const interrupt of ["pg_terminate_backend", "pg_cancel_backend"]) {
      limits.stalled = 60;
      assert(
        await load(stallUntil(async () => {
          await site.cluster.waitFor(`SELECT bool_or(${interrupt}(pid)) FROM pg_stat_activity
            WHERE query LIKE 'DO $walsieve%' AND state = 'active'`);
          await site.cluster.waitFor(isReleased);
        })),
      );
      assert.match(warnings.pop()!.message, /watches it was interrupted.*exempt walsieve's role/);
    }

    // A restart of the source is not blamed on a job.
    const restarts = { fast: /A restart .* needs no remedy/, immediate: /can be reached$/ };
    for (const [mode, advice] of Object.entries(restarts)) {
      await using session = await open(site.conninfo);
      await using watcher = await open(site.conninfo);
      const watchdog = new Watchdog(watcher, limits, (warning) => warnings.push(warning));
      await watchdog.start(session);
      await site.cluster.stop(mode as keyof typeof restarts);
      await site.cluster.start();
      assert(await watchdog.hasEndedLoad());
      assert.match(warnings.pop()!.message, advice);
    }

    await site.sql("REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC");
    assert.equal(await load(() => undefined), false);
    assert.equal(warnings.at(-1)!.code, "LOAD_UNWATCHED");
  },
);

testOnOneMajor(
  3,
  "DDL gets past the load of a stopped process, which begins again",
  async (major) => {
    await using site = await Site.create(major, withLevel(major, { segmentMegabytes: 16 }));
    await site.sql(FILL);
    const options = ["--initial-load", "--endpos", "now"];
    await using daemon = new Running(site.args("stream", ...options));
    await site.cluster.waitFor("SELECT bytes_processed > 1e6 FROM pg_stat_progress_copy");
    daemon.child.kill("SIGSTOP");
    await site.sql("SET lock_timeout = '20s'; ALTER TABLE t DROP body; DELETE FROM t WHERE id > 3");
    daemon.child.kill("SIGCONT");
    const output = await new Response(daemon.child.stdout).text();
    assert.equal(await daemon.exited, 0, daemon.log);
    await daemon.sees("LOAD_RETRY");
    // Each attempt starts with a truncate, and the last has the rows as they are now.
    const [, first, second] = output.split(/^.*\ttruncate\b.*\n/m);
    assert(idsIn(first).length > 3);
    assert.deepEqual(idsIn(second), range(1, 3));
  },
);
