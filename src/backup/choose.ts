// Chooses the backup that suits a command, among those of a repository.

import { streamAmong } from "../archive/plan.ts";
import { archivesAt, findWal } from "../archive/repositories/find_archive.ts";
import type { Archive } from "../archive/repositories/layout.ts";
import { startCommandsAt } from "../archive/restore_command/restore_command.ts";
import { type Log, usageError } from "../base/errors.ts";
import { remember } from "../base/remember.ts";
import { forShell } from "../base/wording.ts";
import { absolute } from "../store/location.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import { segmentName } from "../wal/segment_name.ts";
import { formatTime } from "../wal/time.ts";
import type { BackupFacts } from "./kind.ts";
import { type Stretch, WalExtent } from "./wal_extent.ts";

/** A place in a cluster's history. With `xids`, it is where the first of them ends. */
export interface Target {
  readonly lsn?: Lsn;
  readonly time?: bigint;
  readonly xids?: readonly number[];
}

export interface BackupNeed {
  /** The command's WAL, as the user named it. With none, `before` is placed in each backup's archive. */
  readonly inputs?: readonly string[];
  readonly timeline?: number;
  readonly siblings?: boolean;
  /** The backup should have ended before this. */
  readonly before?: Target;
  /**
   * With nothing in `before`, the latest backup is chosen, unless this is given and the inputs are
   * files. Then it is the one that gives the most of the WAL up to here, or to its end if this is empty.
   */
  readonly reaching?: Target;
  readonly log?: Pick<Log, "info">;
}

/**
 * Where no backup is early enough, it gives the earliest that the WAL has. The caller finds out
 * whether that will do.
 *
 * @param backups Newest first, and at least one.
 */
export async function chooseBackup<Backup extends BackupFacts>(
  backups: readonly Backup[],
  need: BackupNeed,
): Promise<Backup> {
  const chosen = backups.length === 1 ? backups[0] : await new Chooser<Backup>(need).among(backups);
  if (backups.length > 1 || chosen.server !== undefined) need.log?.info("backup", describe(chosen));
  return chosen;
}

class Chooser<Backup extends BackupFacts> {
  readonly #extents = new Map<string, Promise<WalExtent | undefined>>();
  readonly #inputs: readonly string[];

  constructor(private readonly need: BackupNeed) {
    this.#inputs = need.inputs ?? [];
  }

  async among(all: readonly Backup[]): Promise<Backup> {
    const [{ startLsn: lsn, timeline }] = all;
    if (lsn !== undefined) startCommandsAt(this.#inputs, { lsn, timeline });
    const backups = await this.#onLine(await this.#ofOneServer(all));
    const { before = {}, reaching } = this.need;
    if (isGiven(before)) return await this.#closestTo(before, backups);
    if (!reaching) return backups[0];
    // After pg_upgrade, a stanza has backups of two clusters. The WAL of only one can be read.
    const last = isGiven(reaching) ? await this.#closestTo(reaching, backups) : backups[0];
    const wal = await this.#extentFor(last);
    if (!wal || !await this.#hasFiles()) return last;
    const end = reaching.time === undefined ? reaching.lsn : last.stopLsn;
    const ofCluster = backups.filter(({ systemId }) => systemId === last.systemId);
    return await this.#earliestFor(wal.stretchAt(end) ?? wal.stretches.at(-1)!, wal, ofCluster);
  }

  /**
   * The backup from which to read all the WAL up to the end of a stretch.
   *
   * Expiry leaves gaps on purpose: of an old backup's WAL, it keeps only the segments up to the backup's
   * end. Reading starts after those. Any other gap has lost commits, so reading starts before it, and
   * the command fails there.
   */
  async #earliestFor(last: Stretch, wal: WalExtent, backups: readonly Backup[]): Promise<Backup> {
    const firstIn = ({ startLsn }: Stretch): Promise<Backup> =>
      this.#closestTo({ lsn: maxLsn(startLsn, wal.startLsn) }, backups);
    const size = BigInt(wal.cluster.segmentBytes);
    const hasBackupEnd = (fromLsn: Lsn, toLsn: Lsn): boolean =>
      backups.some(({ stopLsn = 0n }) => fromLsn < stopLsn && stopLsn <= toLsn);
    const earlier = wal.stretches.slice(0, wal.stretches.indexOf(last))
      .filter(({ endLsn }) => endLsn > wal.startLsn);
    const broken = earlier.find(({ startLsn, endLsn }) =>
      hasBackupEnd(startLsn, endLsn) && !hasBackupEnd(endLsn - size, endLsn)
    );
    const afterGaps = await firstIn(last);
    const { log } = this.need;
    if (!broken) {
      const gap = earlier.at(-1);
      if (gap) log?.info("backup", `${describeGap(gap, wal)}. The WAL before that is not read`);
      return afterGaps;
    }
    const remedy = `To read only the WAL after it, pass --catalog ${forShell(afterGaps.location)}`;
    log?.info("backup", `${describeGap(broken, wal)}. ${remedy}`);
    return await firstIn(broken);
  }

  /** The latest backup before the target if the WAL joins the two, or else the first one after it. */
  async #closestTo(target: Target, backups: readonly Backup[]): Promise<Backup> {
    let later: Backup | undefined;
    for (const backup of backups) {
      if (later && later.systemId !== backup.systemId) {
        // The target may lie between a pg_upgrade and the new cluster's first backup.
        const newer = (await this.#extentFor(later))!;
        if (await precedes(await newer.start(), target, newer)) return later;
      }
      const wal = await this.#extentFor(backup);
      const stretch = wal?.stretchAt(backup.stopLsn);
      if (await precedes(backup, target, wal)) {
        const isJoined = stretch && (wal!.stretchAt(target.lsn) ?? stretch) === stretch;
        return isJoined || !wal ? backup : later ?? backup;
      }
      if (stretch) later = backup;
    }
    return later ?? backups.at(-1)!;
  }

  /** The backups of the one stanza or server that the WAL can be from. */
  async #ofOneServer(all: readonly Backup[]): Promise<readonly Backup[]> {
    if (new Set(all.map(({ server, systemId }) => `${server} ${systemId}`)).size === 1) return all;
    const fitting = await this.#hasFiles() ? await this.#ofInputs(all) : [];
    const backups = fitting.length > 0 ? fitting : all;
    const servers = [...new Set(backups.map(({ server, location }) => server ?? location))].sort();
    if (servers.length === 1) return backups;
    throw usageError(
      `The repository has backups of ${servers.length} servers`,
      `Name one of: ${servers.map(forShell).join(", ")}`,
    );
  }

