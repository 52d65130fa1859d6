// A default server on which mistakes are made, and undone with real psql.

import assert from "node:assert/strict";
import { concat } from "../../src/base/bytes.ts";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { undo, type UndoJob } from "../../src/commands/undo.ts";
import { connect } from "../../src/pg/connection.ts";
import { TableFilter } from "../../src/recover/undo/table_filter.ts";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { Cluster, type ClusterOptions } from "../../tools/postgres/cluster.ts";
import { walsieve } from "../support/cli.ts";
import { BIG } from "../support/decoding.ts";

/** Every row of every table, and the state of triggers, rules and row-level security. */
const DUMP = `
  SET extra_float_digits = 1; SET lc_monetary = 'C';
  SELECT format($$SELECT %L, CASE WHEN length(r) > 300 THEN left(r, 100) || md5(r) ELSE r END
      FROM (SELECT ROW(t.*)::text COLLATE "C" r FROM ONLY %s t) t ORDER BY r$$, c.oid::regclass, c.oid::regclass)
  FROM pg_class c WHERE relkind = 'r' AND oid >= 16384 AND relpersistence <> 't' ORDER BY oid \\gexec
  SELECT tgname, tgenabled FROM pg_trigger WHERE NOT tgisinternal ORDER BY oid;
  SELECT rulename, ev_enabled FROM pg_rewrite WHERE oid >= 16384 ORDER BY oid;
  SELECT relname FROM pg_class WHERE relforcerowsecurity ORDER BY oid;`;

export type UndoOptions = Partial<Omit<UndoJob, "tables">> & { tables?: string[] };

export interface Case {
  readonly setUp: string;
  /** One transaction, or several. */
  readonly mistake: string | readonly string[];
  /** What others do after the mistake. It must outlast the undo. */
  readonly since?: string;
  /** The part of the mistake that is not taken back. */
  readonly kept?: string;
  readonly options?: UndoOptions;
  readonly user?: string;
}

export class Scene implements AsyncDisposable {
  readonly snapshot: string;
  database = "postgres";

  constructor(readonly cluster: Cluster) {
    this.snapshot = `${cluster.folder}/snapshot`;
  }

  static async create(major: number, options: ClusterOptions = {}) {
    const settings = { wal_level: "replica", ...options.settings };
    const cluster = await Cluster.create(major, { archive: true, ...options, settings });
    await cluster.sql("CREATE ROLE app LOGIN; CREATE ROLE guest LOGIN");
    const scene = new Scene(cluster);
    await scene.takeSnapshot();
    return scene;
  }

  sql(script: string) {
    return this.cluster.sql(script, this.database);
  }

  session() {
    return connect(this.cluster.conninfo(this.database));
  }

  /** Starts with an empty database, in which the role `app` runs `script`. A checkpoint follows. */
  async setUp(script: string) {
    await this.sql(`SET client_min_messages = warning;
      SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace
      WHERE nspname !~ '^(pg_|information_schema)' \\gexec
      CREATE SCHEMA public AUTHORIZATION app; GRANT USAGE ON SCHEMA public TO PUBLIC;
      GRANT CREATE ON DATABASE :"DBNAME" TO app; SET ROLE app; ${BIG} ${script}; RESET ROLE; CHECKPOINT`);
  }

  async takeSnapshot() {
    await takeSnapshot(this.cluster.conninfo(this.database), this.snapshot, { force: true });
  }

  /** Runs a transaction, and returns its xid. */
  async commit(script: string) {
    const output = await this.sql(`BEGIN; ${script}; SELECT pg_current_xact_id()::xid; COMMIT`);
    return Number(output.split("\n").at(-1));
  }

  /** @param first Is run before the dump, and rolled back. */
  dump(first = "") {
    return this.sql(`BEGIN; \\o /dev/null\n${first};\n\\o\n${DUMP} ROLLBACK`);
  }

  /** Runs the command's job in this process. */
  async undo(xids: number[], { tables, ...options }: UndoOptions = {}) {
    await this.cluster.switchWal();
    const catalog = await openMirror(this.snapshot, {});
    const parts: Uint8Array[] = [];
    const { summary } = await undo({
      input: { inputs: [this.cluster.archive] },
      catalog,
      database: catalog.database!,
      range: {},
      xids,
      tables: tables && new TableFilter(tables),
      format: "sql",
      memoryBytes: 2 ** 20,
      log: { info() {}, warn: ({ message }) => assert.fail(message) },
      write: (bytes) => void parts.push(bytes.slice()),
      ...options,
    });
    const bytes = concat(parts);
    return { bytes, text: new TextDecoder().decode(bytes), summary: summary.join("\n") };
  }

  /** Runs the command itself. */
  async command(...args: (string | number)[]) {
    await this.cluster.switchWal();
    return walsieve([
      "undo",
      this.cluster.archive,
      "--catalog",
      this.snapshot,
      ...args.map(String),
    ]);
  }

  psql(script: Uint8Array | string, { user = "app", args = [] as string[], env = {} } = {}) {
    const all = ["-X", "-d", this.database, "-U", user, "-f", "-", ...args];
    return this.cluster.tool("psql", all, { input: script, check: false, env });
  }

  /** Runs a script that must succeed, and returns its messages. */
  async apply(script: Uint8Array | string, user?: string) {
    const { code, stderr } = await this.psql(script, { user });
    assert.equal(code, 0, stderr);
    return stderr;
  }

  /** Runs a script that must fail and change nothing, and returns its messages. */
  async refuses(script: Uint8Array | string, message: RegExp, user?: string) {
    const before = await this.dump();
    const { code, stderr } = await this.psql(script, { user });
    assert.match(stderr, message);
    assert.equal(code, 3);
    assert.equal(await this.dump(), before);
    return stderr;
  }

  /** Makes the mistake, and returns its xids and what the tables would hold without it. */
  async play({ setUp, mistake, kept = "", since = "" }: Case, isInConflict = false) {
    await this.setUp(setUp);
    const expected = await this.dump(isInConflict ? "" : kept + since);
    const xids: number[] = [];
    for (const script of [mistake].flat()) xids.push(await this.commit(script));
    if (since) await this.sql(since);
    return { xids, expected };
  }

  /** The script must bring back every row, and then change nothing, even if it may skip conflicts. */
  async assertUndoes(each: Case) {
    const { xids, expected } = await this.play(each);
    assert.notEqual(await this.dump(), expected, "the mistake has changed nothing");
    const result = await this.undo(xids, each.options);
    await this.apply(result.bytes, each.user);
    assert.equal(await this.dump(), expected);
    await this.apply(skipping(result.bytes), each.user);
    assert.equal(await this.dump(), expected, "the second run has changed something");
    return result;
  }

  [Symbol.asyncDispose]() {
    return this.cluster[Symbol.asyncDispose]();
  }
}

/** The same script, with the edit that its error message suggests. */
export function skipping(script: Uint8Array) {
  const text = Buffer.from(script).toString("latin1");
  return Buffer.from(text.replace("skip_conflicts => false", "skip_conflicts => true"), "latin1");
}
