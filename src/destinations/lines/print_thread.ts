// Hands committed changes to a second thread, which formats and prints them while this one decodes.

import type { Database } from "../../classify/classified_batch.ts";
import type { StoredBatch } from "../../decode/change_batch.ts";
import { Block } from "../../decode/change_log.ts";
import { noAttachments, packedBytes, Packer } from "./packing.ts";
import { WalsieveError, type WarningHandler } from "../../base/errors.ts";
import type { OutputCounts } from "./buffered_output.ts";
import { viewOf } from "../../base/bytes.ts";
import { LARGE_BYTES } from "../../base/large.ts";
import type { PrintReply, PrintRequest, PrintSetUp } from "./print_service.ts";
import { OutputClosed, threadOutput } from "../../stdio/stdio.ts";

const BUFFER_BYTES = 1024 * 1024;
/** How many buffers can be under way. A slow reader of the output holds the decoder back. */
const BUFFER_COUNT = 8;

export class PrintThread {
  readonly #worker = new Worker(new URL("./print_worker.js", import.meta.url), { type: "module" });
  readonly #packer = new Packer();
  readonly #buffers = Array.from(
    { length: BUFFER_COUNT },
    () => new Uint8Array(new SharedArrayBuffer(BUFFER_BYTES)),
  );
  /** The buffer being filled. */
  #bytes = this.#buffers[0];
  #view = viewOf(this.#bytes);
  #length = 0;
  #attachments = noAttachments();
  #database: Database | undefined;
  #sent = 0;
  #answered = 0;
  #counts: OutputCounts = { transactions: 0, bytes: 0 };
  #failure: Error | undefined;
  #onReply: (() => void) | undefined;

  constructor(setUp: Omit<PrintSetUp, "threadBytes">, readonly onWarning: WarningHandler) {
    this.#worker.onmessage = ({ data }) => this.#take(data);
    this.#worker.onerror = (event) => {
      event.preventDefault();
      this.#failure ??= new Error(`The printing thread failed: ${event.message}`);
      this.#onReply?.();
    };
    this.#worker.postMessage({ ...setUp, threadBytes: threadOutput.bytes } satisfies PrintSetUp);
  }

  /** If it returns a promise, the batch must stay valid, and no other be added, until that settles. */
  add(batch: StoredBatch): Promise<void> | undefined {
    if (batch.block.length >= LARGE_BYTES) return this.#addLarge(batch);
    const size = packedBytes(batch);
    const isOfOtherDatabase = this.#length > 0 && batch.database !== this.#database;
    if (isOfOtherDatabase || this.#length + size > this.#bytes.length) {
      return this.#startBuffer(size).then(() => this.add(batch));
    }
    this.#database = batch.database;
    this.#packer.pack(batch, this.#bytes, this.#view, this.#length, this.#attachments);
    this.#length += size;
    return undefined;
  }

  /** Resolves when all that was added has been written. */
  async flush(): Promise<OutputCounts> {
    this.#send("flush");
    await this.#waitForAllBut(0);
    this.#useBuffer(this.#buffers[this.#sent % BUFFER_COUNT]);
    return this.#counts;
  }

  async close(): Promise<OutputCounts> {
    try {
      this.#send("close");
      await this.#waitForAllBut(0);
      return this.#counts;
    } finally {
      this.#worker.terminate();
    }
  }

  /**
   * Sends the batch alone, with its entries beside the buffer. Shared memory cannot be freed by hand, so
   * they are moved to the other thread. The decoder has no more need of a block that it has handed out.
   */
  async #addLarge(batch: StoredBatch): Promise<void> {
    const { block } = batch;
    await this.#startBuffer(0);
    await this.add(batch.with(new Block(0)));
    const { bytes, length } = block;
    this.#send(
      undefined,
      block instanceof Block ? bytes.subarray(0, length) : bytes.slice(0, length),
    );
    await this.#waitForAllBut(0);
    this.#useBuffer(this.#buffers[this.#sent % BUFFER_COUNT]);
  }

  /** A long row gets a buffer of its own, once the buffers before it are printed. */
  async #startBuffer(size: number): Promise<void> {
    this.#send();
    await this.#waitForAllBut(size > BUFFER_BYTES ? 0 : BUFFER_COUNT - 1);
    this.#useBuffer(
      size > BUFFER_BYTES
        ? new Uint8Array(new SharedArrayBuffer(size))
        : this.#buffers[this.#sent % BUFFER_COUNT],
    );
  }

  #useBuffer(bytes: Uint8Array<SharedArrayBuffer>): void {
    this.#bytes = bytes;
    this.#view = viewOf(bytes);
  }

  #send(ending?: PrintRequest["ending"], largeEntries?: Uint8Array): void {
    const request: PrintRequest = {
      buffer: this.#bytes.buffer,
      length: this.#length,
      attachments: this.#attachments,
      database: this.#database,
      largeEntries,
      ending,
    };
    this.#worker.postMessage(request, largeEntries ? [largeEntries.buffer as ArrayBuffer] : []);
    this.#sent++;
    this.#length = 0;
    this.#attachments = noAttachments();
  }

  async #waitForAllBut(count: number): Promise<void> {
    while (!this.#failure && this.#sent - this.#answered > count) {
      await new Promise<void>((resolve) => this.#onReply = resolve);
    }
    if (this.#failure) throw this.#failure;
  }

  #take({ counts, warnings, failure }: PrintReply): void {
    this.#answered++;
    this.#counts = counts;
    for (const warning of warnings) this.onWarning(warning);
    if (failure === "closed") this.#failure ??= new OutputClosed();
    else if (failure) {
      this.#failure ??= new WalsieveError(
        failure.code,
        failure.message,
        failure.remedy,
        failure.position,
      );
    }
    this.#onReply?.();
  }
}
