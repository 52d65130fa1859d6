// `stream --clickhouse`: catching up, the initial load, and the delay while it keeps up.

import { formatTable } from "../../src/base/wording.ts";
import { pause } from "../../src/base/waiting.ts";
import { connect } from "../../src/pg/connection.ts";
import { Engine } from "../clickhouse/engine.ts";
import { Cluster } from "../postgres/cluster.ts";
import { run } from "../process.ts";
import { daemon, Follower, percentile } from "./follower.ts";
import type { Bench } from "./subjects.ts";
import { benchSql, MAJOR, SETTINGS } from "./workloads.ts";

const TOTALS = "SELECT count(*), sum(account) FROM";
/** This multiple of bench.sql writes over 1 GB of WAL, so that start-up does not decide a ratio. */
const TIMES = 2.5;
const WRITING = "the source writes it";
const PROBE_SECONDS = 20;
const PARTITIONS = 5000;

/** Each round has a new source and a new engine, and times every case once. */
export async function benchClickHouse(bench: Bench): Promise<void> {
  const rounds: Map<string, number>[] = [];
  while (rounds.length < Math.min(bench.rounds, 3)) rounds.push(await timeBulkRound(bench));
  const rows = [...rounds[0].keys()].map((name) => [
    percentile(rounds.map((seconds) => seconds.get(name)!), 0.5).toFixed(2),
    name,
  ]);
  const table = formatTable([["Seconds", "Case"], ...rows]);
  console.log(`bench.sql times ${TIMES} into ClickHouse\n${table}`);
  const ratios = ["source", "executable"].map((form) =>
    percentile(rounds.map((each) => each.get(`catch-up, ${form}`)! / each.get(WRITING)!), 0.5)
  );
  bench.headlines.push({
    job: "Catching up into ClickHouse",
    peer: "the source's writing",
    ratios,
  });
}

async function timeBulkRound(bench: Bench): Promise<Map<string, number>> {
  await using server = await Cluster.create(MAJOR, { segmentMegabytes: 16, settings: SETTINGS });
  await using engine = await Engine.create();
  const seconds = new Map<string, number>();
  const time = async (name: string, work: () => Promise<unknown>, copy?: string): Promise<void> => {
    await run("sync", []);
    const start = performance.now();
    await work();
    seconds.set(name, (performance.now() - start) / 1000);
    if (copy) await requireEqual(server, engine, copy);
  };
  const stream = ([program, ...args]: readonly string[], name: string, ...options: string[]) =>
    run(program, [
      ...args,
      ...["stream", "--source", server.conninfo(), "--state", `${server.folder}/${name}`],
      ...["--slot", name, "--clickhouse", engine.url(name), "--endpos", "now", ...options],
    ]);
  const forms = Object.entries({ source: bench.source, executable: bench.executable });
  for (const [form, walsieve] of forms) await stream(walsieve, `live_${form}`);

  await time(WRITING, () => server.sql(benchSql(TIMES)));
  for (const [form, walsieve] of forms) {
    const name = `live_${form}`;
    await time(`catch-up, ${form}`, () => stream(walsieve, name), name);
  }
  await server.sql("VACUUM event");
  await engine.sql("CREATE DATABASE piped");
  await engine.sql("CREATE TABLE piped.event AS live_source.event");
  await time("COPY TO piped into an insert", () => pipeCopy(server, engine), "piped");
  for (const [form, walsieve] of forms) {
    const name = `load_${form}`;
    await time(`initial load, ${form}`, () => stream(walsieve, name), name);
  }
  return seconds;
}

async function pipeCopy(server: Cluster, engine: Engine): Promise<void> {
  const psql = new Deno.Command(`${server.bin}/psql`, {
    args: ["-Xc", "COPY event TO STDOUT", server.conninfo()],
    stdout: "piped",
  }).spawn();
  const url = new URL(`http://127.0.0.1:${engine.port}/?date_time_input_format=best_effort`);
  const columns = "id, account, amount, ok, note, at";
  url.searchParams.set("query", `INSERT INTO piped.event (${columns}) FORMAT TabSeparated`);
  const response = await fetch(url, { method: "POST", body: psql.stdout });
  const answer = await response.text();
  if (!response.ok || !(await psql.status).success) throw new Error(`The copy failed: ${answer}`);
}

