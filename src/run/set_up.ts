// From an empty state folder to a slot and a first restart point.

import { disk } from "../fs/disk.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { noSuchDatabase } from "../catalog/rows.ts";
import { WalsieveError } from "../base/errors.ts";
import { seedMirror } from "../seed/seed.ts";
import { connect, type Connection } from "../pg/connection.ts";
import { preflight, walLevelTooLow } from "../pg/preflight.ts";
import { checkSlotName, identifySystem } from "../pg/replication.ts";
import { requireSameSystem } from "../sources/server_history.ts";
import { resolveSettings, withoutSecrets } from "../pg/settings.ts";
import { createNamedSlot, dropSlotOnceFree, ensureSlot } from "../pg/slot.ts";
import { isConnectionLoss } from "../pg/wire.ts";
import type { Cursor } from "./cursor.ts";
import type { DaemonOptions, Job } from "./job.ts";
import type { StateFolder } from "./state_folder.ts";

/** @param onNewSlot Hears that a slot has been created, which {@link undoSetUp} can drop. */
export async function setUp(
  state: StateFolder,
  job: Job,
  options: DaemonOptions,
  onNewSlot: () => void,
): Promise<void> {
  const { conninfo, log, stateDir } = options;
  const resumed = state.cursor;
  const named = resumed ? resumed.slot : namedSlot(options);
  const needsName = !resumed && named === undefined && options.slot !== false;
  if (!resumed) await job.reach?.(options.signal);
  // Preflight checks max_replication_slots unless the named slot exists. A slot that is yet to be
  // named is passed as "", which matches none.
  const needs = { ...job.needs, slot: needsName ? "" : named, checks: await job.checks?.(state) };
  const connection = await preflight(conninfo, needs, log.warn);
  let isNewSlot = false;
  try {
    const server = await identifySystem(connection);
    if (resumed) requireSameSystem(connection, server, resumed);
    const { command, fixed } = job;
    const source = withoutSecrets(conninfo);
    const record = (slot: string | undefined): Promise<void> =>
      state.save({ command, fixed, source, systemId: server.systemId, slot });
    if (needsName) {
      const subject = command === "stream" ? connection.database : command;
      await createNamedSlot(connection, subject, record, log.info);
      isNewSlot = true;
    } else {
      await record(named);
      const isTemporary = stateDir === undefined;
      isNewSlot = named !== undefined && await ensureSlot(connection, { name: named, isTemporary });
    }
    const cursor = state.cursor!;
    if (isNewSlot && stateDir !== undefined) onNewSlot();
    if (cursor.slot !== undefined) {
      const verb = isNewSlot ? "Created" : "Using the existing";
      log.info("slot", `${verb} replication slot ${cursor.slot}`);
    }
    const mirror = await job.loadCatalog?.() ??
      await seed(state, job, options, connection.database);
    requireSameSystem(connection, server, mirror.cluster);
    await job.vet?.(mirror);
    await state.saveMirror(mirror);
    const { lsn } = mirror;
    const points = [{ lsn, safeLsn: lsn, serial: 0 }];
    const progress = {
      database: connection.database,
      doneLsn: lsn,
      timelines: [],
      points,
      outputs: {},
    };
    await state.save({ ...cursor, progress });
  } catch (error) {
    if (!resumed) await undo(state, connection, isNewSlot ? state.cursor?.slot : undefined, error);
    throw error;
  } finally {
    await connection.close();
  }
}

/** Refuses options that the state was not made for. */
export async function requireFit(
  cursor: Cursor,
  job: Job,
  options: DaemonOptions,
  folder: string,
): Promise<void> {
  const refuse = (madeFor: string, remedy: string): never => {
    const way = `${remedy}, or give --state another folder`;
    throw new WalsieveError("STATE_INVALID", `This state was made ${madeFor}`, way, {
      file: folder,
    });
  };
  if (cursor.command !== job.command) refuse(`by \`walsieve ${cursor.command}\``, "Run that");
  for (const [name, value] of Object.entries(cursor.fixed)) {
    if (job.fixed[name] === value) continue;
    const flag = typeof value === "string" ? `--${name} ${value}` : `--${name}`;
    refuse(`${value === false ? "without" : "with"} ${flag}`, "Keep to that");
  }
  if (options.slot !== undefined && options.slot !== (cursor.slot ?? false)) {
    refuse(
      `with ${cursor.slot === undefined ? "--no-slot" : `--slot ${cursor.slot}`}`,
      "Keep to that",
    );
  }
  const { database } = await resolveSettings(options.conninfo);
  const followed = cursor.progress?.database ?? database;
  if (job.needs.isLogical && database !== followed) {
    refuse(`for database ${followed}`, "Name that in --source, even if it has been renamed");
  }
}

/** The name of a temporary slot, which a run with no state has, matters to nobody. */
function namedSlot({ slot, stateDir }: DaemonOptions): string | undefined {
  if (typeof slot === "string") return checkSlotName(slot);
  if (slot === false || stateDir !== undefined) return undefined;
  return `walsieve_${crypto.randomUUID().slice(0, 8)}`;
}

async function seed(
  state: StateFolder,
  { needs: { isLogical } }: Job,
  { conninfo, log }: DaemonOptions,
  database: string,
): Promise<Mirror> {
  log.info("seed", "Copying the source's catalogs");
  const oidIn = (mirror: Mirror): number | undefined =>
    mirror.view(0).databases().find(({ name }) => name === database)?.oid;
  disk.makeFolder(state.scratchPath, 0o700);
  const { mirror } = await seedMirror(conninfo, {
    narrow: (mirror) => isLogical ? oidIn(mirror) ?? "none" : "none",
    scratchFolder: state.scratchPath,
    streamsWal: true,
    onWarning: log.warn,
    onProgress: log.progress,
  });
  disk.remove(state.scratchPath);
  if (isLogical && !mirror.transactions.isLogical) throw walLevelTooLow("replica", "logical");
  if (isLogical && mirror.database === undefined) {
    const { message, remedy } = noSuchDatabase(mirror.view(0).databases(), database);
    throw new WalsieveError(
      "USAGE",
      message,
      remedy.replace("Pass --dbname with", "Give --source"),
    );
  }
  return mirror;
}

/**
 * A slot that nobody reads fills the source's disk. So a first run that fails before it has any output
 * drops the slot that it made, and empties the state.
 */
export async function undoSetUp(
  state: StateFolder,
  { conninfo }: DaemonOptions,
  error: unknown,
): Promise<void> {
  const { slot, progress } = state.cursor ?? {};
  const hasOutput = Object.values(progress?.outputs ?? {}).some((output) => output !== undefined);
  if (slot === undefined || hasOutput || isConnectionLoss(error)) return;
  const connection = await connect(conninfo, { replication: "physical" }).catch(() => undefined);
  if (connection) await undo(state, connection, slot, error).finally(() => connection.close());
}

async function undo(
  state: StateFolder,
  connection: Connection,
  slot: string | undefined,
  error: unknown,
): Promise<void> {
  const { cursor } = state;
  if (!cursor || isConnectionLoss(error)) return;
  try {
    requireSameSystem(connection, await identifySystem(connection), cursor);
    // The cursor goes back first: one that has progress must never be left without its slot.
    await state.save({ ...cursor, progress: undefined });
    if (slot !== undefined) await dropSlotOnceFree(connection, slot);
    disk.remove(`${state.path}/cursor`);
    state.cursor = undefined;
  } catch {
    // The cursor still names the slot, for the next run or for `drop`.
  }
}
