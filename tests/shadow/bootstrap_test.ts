import assert from "node:assert/strict";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { beginBootstrap } from "../../src/destinations/shadow/bootstrap.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { snapshot } from "../catalog/support.ts";
import { testOnOneMajor } from "../support/majors.ts";

testOnOneMajor(2, "A bootstrap whose reader stalls lets go of the source", async (major) => {
  await using source = await Cluster.create(major);
  await source.sql("CREATE ROLE replica LOGIN REPLICATION");
  const mirror = await openMirror((await snapshot(source)).path, { shapes: false });
  const others = `SELECT count(*) FROM pg_stat_activity
    WHERE backend_type IN ('client backend', 'walsender') AND pid <> pg_backend_pid()`;
  // The superuser reads files through SQL, and the other role takes a BASE_BACKUP.
  for (const user of ["postgres", "replica"]) {
    const bootstrap = await beginBootstrap({
      conninfo: `${source.conninfo()} user=${user}`,
      folder: `${source.folder}/shadow`,
      account: undefined,
      mirror,
      kept: {},
      onWarning: () => {},
      timeoutMilliseconds: 200,
    });
    await assert.rejects(bootstrap.copied, { code: "SOURCE_CONNECTION" });
    await source.waitFor(`SELECT (${others}) = 0`);
  }
});
