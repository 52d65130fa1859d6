// The preflight, the state folder, `status`, `drop` and `--metrics`.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { run } from "../../tools/process.ts";
import { walsieve } from "../support/cli.ts";
import { newestMajor, testOnOneMajor } from "../support/majors.ts";
import { Running, Site, standbyOf } from "./support.ts";

const slotsOf = (site: Site) =>
  site.sql("SELECT string_agg(slot_name, ',') FROM pg_replication_slots");

testOnOneMajor(
  1,
  "The preflight lists all that is wrong, and its fixes are enough",
  async (major) => {
    await using site = await Site.create(major, {
      settings: { wal_level: "replica", full_page_writes: "off", max_replication_slots: 1 },
    });
    const hba = `${site.cluster.data}/pg_hba.conf`;
    Deno.writeTextFileSync(hba, "local all postgres trust\nlocal all all scram-sha-256\n");
    await site.sql(`CREATE ROLE "c d" LOGIN PASSWORD 'se cret';
    SELECT pg_create_physical_replication_slot('taken'), pg_reload_conf()`);
    site.conninfo += " user='c d' password='se cret'";
    const { code, stderr } = await site.attempt();
    assert.equal(code, 1);
    assert.equal(stderr.match(/^ {2}\d\. .*\n {5}fix: /gm)?.length, 4, stderr);
    for (
      const topic of [/pg_hba\.conf/, /full_page_writes/, /REPLICATION/, /max_replication_slots/]
    ) {
      assert.match(stderr, topic);
    }
    await site.sql(
      `${stderr.match(/ALTER .*;/g)!.join("")} SELECT pg_drop_replication_slot('taken')`,
    );
    Deno.writeTextFileSync(hba, "local replication all scram-sha-256\n", { append: true });
    await site.cluster.stop();
    await site.cluster.start();
    // This role cannot read files, so the seed comes by BASE_BACKUP, and with no slot to spare.
    const log = await site.catchUp();
    assert.match(log, /SNAPSHOT_SLOW/);
    await site.sql("INSERT INTO t VALUES (1)");
    await site.catchUp();
    assert.deepEqual(site.ids(), [1]);
    assert.equal(
      (await run("grep", ["-r", "cret", site.state], { check: false })).stdout.match(
        /se.?.?.?cret/,
      ),
      null,
    );
    assert.doesNotMatch(stderr + log, /cret/);
    const status = await walsieve(["status", "--state", site.state]);
    assert.match(status.stderr, /warning SOURCE_AUTHENTICATION: .*asks for a password/);
    const drop = (env = {}) => walsieve(["drop", "--state", site.state], { env });
    assert.match((await drop()).stderr, /SOURCE_AUTHENTICATION[^]*--keep-slot/);
    assert(existsSync(site.state));
    assert.equal((await drop({ PGPASSWORD: "se cret" })).code, 0);
    assert.equal(await slotsOf(site), "");
    assert(!existsSync(site.state));
  },
);

Deno.test("A first run that fails leaves no slot behind", async () => {
  await using site = await Site.create(newestMajor, { settings: { wal_level: "replica" } });
  await using standby = await standbyOf(site.cluster);
  site.conninfo = standby.conninfo();
  assert.match((await site.attempt("-o", "tables=none")).stderr, /Created .*slot[^]*TABLE_UNKNOWN/);
  assert.equal(await standby.sql("SELECT count(*) FROM pg_replication_slots"), "0");
  await site.sql("ALTER SYSTEM SET full_page_writes = off; SELECT pg_reload_conf()");
  site.conninfo = site.cluster.conninfo("nowhere");
  assert.match(
    (await site.attempt()).stderr,
    /1\. .*"nowhere" does not exist[^]*2\. .*full_page_writes/,
  );
  assert.match((await site.attempt("--file", `${site.file}/x`)).stderr, /3\. Cannot .*out.tsv/);
  site.conninfo = `host=${site.state}`;
  assert.equal(await site.start().exited, 1);
});

Deno.test("A first run that is stopped before it is ready names the slot that it leaves", async () => {
  await using site = await Site.create(newestMajor);
  await site.sql("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'older'");
  await using daemon = site.start();
  await daemon.sees("slot");
  await daemon.stop();
  assert.match(daemon.log, new RegExp(`Slot ${await slotsOf(site)} keeps WAL.*walsieve drop`));
});

