// Each file in contrib/ is checked by the program that will read it.

import assert from "node:assert/strict";
import { unpackDebian } from "../../tools/debian.ts";
import { aptInstall } from "../../tools/postgres/install.ts";
import { onPath, run } from "../../tools/process.ts";
import { fromRoot } from "../../tools/root.ts";
import { majorFor, Replica } from "../clickhouse/replica.ts";
import { walsieve } from "../support/cli.ts";
import { Scratch } from "../support/fixtures.ts";
import { read, sourcesIn } from "../support/sources.ts";

const encode = (text) => new TextEncoder().encode(text);

Deno.test("systemd finds nothing wrong with the unit", async () => {
  if (!onPath("systemd-analyze")) await aptInstall(["systemd"]);
  using scratch = new Scratch();
  // It looks for the programs that a unit runs.
  const unit = read("contrib/walsieve.service").replace(/^(Exec\w+)=\S+/gm, "$1=/bin/true");
  const folder = scratch.folder({ "walsieve.service": encode(unit) });
  const { stderr } = await run("systemd-analyze", ["verify", `${folder}/walsieve.service`]);
  assert.doesNotMatch(stderr, /walsieve\.service/);
});

/** For each alert, its metric's values by the minute when all is well, and when it must fire. */
const ALERTS = {
  WalsieveDown: ["up", "1+0x70", "0+0x70"],
  WalsieveUnhealthy: ["walsieve_healthy", "1+0x67 0 0 0", "0+0x70"],
  WalsieveRestartPointLost: ["walsieve_restart_point_lost", "0+0x70", "1+0x70"],
  WalsieveRetainsWal: ["walsieve_retained_bytes", "1e8+0x70", "0+1e9x70"],
  WalsieveLagging: ["walsieve_lag_seconds", "1+0x70", "0+60x70"],
  WalsieveTableFailing: ["walsieve_table_failing", "0+0x70", "1+0x70"],
  WalsieveParquetStale: ["walsieve_parquet_stale_tables", "0+0x60 1+0x9", "1+0x70"],
  WalsieveShadowBehind: ["walsieve_shadow_lag_bytes", "1e10-1e7x70", "0+1e7x70"],
  WalsieveShadowCrashing: ["walsieve_shadow_restarts_total", "9+0x70", "0+1x70"],
};

Deno.test("Prometheus fires each alert, and only when it should", async () => {
  const rules = read("contrib/alerts.yml");
  assert.deepEqual(rules.match(/(?<=alert: )\w+/g), Object.keys(ALERTS));
  const served = sourcesIn("src").filter((file) => /(monitor|metrics)\.ts$/.test(file)).map(read);
  for (const name of rules.match(/(?<=walsieve_)\w+/g)!) assert(`${served}`.includes(`"${name}"`));

  const tests = Object.entries(ALERTS).flatMap(([alert, [metric, ...cases]]) =>
    cases.map((values, fires) => ({
      interval: "1m",
      input_series: [{ series: `${metric}{job="walsieve"}`, values }],
      promql_expr_test: [{
        expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: "70m",
        exp_samples: fires ? [{ labels: `{alertname="${alert}"}`, value: 1 }] : [],
      }],
    }))
  );
  using scratch = new Scratch();
  const suite = JSON.stringify({ rule_files: [fromRoot("contrib/alerts.yml")], tests });
  const promtool = `${await unpackDebian("prometheus")}/usr/bin/promtool`;
  await run(promtool, ["test", "rules", `${scratch.folder({ suite: encode(suite) })}/suite`]);
});

Deno.test("the sample configuration passes `check` with each of its destinations", async () => {
  await using replica = await Replica.create(majorFor(0));
  const { cluster, engine } = replica;
  await replica.sql(`CREATE TABLE session (); CREATE TABLE customer (id int PRIMARY KEY, ssn text);
    CREATE TABLE purchase (id int PRIMARY KEY, customer_id int NOT NULL,
      made_at timestamptz NOT NULL, status text NOT NULL)`);
  const sample = read("contrib/walsieve.toml").replaceAll(
    /"\/var\/\S+"/g,
    (path) => JSON.stringify(`${cluster.folder}/${path.replace(/\W/g, "")}`),
  );
  const switched = (off: RegExp, on: RegExp) => sample.replace(on, "$1").replace(off, "#$&");
  const lines = /^(file|format|initial-load) =/gm;
  const variants = [
    [sample, /public\.customer/],
    [switched(lines, /^#(parquet|table|exclude)/gm), /ssn .*excluded/],
    [switched(lines, /^#(?!parquet)([\w[])/gm), /purchases/, "--clickhouse", engine.url("shop")],
  ];
  Deno.writeTextFileSync(`${cluster.folder}/clickhouse.password`, "", { mode: 0o600 });
  for (const [text, expected, ...flags] of variants) {
    const config = `${cluster.folder}/walsieve.toml`;
    Deno.writeTextFileSync(config, text);
    const ends = ["--source", cluster.conninfo(), ...flags];
    const { code, stdout, stderr } = await walsieve(["check", "--config", config, ...ends]);
    assert.equal(code, 0, stdout + stderr);
    assert.match(stdout, expected);
  }
});
