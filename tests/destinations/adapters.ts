// What the contract test needs to know of each destination.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { Engine } from "../../tools/clickhouse/engine.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { fromRoot } from "../../tools/root.ts";
import { linesOf as jsonLinesOf, tablesAfter as jsonTables } from "../json/support.ts";
import { Consumer } from "../lines/consumer.ts";
import { assertEachOnce, rowsOf, tableFolder } from "../parquet/support.ts";
import { caughtUp, query, startShadow } from "../run/shadow_support.ts";
import { Running, type Site, until } from "../run/support.ts";

/** What the source has, in the terms of each kind of destination. */
export interface Truth {
  /** The rows of `t` in order, each as `id body`. */
  readonly rows: string[];
  /** The schemas, of which each write makes one. */
  readonly schemas: string[];
  /** The records that end transactions, by the name of each segment that a write has finished. */
  readonly segments: Record<string, string>;
}

export interface Adapter {
  /** Which part of the truth it keeps. */
  readonly keeps: keyof Truth;
  /** Whether its cursor may pass what it has yet to apply, because the state keeps that WAL. */
  readonly hasBacklog?: boolean;
  /** Whether a fork that loses what it holds makes it start afresh, and is not refused. */
  readonly isDisposable?: boolean;
  start(): Running;
  /** What it holds. It must fail on a repeat if it promises that there are none. */
  read(daemon: Running, source: Cluster, truth: Truth): unknown;
  /** Makes it unavailable. Returns the code that the daemon will log, and what ends the outage. */
  interrupt(daemon: Running): Promise<{ code: string; end?: () => unknown }>;
  close?(): Promise<void>;
}

interface Entry {
  /** Its folder in src/destinations/, which is also its name in the registry. */
  readonly folder: string;
  readonly create: (site: Site) => Adapter | Promise<Adapter>;
}

export const ADAPTERS: Record<string, Entry> = {
  file: { folder: "lines", create: file },
  json: { folder: "lines", create: json },
  pipe: { folder: "lines", create: pipe },
  wal2json: { folder: "lines", create: wal2json },
  clickhouse: { folder: "clickhouse", create: clickhouse },
  parquet: { folder: "parquet", create: parquet },
  follow: { folder: "consumer", create: follow },
  segments: { folder: "segments", create: segments },
  shadow: { folder: "shadow", create: shadow },
};

function file(site: Site): Adapter {
  const folder = makeFolder(`${site.state}-out`);
  const path = `${folder}/lines`;
  return {
    keeps: "rows",
    start: () => stream(site, "file", "--file", path),
    read() {
      const lines = linesOf(Deno.readTextFileSync(path));
      assert.equal(new Set(lines).size, lines.length, "each line is there once");
      return applied(lines);
    },
    interrupt: () => block(folder, "IO_FAILED"),
  };
}

function json(site: Site): Adapter {
  const folder = makeFolder(`${site.state}-out`);
  const path = `${folder}/lines`;
  return {
    keeps: "rows",
    start: () => stream(site, "json", "--format", "json", "--file", path),
    read: () =>
      jsonTables(jsonLinesOf(Deno.readFileSync(path))).get("public.t")!
        .sort((a, b) => a.id - b.id).map(({ id, body }) => `${id} ${body}`),
    interrupt: () => block(folder, "IO_FAILED"),
  };
}

/** Version 1, whose lines are whole transactions. */
function wal2json(site: Site): Adapter {
  const folder = makeFolder(`${site.state}-out`);
  const path = `${folder}/lines`;
  const flags = ["--format", "wal2json", "-o", "format-version=1", "-o", "include-default"];
  return {
    keeps: "rows",
    start: () => stream(site, "wal2json", ...flags, "--file", path),
    read: () =>
      [...new Consumer("wal2json", Deno.readTextFileSync(path)).tables.get("public.t")!.values()]
        .sort((a, b) => Number(a.id) - Number(b.id)).map(({ id, body }) => `${id} ${body}`),
    interrupt: () => block(folder, "IO_FAILED"),
  };
}

function pipe(site: Site): Adapter {
  const texts: string[] = [];
  let reader: ReadableStreamDefaultReader<string>;
  return {
    keeps: "rows",
    start() {
      const daemon = stream(site, "pipe");
      const index = texts.push("") - 1;
      const own = reader = daemon.child.stdout.pipeThrough(new TextDecoderStream()).getReader();
      (async () => {
        for (let step; !(step = await own.read()).done;) texts[index] += step.value;
      })();
      return daemon;
    },
    read: () => applied(texts.flatMap(linesOf)),
    interrupt: () => reader.cancel().then(() => ({ code: "OUTPUT_CLOSED" })),
  };
}