  /** The backups whose archive is among the inputs, or else whose cluster's WAL is. */
  async #ofInputs(all: readonly Backup[]): Promise<Backup[]> {
    const archives: Archive[] = [];
    for (const input of this.#inputs) archives.push(...await archivesAt(input) ?? []);
    const named = [...this.#inputs, ...archives.flatMap(({ folders }) => folders)];
    const folders = new Set(named.map(absolute));
    const own = all.filter(({ walPaths }) => walPaths.some((path) => folders.has(absolute(path))));
    if (own.length > 0) return own;
    const clusters = archives.flatMap(({ systemId }) => systemId ?? []);
    if (clusters.length === 0) {
      const wal = await this.#extentOf(await findWal(this.#inputs));
      if (wal) clusters.push(wal.cluster.systemId);
    }
    return all.filter(({ systemId }) => systemId !== undefined && clusters.includes(systemId));
  }

  /** If no backup is on the WAL's line of history, all are kept, and the command says what is wrong. */
  async #onLine(backups: readonly Backup[]): Promise<readonly Backup[]> {
    const kept: Backup[] = [];
    for (const backup of backups) {
      // --timeline is for the newest cluster, and each earlier one has timelines of its own.
      const isOlderCluster = backup.systemId !== backups[0].systemId;
      if (isOlderCluster || ((await this.#extentFor(backup))?.isOnLine(backup) ?? true)) {
        kept.push(backup);
      }
    }
    return kept.length > 0 ? kept : backups;
  }

  async #hasFiles(): Promise<boolean> {
    return this.#inputs.length > 0 && await streamAmong(this.#inputs) === undefined;
  }

  /** The WAL that would be read with a backup. Nothing is known of a pipe's. */
  #extentFor({ systemId, walPaths }: Backup): Promise<WalExtent | undefined> {
    return remember(this.#extents, `cluster ${systemId}`, async () => {
      if (this.#inputs.length === 0) return await this.#extentOf(walPaths);
      if (!await this.#hasFiles()) return undefined;
      return await this.#extentOf(await findWal(this.#inputs, systemId));
    });
  }

  #extentOf(paths: readonly string[]): Promise<WalExtent | undefined> {
    if (paths.length === 0) return Promise.resolve(undefined);
    const { timeline, siblings, reaching } = this.need;
    const options = { timeline, siblings, endLsn: reaching?.lsn };
    return remember(this.#extents, JSON.stringify(paths), () => WalExtent.of(paths, options));
  }
}

function isGiven({ lsn, time, xids }: Target): boolean {
  return lsn !== undefined || time !== undefined || !!xids?.length;
}

/** A command wants only the commits that meet all its limits, so one limit that follows is enough. */
async function precedes(
  { stopLsn, stopTime }: Pick<BackupFacts, "stopLsn" | "stopTime">,
  { lsn, time, xids }: Target,
  wal: WalExtent | undefined,
): Promise<boolean> {
  if (time !== undefined && stopTime !== undefined && stopTime <= time) return true;
  if (stopLsn === undefined) return false;
  if (lsn !== undefined && stopLsn <= lsn) return true;
  return !!xids?.length && !!wal && await wal.endAfter(xids, stopLsn);
}

function describeGap({ files, endLsn }: Stretch, { cluster }: WalExtent): string {
  const name = segmentName(files.at(-1)!.timeline, endLsn, cluster.segmentBytes);
  return `The archive has a gap at segment ${name}`;
}

function describe({ location, stopLsn, stopTime }: BackupFacts): string {
  const end = [stopLsn && formatLsn(stopLsn), stopTime && formatTime(stopTime)].filter(Boolean);
  return `Using the backup ${location}${
    end.length > 0 ? `, which ended at ${end.join(", ")}` : ""
  }`;
}
