// One of a run's several databases. Its stages see a run that follows this database alone.

import { assert, type Log, WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { withConnection } from "../pg/connection.ts";
import { ServerError, SqlState } from "../pg/server_error.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Progress } from "./cursor.ts";
import { SAVED_CHANGES } from "./saved_changes.ts";
import { progressOf, type SavedDatabase } from "./saved_databases.ts";
import type { Checkpoint, Prepared, Run, Stage } from "./stage.ts";

/** The same mirror, but for the database that it follows. */
export function mirrorFor(mirror: Mirror, database: number): Mirror {
  return withMembers(mirror, { database });
}

export class DatabaseRun {
  /** What its stages are opened with. */
  readonly view: Run;
  readonly stages: Stage[] = [];
  /** Its entry in the cursor, as of the last checkpoint. */
  saved: SavedDatabase;
  readonly #run: Run;
  /** Where the stream was when the source last had no such database under the mirror's name. */
  #missedAtLsn: Lsn | undefined;

  constructor(run: Run, saved: SavedDatabase) {
    this.#run = run;
    this.saved = saved;
    this.view = withMembers(run, {
      mirror: mirrorFor(run.mirror, saved.oid),
      progress: progressOf(run.progress, saved),
      log: logFor(run.log, saved.name),
      add: (stage) => void this.stages.push(stage),
      fail: (error) => run.fail(naming(saved.name, error)),
      checkpointBefore: () => assert(false, "the other databases are not at that commit") as never,
    });
  }

  /** Whether its commits are being delivered. */
  get hasStarted(): boolean {
    return this.saved.outputs[SAVED_CHANGES.name] !== undefined;
  }

  /** Its name as of the stream's position. Undefined once it has been dropped. */
  get presentName(): string | undefined {
    return this.#run.mirror.view(0).databases().find(({ oid }) => oid === this.saved.oid)?.name;
  }

  attempt<Result>(work: () => Promise<Result>): Promise<Result> {
    return inDatabase(this.saved.name, work);
  }

  write(batch: ClassifiedBatch): Promise<void> {
    return this.attempt(async () => {
      const part = this.#run.classifier.partOf(batch, this.saved.oid);
      for (const stage of this.stages) await stage.write?.(part);
    });
  }

  /** Prepares its stages, notes their outputs in {@link saved}, and returns their other steps. */
  async prepare(checkpoint: Checkpoint): Promise<Prepared[]> {
    const prepared: Prepared[] = [];
    await this.attempt(async () => {
      for (const stage of this.stages) prepared.push(await stage.prepare(checkpoint));
    });
    const outputs = Object.assign({}, ...prepared.map((each) => each.outputs));
    const entry = this.saved = { ...this.saved, outputs };
    const mayLoad = this.#missedAtLsn !== this.#run.readLsn;
    return prepared.map(({ hold, sync, isExclusive, saved, maintenance }): Prepared => ({
      hold: hold && (() => {
        const { open = [], ...rest } = hold();
        return { ...rest, open: open.map(([xid, skipped]) => [xid, skipped, entry.oid]) };
      }),
      sync: sync && (() => this.attempt(sync)),
      isExclusive,
      saved: saved && ((progress: Progress) => saved(progressOf(progress, entry))),
      maintenance: maintenance && mayLoad ? () => this.#maintain(maintenance) : undefined,
    }));
  }

  /** It may be called twice. */
  async close(): Promise<void> {
    for (const stage of this.stages.splice(0).reverse()) await stage.close?.();
  }

  /** A load must wait if the database has been renamed or dropped in WAL that is yet to be read. */
  #maintain(maintenance: () => Promise<void>): Promise<void> {
    return this.attempt(async () => {
      if (await this.#isReachable()) return await maintenance();
      this.#missedAtLsn = this.#run.readLsn;
    });
  }

  async #isReachable(): Promise<boolean> {
    const { server } = this.#run.source;
    if (!server) return true;
    try {
      const [[oid]] = await withConnection(
        server.conninfo,
        { database: this.presentName },
        (session) =>
          session.query("SELECT oid FROM pg_database WHERE datname = current_database()"),
      );
      return Number(oid) === this.saved.oid;
    } catch (error) {
      if (error instanceof ServerError && error.sqlState === SqlState.invalidCatalogName) {
        return false;
      }
      throw error;
    }
  }
}

/** Does some work, and names the database in any fault of it. */
export async function inDatabase<Result>(
  name: string,
  work: () => Result | Promise<Result>,
): Promise<Result> {
  try {
    return await work();
  } catch (error) {
    throw naming(name, error);
  }
}

function naming(name: string, error: unknown): unknown {
  if (error instanceof WalsieveError && !error.message.startsWith(prefixFor(name))) {
    error.message = prefixFor(name) + error.message;
  }
  return error;
}

function prefixFor(name: string): string {
  return `Database ${name}: `;
}

function logFor(log: Log, name: string): Log {
  return {
    ...log,
    info: (event, message) => log.info(event, prefixFor(name) + message),
    warn: ({ code, message }) => log.warn({ code, message: prefixFor(name) + message }),
  };
}

/** A live view of an object in which some members are replaced. Its methods run on the object itself. */
function withMembers<Target extends object>(target: Target, members: Partial<Target>): Target {
  return new Proxy(target, {
    get(_, key) {
      if (Object.hasOwn(members, key)) return Reflect.get(members, key);
      const value = Reflect.get(target, key);
      return typeof value === "function" ? value.bind(target) : value;
    },
  });
}
