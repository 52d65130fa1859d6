// The last stage of a `stream` to standard output. It lets the cursor pass a line only once that line
// is delivered, or is kept in the state folder.

import { clock } from "../../base/clock.ts";
import { unlessAborted } from "../../base/waiting.ts";
import { type Lsn, maxLsn, minLsn } from "../../wal/lsn.ts";
import { cursorText } from "../../run/cursor.ts";
import { Delivery } from "../../run/delivery.ts";
import { SAVED_CHANGES } from "../../run/saved_changes.ts";
import {
  type Checkpoint,
  Halted,
  type Prepared,
  type Run,
  type Stage,
  type StageReport,
  stateOf,
} from "../../run/stage.ts";
import type { Attached } from "../plugin.ts";
import type { KeptLines } from "./kept_lines.ts";
import type { LineDestination } from "./destination.ts";
import { consumedBytes, type Pipe } from "../../stdio/pipe.ts";
import { type PipeOutput, SAVED_PIPE } from "./saved.ts";
import { pipeOutputOf, requireReached } from "./start_position.ts";

export interface PipeStageOptions {
  readonly pipe: Pipe;
  readonly lines: LineDestination;
  readonly changes: Attached;
  /** With `--toast shadow`. */
  readonly kept?: KeptLines;
  /** The consumer has the commits before this. */
  readonly startLsn?: Lsn;
  /** For the cursor, so that the next run can tell whether it has the same pipe. */
  readonly pipeName?: string;
}

const NOTE_MILLISECONDS = 1000;

export class PipeStage implements Stage {
  readonly #run: Run;
  readonly #options: PipeStageOptions;
  readonly #delivery: Delivery;
  /** As of the last checkpoint. Undefined until commits are being printed. */
  #output: PipeOutput | undefined;
  #ledgerText: string;
  /**
   * A checkpoint waits until this many bytes of the output are delivered. They include lines that `kept`
   * has no copy of: those of a load, and those printed before the run started again at a fork.
   */
  #mustDeliverBytes: number;
  #loadCount = 0;
  #isFirstCheckpoint = true;
  #notedAt = 0;

  constructor(run: Run, options: PipeStageOptions) {
    const { progress } = run;
    this.#run = run;
    this.#options = options;
    this.#delivery = new Delivery(run, options.pipe);
    this.#output = SAVED_CHANGES.in(progress) && pipeOutputOf(progress);
    this.#ledgerText = this.#describeLedger(progress.doneLsn);
    this.#mustDeliverBytes = this.#delivery.printedBytes;
  }

  /** Sends the lines that the last run kept. */
  async open(): Promise<void> {
    const { kept, pipe, startLsn = 0n } = this.#options;
    const { halted, endLsn } = this.#run;
    if (pipe.consumer) pipe.consumer.holdsLastLine = endLsn === "now";
    for (const lines of kept?.undelivered(startLsn) ?? []) {
      pipe.write(lines);
      if (pipe.room) await unlessAborted(pipe.room, halted);
      if (halted.aborted) throw new Halted();
    }
  }

