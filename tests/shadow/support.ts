// Wires the building blocks together in the simplest way, with the test deciding what flows when.

import assert from "node:assert/strict";
import type { History } from "../../src/archive/timelines.ts";
import { copyFiles, type CopyOptions } from "../../src/destinations/shadow/copy_files.ts";
import { makeSharedFolder } from "../../src/destinations/shadow/ownership.ts";
import { endProcesses } from "../../src/destinations/shadow/processes.ts";
import { findAccount, findPrograms } from "../../src/destinations/shadow/programs.ts";
import { until as poll } from "../../tools/poll.ts";
import { makeServerFolder } from "../../tools/scratch.ts";
import { openSockets, removeSockets } from "../../src/destinations/shadow/sockets.ts";
import { Supervisor, type SupervisorOptions } from "../../src/destinations/shadow/supervisor.ts";
import { WalStore } from "../../src/destinations/shadow/wal_store.ts";
import { Walsender } from "../../src/destinations/shadow/walsender.ts";
import { identifySystem, startReplication } from "../../src/pg/replication.ts";
import { concat } from "../../src/base/bytes.ts";
import { type Lsn, parseLsn } from "../../src/wal/lsn.ts";
import { segmentStart } from "../../src/wal/segment_name.ts";
import { Cluster, type ServerSettings } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { open } from "../pg/support.ts";

export const SEGMENT = 1 << 20;
export const account = await findAccount("nobody");

export function lineOf(...switches: [timeline: number, fromLsn: Lsn][]): History {
  const later = switches.map(([timeline, fromLsn]) => ({ timeline, fromLsn }));
  return { timelines: [{ timeline: 1, fromLsn: 0n }, ...later], files: new Map() };
}

/** A folder that the account can reach. */
export function stateFolder() {
  const path = makeServerFolder("state-");
  Deno.chmodSync(path, 0o711);
  return { path, [Symbol.dispose]: () => Deno.removeSync(path, { recursive: true }) };
}

export function until(condition: () => unknown, explain: () => string = () => "") {
  return poll(() => `${condition}\n${explain()}`, condition);
}

export function createSource(major: number, settings: ServerSettings = {}) {
  return Cluster.create(major, { settings: { wal_keep_size: "256MB", ...settings } });
}

export function physical(source: Cluster) {
  return open(source.conninfo(), { replication: "physical" });
}

/** The source's WAL from `lsn` to its flush position, or to the end of that timeline. */
export async function readWal(source: Cluster, lsn: Lsn, timeline = 1) {
  await using connection = await physical(source);
  const { lsn: end } = await identifySystem(connection);
  const parts = [];
  if (lsn < end) {
    for await (const chunk of await startReplication(connection, { lsn, timeline })) {
      parts.push(chunk.bytes.slice());
      if (chunk.lsn + BigInt(chunk.bytes.length) >= end) break;
    }
  }
  return concat(parts);
}

/** Makes the source its own standby and promotes it. Returns the new history. */
export async function promote(source: Cluster): Promise<History> {
  await source.stop();
  Deno.writeTextFileSync(`${source.data}/standby.signal`, "");
  await source.start();
  await source.sql("SELECT pg_promote()");
  const file = Deno.readFileSync(`${source.data}/pg_wal/00000002.history`);
  const switchLsn = parseLsn(new TextDecoder().decode(file).split("\t")[1])!;
  return { ...lineOf([2, switchLsn]), files: new Map([[2, file]]) };
}

export interface RigOptions
  extends Partial<Pick<CopyOptions, "method" | "onStart" | "onProgress">> {
  /** The name of the shadow's folder. */
  name?: string;
  conninfo?: string;
  history?: History;
}

/** A shadow of a source, copied but not started, and with no WAL yet. */
export async function createRig(source: Cluster, options: RigOptions = {}) {
  const { method = "replication", name = "shadow", history = lineOf() } = options;
  await using cleanup = new AsyncDisposableStack();
  const folder = `${cleanup.use(stateFolder()).path}/${name}`;
  const data = `${folder}/data`;
  await makeSharedFolder(folder, account);
  await using connection = await open(
    options.conninfo ?? source.conninfo(),
    method === "sql" ? {} : { replication: "physical" },
  );
  const copy = await copyFiles({
    connection,
    method,
    dataFolder: data,
    account,
    onStart: options.onStart ?? (() => Promise.resolve(() => "keep")),
    onProgress: options.onProgress,
  });
  const systemId = BigInt(await source.sql("SELECT system_identifier FROM pg_control_system()"));
  const startLsn = segmentStart(copy.start.lsn, SEGMENT);
  const store = await WalStore.open({
    ...{ folder, account, history, startLsn, writtenLsn: startLsn, releasedLsn: startLsn },
    cluster: { major: source.major, systemId, segmentBytes: SEGMENT },
  });
  cleanup.defer(() => store.close());
  const sockets = await openSockets(folder, account);
  cleanup.defer(() => removeSockets(folder));
  cleanup.defer(() => endProcesses(data, account));
  const programs = await findPrograms(source.major, source.bin);
  const sender = new Walsender({
    store,
    account,
    path: sockets.senderPath,
    onApplied: (lsn) => rig.supervisor.noteReplayed(lsn),
    onFailure: assert.ifError,
  });
  cleanup.defer(() => sender.close());
  const supervise = (extra: Partial<SupervisorOptions> = {}) =>
    new Supervisor({ folder, programs, sockets, account, ...extra });
  cleanup.defer(() => rig.supervisor.stop());
  const owned = cleanup.move();

  const rig = {
    ...{ folder, data, copy, store, sockets, sender, programs, supervise },
    supervisor: supervise(),
    log: () => Deno.readTextFileSync(`${folder}/postgres.log`),
    /** Writes the source's new WAL, unfiltered, without releasing it. */
    async fetch() {
      const { timeline } = store.history.timelines.at(-1)!;
      store.write(store.writtenLsn, await readWal(source, store.writtenLsn, timeline));
    },
    async feed() {
      await rig.fetch();
      store.release(store.writtenLsn);
    },
    async sql(script: string, database = "postgres") {
      const args = ["-XAtq", "-v", "ON_ERROR_STOP=1", rig.supervisor.url("postgres", database)];
      return (await run(`${source.bin}/psql`, args, { input: script })).stdout.trimEnd();
    },
    /** Waits until a query on the shadow gives this answer. */
    async shows(query: string, expected: string) {
      const shown = until(async () => await rig.sql(query).catch(() => {}) === expected, rig.log);
      await Promise.race([shown, rig.supervisor.failed]);
    },
    [Symbol.asyncDispose]: () => owned.disposeAsync(),
  };
  return rig;
}
