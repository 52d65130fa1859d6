// The last stage of a `stream` to standard output. It lets the cursor pass a line only once that line
// is delivered, or is kept in the state folder.

import { unlessAborted } from "../../base/waiting.ts";
import { type Lsn, maxLsn, minLsn } from "../../wal/lsn.ts";
import type { ChangeStage } from "../../run/change_stage.ts";
import { cursorText, type PipeOutput, type Progress } from "../../run/cursor.ts";
import { Delivery } from "../../run/delivery.ts";
import type { OutputStage } from "../../run/gauges.ts";
import { type Flow, Halted, type Occasion, type Settlement } from "../../run/job.ts";
import type { KeptLines } from "./kept_lines.ts";
import type { LineDestination } from "./destination.ts";
import type { Consumer, Pipe } from "./printer.ts";
import { pipeOutputOf, requireReached } from "./start_position.ts";

export interface PipeStageOptions {
  readonly pipe: Pipe;
  readonly lines: LineDestination;
  readonly changes: ChangeStage;
  /** With `--toast shadow`. */
  readonly kept?: KeptLines;
  /** The consumer has the commits before this. */
  readonly startLsn?: Lsn;
}

const NOTE_MILLISECONDS = 1000;

export class PipeStage implements OutputStage {
  readonly isReady = true;
  readonly mayBlock = true;
  readonly classifying = { toleratesLoss: true };
  readonly #flow: Flow;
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

  constructor(flow: Flow, options: PipeStageOptions) {
    const { progress } = flow;
    this.#flow = flow;
    this.#options = options;
    this.#delivery = new Delivery(flow, options.pipe);
    this.#output = progress.outputs.changes && pipeOutputOf(progress);
    this.#ledgerText = this.#describeLedger(progress.doneLsn);
    this.#mustDeliverBytes = this.#delivery.printedBytes;
  }

  get consumer(): Consumer | undefined {
    return this.#options.pipe.consumer;
  }

  /** Sends the lines that the last run kept. */
  async open(): Promise<void> {
    const { kept, pipe, startLsn = 0n } = this.#options;
    const { halted, options: { endLsn } } = this.#flow;
    if (pipe.consumer) pipe.consumer.holdsLastLine = endLsn === "now";
    for (const lines of kept?.undelivered(startLsn) ?? []) {
      pipe.write(lines);
      if (pipe.room) await unlessAborted(pipe.room, halted);
      if (halted.aborted) throw new Halted();
    }
  }

  take(): undefined {}

  async settle({ kind, doneLsn }: Occasion): Promise<Settlement> {
    const { pipe, lines, changes, kept, startLsn = 0n } = this.#options;
    if (this.#isFirstCheckpoint) this.#begin();
    if (!changes.isSetUp) return { outputs: {} };
    const before = this.#output ?? { resumeLsn: doneLsn, repeatableFromLsn: doneLsn };
    // WAL gives the same lines again only while the same tables count as loaded.
    const ledgerText = this.#describeLedger(doneLsn);
    const repeatableFromLsn = ledgerText === this.#ledgerText ? before.repeatableFromLsn : doneLsn;
    this.#ledgerText = ledgerText;
    const { sync, deliveredLsn = 0n } = kept && pipe.consumer
      ? await this.#settleKept(kept, kind === "last")
      : { sync: this.#settlePrinted(), deliveredLsn: lines.resumeLsn };
    const resumeLsn = maxLsn(maxLsn(before.resumeLsn, deliveredLsn), minLsn(startLsn, doneLsn));
    const files = pipe.consumer && kept?.records;
    this.#output = { resumeLsn, repeatableFromLsn, printedLsn: this.#printedLsn, kept: files };
    return { outputs: { pipe: this.#output }, sync };
  }

  saved({ outputs }: Progress): void {
    this.#options.kept?.removeUnneeded(outputs.pipe?.kept ?? []);
  }

  hasDelivered(lsn: Lsn): boolean {
    return (this.#printedLsn ?? 0n) >= lsn;
  }

  describe(): Record<never, never> {
    return {};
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
    const { serverLsn, options: { endLsn } } = this.#flow;
    this.#isFirstCheckpoint = false;
    requireReached(startLsn, serverLsn);
    // Only a run that will not wait for new commits may delay a line.
    if (consumer && typeof endLsn === "bigint") consumer.holdsLastLine = endLsn <= serverLsn;
  }

  #settlePrinted(): () => Promise<void> {
    // If the last run kept lines for a pipe, they have gone to this file or terminal by now.
    this.#options.kept?.checkpoint(0);
    this.#options.kept?.forgetDelivered(0);
    return this.#delivery.checkpoint(() => this.#notePrinted());
  }

  async #settleKept(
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
    const { state, isAtEnd } = this.#flow;
    const cursor = state.cursor!;
    const progress = cursor.progress!;
    const { pipe } = progress.outputs;
    const printedLsn = this.#printedLsn;
    if (isAtEnd || !pipe || pipe.printedLsn === printedLsn) return;
    if (performance.now() - this.#notedAt < NOTE_MILLISECONDS) return;
    this.#notedAt = performance.now();
    const outputs = { ...progress.outputs, pipe: { ...pipe, printedLsn } };
    await state.save({ ...cursor, progress: { ...progress, outputs } });
  }

  #describeLedger(doneLsn: Lsn): string {
    return cursorText(this.#options.changes.ledger?.state(doneLsn) ?? {});
  }
}

function after(commitLsn: Lsn | undefined): Lsn | undefined {
  return commitLsn === undefined ? undefined : commitLsn + 1n;
}
