// A state that follows a server: its slot, and its first copy of the catalogs.

import { type Log, WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { noSuchDatabase } from "../catalog/rows.ts";
import { disk } from "../fs/disk.ts";
import { statOf } from "../fs/files.ts";
import { isRemote, stat } from "../store/store.ts";
import { connect, type Connection } from "../pg/connection.ts";
import { preflight } from "../pg/preflight.ts";
import { checkSlotName, identifySystem } from "../pg/replication.ts";
import { resolveSettings, withoutSecrets } from "../pg/settings.ts";
import { createNamedSlot, dropSlotOnceFree, ensureSlot } from "../pg/slot.ts";
import { isConnectionLoss } from "../pg/wire.ts";
import { seedMirror } from "../seed/seed.ts";
import { requireSameSystem } from "../sources/server_history.ts";
import { ServerSource } from "../sources/server_source.ts";
import type { Server, Source } from "../sources/source.ts";
import { type Cursor, restartLsnOf } from "./cursor.ts";
import type { Job, Misfit, Upstream } from "./job.ts";
import { hasOutput, isForSeveral } from "./saved_databases.ts";
import type { StateFolder } from "./state_folder.ts";

export interface ServerOptions extends Server {
  /** A slot's name, or false for none. The default is that of the state, or else a new one. */
  readonly slot?: string | false;
  /** Whether the state, and so the slot, ends with the process. */
  readonly isTemporary?: boolean;
  /** Whether to keep trying a server that cannot be reached at the start. */
  readonly waitsForServer: boolean;
  /** Gives the first mirror, if that is not to be taken from the server. */
  readonly loadCatalog?: () => Promise<Mirror>;
  readonly log: Log;
}

/** One for the stream, and one for a seed or a load. */
export const WAL_SENDERS = 2;

export class ServerUpstream implements Upstream {
  readonly kind = "server";
  readonly name: string;
  readonly #options: ServerOptions;
  /** Whether this process has created the state's slot. */
  #hasMadeSlot = false;

  constructor(options: ServerOptions) {
    if (options.archive !== undefined && !isRemote(options.archive)) statOf(options.archive);
    this.name = withoutSecrets(options.conninfo);
    this.#options = options;
  }

  async misfit({ slot, progress }: Cursor, job: Job): Promise<Misfit | undefined> {
    const given = this.#options.slot;
    if (given !== undefined && given !== (slot ?? false)) {
      const flag = slot === undefined ? "--no-slot" : `--slot ${slot}`;
      return { madeFor: `with ${flag}`, remedy: "Keep to that" };
    }
    const { database } = await resolveSettings(this.#options.conninfo);
    const followsThatOne = job.decodesRows && !isForSeveral(job);
    if (!followsThatOne || !progress || progress.database === database) return undefined;
    const remedy = "Name that in --source, even if it has been renamed";
    return { madeFor: `for database ${progress.database}`, remedy };
  }

  async setUp(state: StateFolder, job: Job): Promise<void> {
    const { conninfo, archive, log, loadCatalog } = this.#options;
    // Wrong keys should show now, and not on the day when the archive is needed.
    if (archive !== undefined) await stat(archive);
    const resumed = state.cursor;
    const slot = resumed ? resumed.slot : this.#wantedSlot();
    const checks = await job.serverChecks?.(state);
    const needs = { decodesRows: job.decodesRows, senders: WAL_SENDERS, slot, checks };
    const connection = await preflight(conninfo, needs, log.warn);
    let isNewSlot = false;
    try {
      const server = await identifySystem(connection);
      if (resumed) requireSameSystem(connection, server, resumed);
      const { command, fixed } = job;
      const { systemId } = server;
      const cursor = { command, fixed, sourceKind: "server", source: this.name, systemId } as const;
      isNewSlot = await this.#takeSlot(connection, state, { ...cursor, slot });
      const mirror = await loadCatalog?.() ??
        await seed(state, job, this.#options, connection.database);
      requireSameSystem(connection, server, mirror.cluster);
      await job.checkCatalog?.(mirror);
      const redoLsn = job.decodesRows ? mirror.redoLsn : undefined;
      const outputs = job.firstOutputs?.(mirror);
      await state.begin(state.cursor!, mirror, connection.database, redoLsn, outputs);
    } catch (error) {
      const made = isNewSlot ? state.cursor?.slot : undefined;
      if (!resumed) await undo(state, connection, made, error);
      throw error;
    } finally {
      await connection.close();
    }
  }

  /**
   * A slot that nobody reads fills the source's disk. So a first run that fails before it has any output
   * drops the slot that it made, and empties the state.
   */
  async undoSetUp(state: StateFolder, error: unknown): Promise<void> {
    const { slot, progress } = state.cursor ?? {};
    if (!this.#hasMadeSlot || slot === undefined) return;
    if (hasOutput(progress) || isConnectionLoss(error)) return;
    const connection = await connect(this.#options.conninfo, { replication: "physical" })
      .catch(() => undefined);
    if (connection) await undo(state, connection, slot, error).finally(() => connection.close());
  }

  sourceFor({ cursor }: StateFolder, { cluster }: Mirror): Source {
    const { conninfo, archive, isTemporary = false, waitsForServer, log } = this.#options;
    const { slot: name, progress } = cursor!;
    return new ServerSource({
      conninfo,
      archive,
      cluster,
      slot: name === undefined ? undefined : { name, isTemporary },
      retries: waitsForServer ? "always" : "once connected",
      onWarning: log.warn,
      onEvent: log.info,
    }, isTemporary ? undefined : restartLsnOf(progress!));
  }

  /** The slot of a new state. An empty name matches no slot, and stands for one that is yet to be named. */
  #wantedSlot(): string | undefined {
    const { slot, isTemporary } = this.#options;
    if (slot === false) return undefined;
    if (slot !== undefined) return checkSlotName(slot);
    return isTemporary ? `walsieve_${crypto.randomUUID().slice(0, 8)}` : "";
  }

  /** Saves the cursor, and then creates its slot unless that exists. Returns whether it has done so. */
  async #takeSlot(connection: Connection, state: StateFolder, cursor: Cursor): Promise<boolean> {
    const { isTemporary = false, log } = this.#options;
    const record = (slot: string | undefined): Promise<void> => state.save({ ...cursor, slot });
    let isNew = true;
    if (cursor.slot === "") {
      const subject = cursor.command === "shadow" || cursor.command === "filter"
        ? cursor.command
        : connection.database;
      await createNamedSlot(connection, subject, record, log.info);
    } else {
      await record(cursor.slot);
      if (cursor.slot === undefined) return false;
      isNew = await ensureSlot(connection, { name: cursor.slot, isTemporary });
    }
    this.#hasMadeSlot ||= isNew && !isTemporary;
    const verb = isNew ? "Created" : "Using the existing";
    log.info("slot", `${verb} replication slot ${state.cursor!.slot}`);
    return isNew;
  }
}

async function seed(
  state: StateFolder,
  job: Job,
  { conninfo, log }: ServerOptions,
  database: string,
): Promise<Mirror> {
  const { decodesRows } = job;
  log.info("seed", "Copying the source's catalogs");
  const oidIn = (mirror: Mirror): number | undefined =>
    mirror.view(0).databases().find(({ name }) => name === database)?.oid;
  disk.makeFolder(state.scratchPath, 0o700);
  const { mirror } = await seedMirror(conninfo, {
    // A state for several databases has the shapes of all, so that any can be added later.
    narrow: isForSeveral(job)
      ? undefined
      : (mirror) => decodesRows ? oidIn(mirror) ?? "none" : "none",
    scratchFolder: state.scratchPath,
    streamsWal: true,
    onWarning: log.warn,
    onProgress: log.progress,
  });
  disk.remove(state.scratchPath);
  if (decodesRows && mirror.database === undefined) {
    const { message, remedy } = noSuchDatabase(mirror.view(0).databases(), database);
    throw new WalsieveError(
      "USAGE",
      message,
      remedy.replace("Pass --dbname with", "Give --source"),
    );
  }
  return mirror;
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