/** The copy is then emptied, so that its merges take no time from the next case. */
async function requireEqual(server: Cluster, engine: Engine, database: string): Promise<void> {
  const expected = (await server.sql(`${TOTALS} event`)).replace("|", "\t");
  const found = await engine.sql(`${TOTALS} ${database}.event FINAL WHERE NOT _is_deleted`);
  if (found !== expected) throw new Error(`Expected ${expected} in ${database}, found ${found}`);
  await engine.sql(`TRUNCATE TABLE ${database}.event`);
}

/** The first run on a table of many small partitions. */
export async function benchPartitions(bench: Bench): Promise<void> {
  await using server = await Cluster.create(MAJOR, { segmentMegabytes: 16, settings: SETTINGS });
  await using engine = await Engine.create();
  await server.sql(
    `CREATE TABLE event (id int PRIMARY KEY, account int, note text) PARTITION BY RANGE (id);
    SELECT format('CREATE TABLE event_%s PARTITION OF event FOR VALUES FROM (%s) TO (%s); ' ||
      'INSERT INTO event_%1$s SELECT id, id, md5(id::text) FROM generate_series(%2$s, %3$s - 1) id', n, n * 5, n * 5 + 5)
    FROM generate_series(0, ${PARTITIONS - 1}) n \\gexec`,
  );
  const rows: string[][] = [];
  for (
    const [form, [program, ...args]] of Object.entries({
      source: bench.source,
      executable: bench.executable,
    })
  ) {
    const outputs = {
      ClickHouse: ["--clickhouse", engine.url(form)],
      "a file": ["--file", `${server.folder}/${form}.tsv`, "--initial-load"],
    };
    for (const [index, [name, output]] of Object.entries(outputs).entries()) {
      const state = ["--state", `${server.folder}/${form}${index}`, "--no-slot", "--endpos", "now"];
      const start = performance.now();
      await run(program, [...args, "stream", "--source", server.conninfo(), ...state, ...output]);
      rows.push([((performance.now() - start) / 1000).toFixed(1), `into ${name}, ${form}`]);
    }
    await requireEqual(server, engine, form);
  }
  console.log(`${PARTITIONS} partitions\n${formatTable([["Seconds", "Case"], ...rows])}`);
}

/** At 1,000 transactions of ten rows a second, how long until a query finds one more row. */
export async function benchVisibility(bench: Bench): Promise<void> {
  await using server = await Cluster.create(MAJOR, { segmentMegabytes: 16, settings: SETTINGS });
  await using engine = await Engine.create();
  await server.sql("CREATE TABLE tick (id bigserial PRIMARY KEY, at timestamptz, note text)");
  const insert = "INSERT INTO public.tick (at, note) SELECT now(), 'a short note'";
  Deno.writeTextFileSync(`${server.folder}/tick.sql`, `${insert} FROM generate_series(1, 10)`);
  const options = ["--clickhouse", engine.url("copy")];
  await using follower = new Follower(await daemon(bench.executable, "stream", server, ...options));
  await follower.ready();
  const source = await connect(server.conninfo());
  const delays: number[] = [];
  let isOver = false;
  const pace = ["-R", "1000", "-T", `${PROBE_SECONDS}`];
  const ticking = server.tool("pgbench", ["-n", "-M", "prepared", "-f", "tick.sql", ...pace])
    .finally(() => isOver = true);
  for (; !isOver; await pause(Math.random() * 200)) {
    const [[id]] = await source.query(`${insert} RETURNING id`);
    const start = performance.now();
    await follower.until(() => engine.sql(`SELECT id FROM copy.tick WHERE id = ${id}`));
    delays.push(performance.now() - start);
  }
  await Promise.all([ticking, source.close()]);
  const rate = Math.round(Number(await server.sql("SELECT count(*) FROM tick")) / PROBE_SECONDS);
  const [median, most] = [0.5, 1].map((rank) => percentile(delays, rank).toFixed(0));
  console.log(
    `Commit to visible at ${rate} rows a second, over ${delays.length} samples: ` +
      `median ${median} ms, at most ${most} ms\n`,
  );
}
