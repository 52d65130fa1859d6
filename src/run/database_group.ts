// The stage of a run that follows several databases. It passes each step on to the stages of each
// database, and joins their answers.

import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { formatLsn, type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { databaseDropped, noDatabaseLeft } from "./database_list.ts";
import { DatabaseRun } from "./database_run.ts";
import { RunningXids } from "./running_xids.ts";
import { SAVED_CHANGES } from "./saved_changes.ts";
import { SAVED_DATABASES, type SavedDatabase } from "./saved_databases.ts";
import type { SharedDestination } from "./shared_destination.ts";
import type {
  Checkpoint,
  Hold,
  Prepared,
  Readiness,
  Run,
  Stage,
  StageNeeds,
  StageReport,
} from "./stage.ts";

export class DatabaseGroup implements Stage {
  /** Each database that was followed when the run began. The caller opens their stages. */
  readonly members: readonly DatabaseRun[];
  readonly #run: Run;
  readonly #ended: readonly SavedDatabase[];
  readonly #shared: SharedDestination | undefined;
  readonly #running: RunningXids;
  /** Whether the commits of any database are being delivered, or ever were. */
  #hasStarted: boolean;

  /** @param shared The destination, unless each database has its own. */
  constructor(run: Run, databases: readonly SavedDatabase[], shared?: SharedDestination) {
    const { mirror, progress } = run;
    this.#run = run;
    this.#shared = shared;
    this.#ended = databases.filter(({ ended }) => ended);
    this.members = databases.filter(({ ended }) => !ended).map((one) => new DatabaseRun(run, one));
    this.#hasStarted = SAVED_CHANGES.in(progress) !== undefined;
    const point = progress.points.find(({ lsn }) => lsn === mirror.lsn);
    const older = point?.open?.map(([xid]) => xid) ??
      mirror.transactions.runningAtSnapshot?.openTops ?? [];
    this.#running = new RunningXids(older);
  }

  /** For a database that joins a stream which has started: the transactions that must end first. */
  awaitedBy(member: DatabaseRun): ReadonlySet<number> | undefined {
    return this.#hasStarted && !member.hasStarted ? this.#running.older : undefined;
  }

  get needs(): StageNeeds {
    const all = this.#stages.flatMap(({ needs }) => needs ?? []);
    return {
      ...Object.assign({}, ...all),
      database: undefined,
      databases: this.members.map(({ saved }) => saved.oid),
      wantsDefinitions: all.some(({ wantsDefinitions }) => wantsDefinitions),
    };
  }

  get readiness(): Readiness {
    const all = this.#stages.map(({ readiness = "ready" }) => readiness);
    if (!this.#hasStarted && all.includes("setting up")) return "setting up";
    if (all.includes("loading")) return "loading";
    return all.every((readiness) => readiness === "ready") ? "ready" : "starting";
  }

  /** The OIDs of the databases whose commits are being delivered. */
  get delivering(): number[] {
    return this.#followed.filter(({ hasStarted }) => hasStarted).map(({ saved }) => saved.oid);
  }

  async write(batch: ClassifiedBatch): Promise<void> {
    const writes = this.#followed.map((member) => () => member.write(batch));
    if (this.#shared) await this.#shared.interleave(writes);
    else for (const write of writes) await write();
    const { older } = this.#running;
    const wasWaiting = older.size > 0 && this.#followed.some(({ hasStarted }) => !hasStarted);
    this.#running.take(batch);
    if (wasWaiting && older.size === 0) this.#run.requestCheckpoint();
  }

  async prepare(checkpoint: Checkpoint): Promise<Prepared> {
    const destination = this.#shared?.destination;
    const receipt = await destination?.prepare(checkpoint);
    const prepared: Prepared[] = [];
    for (const member of this.#followed) prepared.push(...await this.#prepare(member, checkpoint));
    this.#hasStarted ||= this.members.some(({ hasStarted }) => hasStarted);
    const outputs = SAVED_DATABASES.of(this.#databases);
    if (this.#hasStarted) {
      const changes = SAVED_CHANGES.of({ lastCommitLsn: this.#lastCommitLsn });
      Object.assign(outputs, changes, receipt?.outputs);
      if (receipt) prepared.push(receipt);
    }
    const isOver = this.#followed.length === 0;
    return {
      outputs,
      hold: () => this.#hold(prepared),
      async sync(): Promise<void> {
        for (const each of prepared) await each.sync?.();
      },
      isExclusive: prepared.some(({ isExclusive }) => isExclusive),
      async saved(progress): Promise<void> {
        // One database's fault must not keep the others from hearing of the cursor.
        const faults = [];
        for (const each of prepared) {
          try {
            await each.saved?.(progress);
          } catch (error) {
            faults.push(error);
          }
        }
        if (faults.length > 0) throw faults[0];
        if (isOver) throw noDatabaseLeft();
      },
      maintenance: prepared.find(({ maintenance }) => maintenance)?.maintenance,
    };
  }

  async hasDelivered(lsn: Lsn, timeline: number): Promise<boolean> {
    if (this.#databases.some(({ changedLsn = 0n }) => changedLsn > lsn)) return true;
    for (const stage of this.#stages) if (await stage.hasDelivered?.(lsn, timeline)) return true;
    return await this.#shared?.destination.hasDelivered(lsn) ?? false;
  }

  describe(): StageReport {
    const reports = this.#stages.flatMap((stage) => stage.describe?.() ?? []);
    const destination = this.#shared?.destination;
    const { transactions = 0, bytes = 0 } = destination?.delivered ?? {};
    const status = { ...destination?.status, changes: { transactions, bytes } };
    return reports.reduce(added, { status, deliveredCount: bytes });
  }

  async close(): Promise<void> {
    try {
      await this.#shared?.destination.close();
    } finally {
      await Promise.all(this.members.map((member) => member.close()));
    }
  }

  async #prepare(member: DatabaseRun, checkpoint: Checkpoint): Promise<Prepared[]> {
    const { reason, doneLsn } = checkpoint;
    const { log } = this.#run;
    const isJoining = this.awaitedBy(member) !== undefined;
    const prepared = await member.prepare(checkpoint);
    if (isJoining && member.hasStarted) {
      member.saved.changedLsn = doneLsn;
      const message = `Following database ${member.saved.name} from ${formatLsn(doneLsn)} on`;
      log.info("database_added", message);
    }
    // In the middle of a batch the mirror is ahead of the stages.
    if (reason === "commit" || member.presentName !== undefined) return prepared;
    member.saved = { ...member.saved, ended: "dropped", changedLsn: doneLsn };
    log.warn(databaseDropped(member.saved.name));
    return [...prepared.map(({ sync }) => ({ sync })), { saved: () => member.close() }];
  }

  /** The WAL is always kept from a redo point on, since a database that is added may need its pages. */
  #hold(prepared: readonly Prepared[]): Hold {
    const holds = prepared.flatMap((each) => each.hold?.() ?? []);
    const running = Array.from(this.#running.all, (xid) => [xid, []] as const);
    const redoLsns = [this.#run.mirror, ...holds].flatMap(({ redoLsn }) => redoLsn ?? []);
    return {
      isFree: () => holds.every(({ isFree }) => isFree()),
      open: [...running, ...holds.flatMap(({ open }) => open ?? [])],
      redoLsn: redoLsns.length > 0 ? redoLsns.reduce(minLsn) : undefined,
    };
  }

  get #lastCommitLsn(): Lsn | undefined {
    const { progress } = this.#run;
    const lsns = this.#databases.map(({ outputs }) =>
      SAVED_CHANGES.in({ ...progress, outputs })?.lastCommitLsn ?? 0n
    );
    return lsns.reduce(maxLsn, this.#shared?.destination.delivered.lastLsn ?? 0n) || undefined;
  }

  get #databases(): SavedDatabase[] {
    return [...this.#ended, ...this.members.map(({ saved }) => saved)];
  }

  get #followed(): DatabaseRun[] {
    return this.members.filter(({ saved }) => !saved.ended);
  }

  get #stages(): Stage[] {
    return this.#followed.flatMap(({ stages }) => stages);
  }
}

/** Joins two reports: numbers are added, lists are joined, and a flag is set if it is in either. */
function added<Value>(first: Value, second: Value): Value {
  if (first === undefined || second === undefined) return first ?? second;
  if (typeof first === "number") return first + (second as number) as Value;
  if (Array.isArray(first)) return first.concat(second) as Value;
  if (typeof first !== "object" || first === null) return first || second;
  const sum: Record<string, unknown> = { ...first as object };
  for (const [key, value] of Object.entries(second as object)) sum[key] = added(sum[key], value);
  return sum as Value;
}
