// Follows the stream of a state folder from outside: by its cursor while it runs, and through the WAL
// that it has yet to read while it is stopped.

import { clock } from "../../../base/clock.ts";
import { retry } from "../../../base/retry.ts";
import { pause, Reminder } from "../../../base/waiting.ts";
import type { Mirror } from "../../../catalog/mirror.ts";
import type { Progress } from "../../../run/cursor.ts";
import { Pipeline } from "../../../run/pipeline.ts";
import { savedCatalog } from "../../../run/saved_catalog.ts";
import { databasesOf } from "../../../run/saved_databases.ts";
import { cursorIn, isInUse, noState } from "../../../run/state_folder.ts";
import { ServerSource } from "../../../sources/server_source.ts";
import { formatLsn, type Lsn } from "../../../wal/lsn.ts";
import type { FollowedDatabase } from "../../copy.ts";
import type { Target } from "../target.ts";
import { Backlog } from "./backlog.ts";

/** What keeps every table that is left from being compared now. */
export class NotCatchingUp extends Error {}

const POLL_MILLISECONDS = 50;
/** A stream or a standby that has not moved for this long is given up on. */
const STALLED_MILLISECONDS = 60_000;

/** The reading of a stopped stream's WAL, which goes on in the background. */
interface Reading {
  readonly backlog: Backlog;
  readonly pipeline: Pipeline;
  readonly stop: AbortController;
  readonly ended: Promise<void>;
}

export class StreamWatch {
  readonly #database: FollowedDatabase;
  readonly #readTargets: () => Promise<ReadonlyMap<number, Target>>;
  readonly #spillDir: string | undefined;
  #reading: Reading | undefined;

  /** @param readTargets Gives the targets that are being compared, once the stream has stopped. */
  constructor(
    database: FollowedDatabase,
    readTargets: () => Promise<ReadonlyMap<number, Target>>,
    spillDir?: string,
  ) {
    this.#database = database;
    this.#readTargets = readTargets;
    this.#spillDir = spillDir;
  }

  /** Set once {@link reach} has found the stream stopped. */
  get backlog(): Backlog | undefined {
    return this.#reading?.backlog;
  }

  /** Waits until every commit before `lsn` is in ClickHouse, or else in the backlog. */
  async reach(lsn: Lsn): Promise<void> {
    const database = this.#database;
    await awaitPosition("the stream", lsn, database, async () => {
      if (!this.#reading && !await isInUse(database.folder)) await this.#readBacklog();
      if (!this.#reading) return progressOf(database).doneLsn;
      await Promise.race([this.#reading.ended, undefined]);
      return this.#reading.pipeline.readLsn;
    });
  }

  /** The catalog as of the last position that was reached, or later. */
  async catalog(): Promise<Mirror> {
    return this.#reading?.pipeline.mirror ?? await presentCatalog(this.#database);
  }

  /** Forgets the backlog if the stream has been started since, as its targets may then change. */
  async refresh(): Promise<void> {
    if (await isInUse(this.#database.folder)) await this.close();
  }

  async close(): Promise<void> {
    this.#reading?.stop.abort();
    await this.#reading?.ended.catch(() => {});
    this.#reading = undefined;
  }

  async #readBacklog(): Promise<void> {
    const [database, spillDir] = [this.#database, this.#spillDir];
    const { progress: whole, mirror } = await savedCatalog(database.folder);
    const progress = progressOf(database, whole);
    const targets = await this.#readTargets();
    const stop = new AbortController();
    const pipeline = pipelineFrom(mirror, database, { signal: stop.signal });
    const backlog = new Backlog(pipeline, { database, progress, targets, spillDir });
    const ended = pipeline.run((run) => run.add(backlog));
    ended.catch(() => {});
    this.#reading = { backlog, pipeline, stop, ended };
  }
}

/** This database's part of a cursor, by default of the one on disk. */
export function progressOf(
  { folder, oid }: FollowedDatabase,
  whole = cursorIn(folder)?.progress,
): Progress {
  const found = databasesOf(whole).find((each) => (each.oid ?? oid) === oid);
  if (!found) throw noState(folder);
  return found.progress;
}

/** The saved catalog, brought up to the end of the source's WAL. */
export function presentCatalog(database: FollowedDatabase): Promise<Mirror> {
  const attempt = async (): Promise<Mirror> => {
    const { mirror } = await savedCatalog(database.folder);
    await pipelineFrom(mirror, database, { endLsn: "now" }).run(() => {});
    return mirror;
  };
  // The stream's slot may move on meanwhile.
  const mayPass = (error: unknown, attempt: number): boolean =>
    attempt < 3 && (error as { code?: string }).code === "WAL_GAP";
  return retry(attempt, { firstMilliseconds: POLL_MILLISECONDS, mayPass });
}

/** Polls until the position of `who` is at or after `lsn`, for as long as it keeps moving. */
export async function awaitPosition(
  who: string,
  lsn: Lsn,
  { log }: FollowedDatabase,
  position: () => Promise<Lsn>,
): Promise<void> {
  const reminder = new Reminder();
  let last = { lsn: -1n, time: 0 };
  for (let found; (found = await position()) < lsn; await pause(POLL_MILLISECONDS)) {
    if (found !== last.lsn) last = { lsn: found, time: clock.now() };
    const gap = `at ${formatLsn(found)}, and must reach ${formatLsn(lsn)}`;
    if (clock.now() - last.time > STALLED_MILLISECONDS) {
      throw new NotCatchingUp(`${who} is stuck ${gap}`);
    }
    if (reminder.take()) log.info("waiting", `Waiting for ${who}, which is ${gap}`);
  }
}

/** It uses no slot. */
function pipelineFrom(
  mirror: Mirror,
  { conninfo, log }: FollowedDatabase,
  end: { endLsn?: "now"; signal?: AbortSignal },
): Pipeline {
  const source = new ServerSource({ conninfo, cluster: mirror.cluster }, undefined);
  return new Pipeline({ source, mirrors: [mirror], log, ...end });
}
