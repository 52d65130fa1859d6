// A source, an engine and a stream between them.

import assert from "node:assert/strict";
import type { Warning } from "../../src/base/errors.ts";
import { makeDaemon } from "../../src/commands/daemon.ts";
import { StreamJob } from "../../src/commands/stream.ts";
import { configureTables } from "../../src/destinations/clickhouse/output.ts";
import type { ChoiceOptions } from "../../src/destinations/clickhouse/choices.ts";
import { assertCopied, META } from "../../tools/clickhouse/comparison.ts";
import { Cluster, type ClusterOptions } from "../../tools/postgres/cluster.ts";
import { rotated } from "../../tools/rotation.ts";
import { withLevel } from "../destinations/levels.ts";
import { Running } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { majors } from "../support/majors.ts";
import { Engine } from "./support.ts";

/** Lets `-o tables=` name tables that are yet to be made. */
export const ANY_NAME = ["-o", "strict-names=off"];

/** The commit chooses the major. Tests with different offsets get different ones. */
export function majorFor(offset: number) {
  return rotated("major", majors, offset);
}

export class Replica implements AsyncDisposable {
  state: string;
  database = "copy";
  /** The options of every run. */
  options: string[] = [];
  /** By their usual names, the names that rules give tables in ClickHouse. */
  names: Record<string, string> = {};
  /** The names of the columns that ClickHouse must not have. */
  excluded: string[] = [];

  constructor(readonly cluster: Cluster, readonly engine: Engine) {
    this.state = `${cluster.folder}/state`;
  }

  static async create(major: number, options: ClusterOptions = {}) {
    const cluster = Cluster.create(major, withLevel(major, options));
    return new Replica(...await Promise.all([cluster, Engine.create()]));
  }

  sql(script: string) {
    return this.cluster.sql(script);
  }

  args(...more: string[]) {
    const ends = [
      "--source",
      this.cluster.conninfo(),
      "--clickhouse",
      this.engine.url(this.database),
    ];
    return ["stream", ...ends, "--state", this.state, ...this.options, ...more];
  }

  start(...more: string[]) {
    return new Running(this.args(...more));
  }

  attempt(...more: string[]) {
    return walsieve(this.args("--endpos", "now", ...more));
  }

  /** Returns the log. */
  async catchUp(...more: string[]) {
    const { code, stderr } = await this.attempt(...more);
    assert.equal(code, 0, stderr);
    return stderr;
  }

  /**
   * Streams up to now in this process, which is quicker than starting one, with `--toast disabled`.
   * Returns the warnings, and throws a fault.
   */
  async streamHere(choices: Partial<ChoiceOptions> = {}, copiesRows = false) {
    const { tables, hasStrictNames = false, appendOnly, asText, oldRows } = choices;
    let warnings = "";
    const log = {
      info() {},
      warn: ({ code, message }: Warning) => void (warnings += `${code}: ${message}\n`),
    };
    const output = configureTables(
      {
        clickhouse: this.engine.url(this.database),
        appendOnly,
        asText,
        batchRows: 1000,
        tables: choices.rules,
        commitTimeColumn: choices.commitTimeColumn,
      },
      {
        formatOptions: { "strict-names": hasStrictNames, ...tables && { tables } },
        hasToast: false,
        oldRows,
        hasState: true,
        isCursorFinal: false,
        log,
      },
    );
    const job = new StreamJob({ output, decoding: { initialLoad: copiesRows, oldRows } });
    const daemon = await makeDaemon(job, {
      conninfo: this.cluster.conninfo(),
      stateDir: this.state,
      endLsn: "now",
      log,
      signal: new AbortController().signal,
    });
    await daemon.run();
    return warnings;
  }

  async fails(expected: RegExp, ...more: string[]) {
    const { code, stderr } = await this.attempt(...more);
    assert.match(stderr, expected);
    assert.equal(code, 1, stderr);
  }

  /** The live rows, with commas between values and spaces between rows. */
  async live(table: string, columns = `* EXCEPT '^(${META})$'`) {
    const text = await this.engine.sql(
      `SELECT ${columns} FROM ${this.database}.${table} FINAL WHERE NOT _is_deleted ORDER BY ALL`,
    );
    return text.replaceAll("\t", ",").replaceAll("\n", " ");
  }

  async tableNames() {
    const text = await this.engine.sql(`SHOW TABLES FROM ${this.database}`);
    return text.split("\n").filter((name) =>
      !/^_walsieve_(journal|chunks_|tombstones_)/.test(name)
    );
  }

  /** Each table of the source, or each of these, has the same columns and rows in ClickHouse. */
  assertEqual(only?: string[]) {
    return assertCopied(this, only);
  }

  async [Symbol.asyncDispose]() {
    await Promise.all([this.cluster[Symbol.asyncDispose](), this.engine[Symbol.asyncDispose]()]);
  }
}