Deno.test("The state folder is private, locked, checked and tied to its options", async () => {
  await using site = await Site.create(newestMajor);
  Deno.mkdirSync(site.state, { mode: 0o755 });
  Deno.writeTextFileSync(`${site.state}/notes`, "");
  assert.match((await site.attempt()).stderr, /STATE_INVALID.*holds notes/);
  Deno.removeSync(`${site.state}/notes`);
  await using daemon = site.start("--no-slot");
  await daemon.sees("ready");
  assert.equal(await slotsOf(site), "");
  assert.match((await site.attempt("--state", `${site.state}2`)).stderr, /has locked the file/);
  assert.equal((await run("find", [site.state, "-perm", "/077"])).stdout, "");
  assert.match((await site.attempt()).stderr, /STATE_LOCKED/);
  assert.match((await walsieve(["drop", "--state", site.state])).stderr, /STATE_LOCKED/);
  await daemon.stop();
  assert.match((await site.attempt("--slot", "s")).stderr, /STATE_INVALID.*with --no-slot/);
  assert.match((await walsieve(site.args("filter"))).stderr, /STATE_INVALID.*walsieve stream/);
  const { conninfo } = site;
  site.conninfo = site.cluster.conninfo("template1");
  assert.match((await site.attempt()).stderr, /STATE_INVALID.*for database postgres/);
  site.conninfo = conninfo;
  const path = `${site.state}/cursor`;
  const bytes = Deno.readFileSync(path);
  for (
    const [at, problem] of [[16, /version 2, found "walsieve cursor 3"/], [
      60,
      /wrong checksum/,
    ]] as const
  ) {
    Deno.writeFileSync(path, bytes.with(at, bytes[at] ^ 1));
    assert.match((await site.attempt()).stderr, problem);
  }
  Deno.writeFileSync(path, bytes);
  Deno.writeTextFileSync(`${site.state}/notes`, "");
  assert.equal((await walsieve(["drop", "--state", site.state])).code, 0);
  assert.deepEqual(Array.from(Deno.readDirSync(site.state), ({ name }) => name), ["notes"]);
  for (const command of ["status", "drop"]) {
    assert.match(
      (await walsieve([command, "--state", site.state])).stderr,
      /STATE_INVALID.*found none/,
    );
  }
});

Deno.test("status, metrics and the health check follow the source down and up", async () => {
  await using site = await Site.create(newestMajor);
  await using daemon = new Running(site.args("stream", "--file", site.file, "--metrics", "0"));
  const [base] = /http:\/\/127\.0\.0\.1:\d+/.exec((await daemon.sees("metrics")).message)!;
  const get = async (path: string) => {
    const response = await fetch(base + path);
    return `${response.status} ${await response.text()}`;
  };
  await daemon.sees("ready");
  assert.match(await get("/health"), /^200 /);
  assert.match(await get("/"), /^404 /);
  await site.sql("INSERT INTO t VALUES (1)");
  await daemon.reaches(
    "the count",
    async () => /^walsieve_transactions_total 1$/m.test(await get("/metrics")),
  );
  assert.match(await get("/metrics"), /^# TYPE walsieve_lag_bytes gauge\nwalsieve_lag_bytes \d+$/m);
  const { running, pid, slot } = await site.status();
  assert.deepEqual([running, pid, slot], [true, daemon.child.pid, await slotsOf(site)]);
  await site.cluster.stop();
  await daemon.sees("SOURCE_RETRY");
  assert.match(await get("/health"), /^503 .*connecting/);
  await site.cluster.start();
  await daemon.reaches("health", async () => (await get("/health")).startsWith("200"));
  assert.match(await get("/metrics"), /^walsieve_reconnects_total 1$/m);
  await daemon.stop();
  await site.sql("INSERT INTO t SELECT generate_series(2, 10000)");
  const stopped = await site.status();
  const retained = "SELECT pg_current_wal_flush_lsn() - restart_lsn FROM pg_replication_slots";
  assert(!stopped.running && stopped.lag_bytes > 1e6);
  assert(Math.abs(stopped.retained_bytes - Number(await site.sql(retained))) < 1000);
  assert.match(
    (await walsieve(["status", "--state", site.state])).stdout,
    /^Retained WAL +1\.\d MB$/m,
  );
});