  async prepare({ reason, doneLsn }: Checkpoint): Promise<Prepared> {
    const { pipe, lines, changes, kept, startLsn = 0n } = this.#options;
    if (this.#isFirstCheckpoint) this.#begin();
    if (changes.readiness === "setting up") return {};
    const before = this.#output ?? { resumeLsn: doneLsn, repeatableFromLsn: doneLsn };
    // WAL gives the same lines again only while the same tables count as loaded.
    const ledgerText = this.#describeLedger(doneLsn);
    const repeatableFromLsn = ledgerText === this.#ledgerText ? before.repeatableFromLsn : doneLsn;
    this.#ledgerText = ledgerText;
    const { sync, deliveredLsn = 0n } = kept && pipe.consumer
      ? await this.#prepareKept(kept, reason === "last")
      : { sync: this.#preparePrinted(), deliveredLsn: lines.resumeLsn };
    const resumeLsn = maxLsn(maxLsn(before.resumeLsn, deliveredLsn), minLsn(startLsn, doneLsn));
    const files = pipe.consumer && kept?.records;
    const { pipeName: name } = this.#options;
    this.#output = {
      resumeLsn,
      repeatableFromLsn,
      printedLsn: this.#printedLsn,
      name,
      kept: files,
    };
    return {
      outputs: SAVED_PIPE.of(this.#output),
      sync,
      saved: () => kept?.removeUnneeded(files ?? []),
    };
  }

  hasDelivered(lsn: Lsn): boolean {
    return (this.#printedLsn ?? 0n) >= lsn;
  }

  describe(): StageReport {
    return { consumedBytes: consumedBytes(this.#options.pipe) };
  }

  close(): void {
    const { pipe: { consumer }, kept } = this.#options;
    kept?.close();
    if (!consumer) return;
    consumer.holdsLastLine = false;
    try {
      consumer.releaseLastLine();
    } catch {
      // The fault that ended the run matters more.
    }
  }

  /** The first checkpoint comes when the source has answered, and before any of its WAL. */
  #begin(): void {
    const { pipe: { consumer }, startLsn = 0n } = this.#options;
    const { source: { endLsn: serverLsn }, endLsn } = this.#run;
    this.#isFirstCheckpoint = false;
    requireReached(startLsn, serverLsn);
    // Only a run that will not wait for new commits may delay a line.
    if (consumer && typeof endLsn === "bigint") consumer.holdsLastLine = endLsn <= serverLsn;
  }

  #preparePrinted(): () => Promise<void> {
    // If the last run kept lines for a pipe, they have gone to this file or terminal by now.
    this.#options.kept?.checkpoint(0);
    this.#options.kept?.forgetDelivered(0);
    return this.#delivery.checkpoint(() => this.#notePrinted());
  }

  async #prepareKept(
    kept: KeptLines,
    isLast: boolean,
  ): Promise<{ sync: () => Promise<void>; deliveredLsn?: Lsn }> {
    const delivery = this.#delivery;
    const { lines } = this.#options;
    const waitForDelivery = delivery.checkpoint();
    const sync = kept.checkpoint(delivery.printedBytes);
    if (lines.loadCount > this.#loadCount) this.#mustDeliverBytes = delivery.printedBytes;
    this.#loadCount = lines.loadCount;
    if (isLast || delivery.deliveredBytes < this.#mustDeliverBytes) {
      await waitForDelivery();
      const lastLsn = kept.forgetDelivered(delivery.deliveredBytes);
      return { sync: async () => {}, deliveredLsn: lines.resumeLsn ?? after(lastLsn) };
    }
    return { sync, deliveredLsn: after(kept.forgetDelivered(delivery.deliveredBytes)) };
  }

  /** The last commit that any run has printed. */
  get #printedLsn(): Lsn | undefined {
    const { lastLsn } = this.#options.lines.delivered;
    const saved = this.#output?.printedLsn;
    return lastLsn === undefined ? saved : maxLsn(lastLsn, saved ?? 0n);
  }

  /**
   * While a cursor waits for the consumer, notes in the old one how far lines have been printed. If this
   * run is killed and the source then loses those commits in a failover, the next run must notice.
   */
  async #notePrinted(): Promise<void> {
    const { isAtEnd } = this.#run;
    const state = stateOf(this.#run);
    const cursor = state.cursor!;
    const progress = cursor.progress!;
    const pipe = SAVED_PIPE.in(progress);
    const printedLsn = this.#printedLsn;
    if (isAtEnd || !pipe || pipe.printedLsn === printedLsn) return;
    if (clock.now() - this.#notedAt < NOTE_MILLISECONDS) return;
    this.#notedAt = clock.now();
    const outputs = { ...progress.outputs, ...SAVED_PIPE.of({ ...pipe, printedLsn }) };
    await state.save({ ...cursor, progress: { ...progress, outputs } });
  }

  #describeLedger(doneLsn: Lsn): string {
    return cursorText(this.#options.changes.loadState(doneLsn));
  }
}

function after(commitLsn: Lsn | undefined): Lsn | undefined {
  return commitLsn === undefined ? undefined : commitLsn + 1n;
}