async function clickhouse(site: Site): Promise<Adapter> {
  const engine = await Engine.create();
  const select = "SELECT concat(id, ' ', body) FROM copy.t FINAL WHERE NOT _is_deleted ORDER BY id";
  return {
    keeps: "rows",
    start: () => stream(site, "clickhouse", "--clickhouse", engine.url("copy")),
    read: async () => (await engine.sql(select)).split("\n"),
    async interrupt() {
      await engine.inject({ kind: "unavailable", times: 1e6 });
      return { code: "CLICKHOUSE_RETRY", end: () => engine.inject() };
    },
    close: () => engine[Symbol.asyncDispose](),
  };
}

function parquet(site: Site): Adapter {
  const lake = makeFolder(`${site.state}-out`);
  return {
    keeps: "rows",
    hasBacklog: true,
    start: () => stream(site, "parquet", "--parquet", lake, "--parquet-seconds", "1"),
    async read(daemon, _source, truth) {
      let rows: string[] = [];
      const hasAll = async () =>
        `${rows = await rowsOf(tableFolder(lake, "t"))}` === `${truth.rows}`;
      await until(() => `the files, which have ${rows}\n${daemon.log}`, hasAll);
      await assertEachOnce(lake);
      return rows;
    },
    interrupt: () => block(lake, "PARQUET_FOLDER"),
  };
}

function follow(site: Site): Adapter {
  const folder = makeFolder(`${site.state}-out`);
  const main = fromRoot("tests/destinations/follow_main.ts");
  const program = [Deno.execPath(), "run", "-A", "--no-check", "--quiet", main];
  return {
    keeps: "rows",
    start: () => new Running([site.conninfo, site.state, `${folder}/lines`], program),
    read: () => applied(linesOf(Deno.readTextFileSync(`${folder}/lines`))),
    interrupt: () => block(folder, "ENOTDIR"),
  };
}

function segments(site: Site): Adapter {
  const folder = `${site.state}-out`;
  return {
    keeps: "segments",
    start: () => new Running(site.args("filter", "--out-dir", folder)),
    async read(_daemon, source, truth) {
      const names = Object.keys(truth.segments).filter((name) => existsSync(`${folder}/${name}`));
      const dump = async (name: string) => [name, await commitsIn(source, `${folder}/${name}`)];
      return Object.fromEntries(await Promise.all(names.map(dump)));
    },
    interrupt: () => block(folder, "IO_FAILED"),
  };
}

function shadow(site: Site): Adapter {
  return {
    keeps: "schemas",
    hasBacklog: true,
    isDisposable: true,
    start: () => startShadow(site),
    read: async (daemon, source) =>
      (await query(source, await caughtUp(site, daemon, source), SCHEMAS)).split("\n"),
    async interrupt(daemon) {
      await daemon.reaches("an open shadow", () => site.published.shadow?.state === "ready");
      Deno.kill(site.published.shadow!.pid!, "SIGKILL");
      return { code: "SHADOW_RESTART" };
    },
  };
}

export const SCHEMAS = "SELECT oid || nspname FROM pg_namespace ORDER BY oid";

/** pg_waldump's lines for the records that end transactions. It fails at the end of the segment. */
export async function commitsIn({ bin }: Cluster, segment: string) {
  const { stdout } = await run(`${bin}/pg_waldump`, ["-r", "Transaction", segment], {
    check: false,
  });
  assert.match(stdout, /COMMIT/, segment);
  return stdout;
}

function stream(site: Site, slot: string, ...more: string[]) {
  return new Running(site.args("stream", "--initial-load", "--slot", slot, ...more));
}

function makeFolder(path: string) {
  Deno.mkdirSync(path);
  return path;
}

/** Puts a file in a folder's place, which stops root too. */
function block(folder: string, code: string) {
  Deno.renameSync(folder, `${folder}.aside`);
  Deno.writeTextFileSync(folder, "");
  const end = () => {
    Deno.removeSync(folder);
    Deno.renameSync(`${folder}.aside`, folder);
  };
  return Promise.resolve({ code, end });
}

/** A kill can cut the last line short. */
function linesOf(text: string) {
  return text.split("\n").slice(0, -1);
}

/** The rows that a consumer of deltaflood lines ends up with. */
function applied(lines: string[]) {
  const rows = new Map<number, string>();
  for (const line of lines) {
    const [, action, id, body] = /\t_action\t(\w+)(?:\tid\t(\d+))?(?:\tbody\t(.*))?/.exec(line)!;
    if (action === "truncate") rows.clear();
    else if (action === "delete") rows.delete(Number(id));
    else rows.set(Number(id), `${id} ${body}`);
  }
  return [...rows].sort(([a], [b]) => a - b).map(([, row]) => row);
}
