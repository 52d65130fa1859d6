import { pause } from "../base/waiting.ts";
import { borrowBuffer, returnBuffer } from "./buffer_pool.ts";
import { ioError } from "../fs/io_error.ts";
import { isRemote, type Range, read } from "../store/store.ts";

/** Small enough that the bytes are still in the processor's cache when they are used. */
const READ_BYTES = 256 * 1024;
const MAX_STDIN_PAUSE_MILLISECONDS = 20;

/** A file, an object, a pipe or stdin, read ahead into one buffer. Views of it last until the next fill. */
export class ByteSource {
  /** How many bytes have been consumed. */
  offset = 0;
  /** Whether the end has been met, so that {@link available} is all there is. */
  ended = false;
  #buffer = borrowBuffer(READ_BYTES);
  #start = 0;
  #end = 0;

  private constructor(
    /** What messages call the input. */
    readonly name: string,
    private readonly read: (into: Uint8Array) => number | null | Promise<number | null>,
    private readonly file?: { close(): void },
  ) {}

  /** Opens a location or a range of it, or stdin for `-`. */
  static async open(path: string, range?: Range): Promise<ByteSource> {
    if (path === "-") return new ByteSource("stdin", readStdin);
    if (range || isRemote(path)) return ByteSource.of(path, read(path, range));
    try {
      // Synchronous calls are faster, but on a pipe they could hold up timers and signals for ever.
      if (Deno.statSync(path).isFile) {
        const file = Deno.openSync(path);
        return new ByteSource(path, (into) => file.readSync(into), file);
      }
      const pipe = await Deno.open(path);
      return new ByteSource(path, (into) => pipe.read(into), pipe);
    } catch (error) {
      throw ioError(error, "read", path);
    }
  }

  /** Reads from chunks, each of which is copied before the next is pulled. */
  static of(name: string, chunks: AsyncIterator<Uint8Array, void>): ByteSource {
    let rest: Uint8Array = new Uint8Array();
    const copy = async (into: Uint8Array): Promise<number | null> => {
      while (rest.length === 0) {
        const { done, value } = await chunks.next();
        if (done) return null;
        rest = value;
      }
      const count = Math.min(rest.length, into.length);
      into.set(rest.subarray(0, count));
      rest = rest.subarray(count);
      return count;
    };
    return new ByteSource(name, copy, { close: () => void chunks.return?.().catch(() => {}) });
  }

  /** The bytes that have been read and not yet consumed. */
  get available(): Uint8Array {
    return this.#buffer.subarray(this.#start, this.#end);
  }

  /** Reads until `count` bytes are available. Returns false if the input ends first. */
  async fill(count = 1): Promise<boolean> {
    if (this.#end - this.#start < count && !this.ended) this.#makeRoom(count);
    while (this.#end - this.#start < count && !this.ended) {
      this.#end += await this.#readInto(this.#buffer.subarray(this.#end));
    }
    return this.#end - this.#start >= count;
  }

  /** Consumes the available bytes, but no more than `limit`, and returns them. */
  consume(limit = Infinity): Uint8Array {
    const bytes = this.#buffer.subarray(this.#start, Math.min(this.#end, this.#start + limit));
    this.#start += bytes.length;
    this.offset += bytes.length;
    return bytes;
  }

  /** Consumes all the rest. What has not been read yet is read straight into `buffer`. */
  async *drain(buffer = this.#buffer): AsyncGenerator<Uint8Array> {
    if (this.#end > this.#start) yield this.consume();
    while (!this.ended) {
      const bytes = buffer.subarray(0, await this.#readInto(buffer));
      this.offset += bytes.length;
      if (bytes.length > 0) yield bytes;
    }
  }

  /** Closes the file, but leaves stdin open. */
  close(): void {
    returnBuffer(this.#buffer);
    this.file?.close();
  }

  async #readInto(buffer: Uint8Array): Promise<number> {
    try {
      const read = await this.read(buffer);
      this.ended = read === null;
      return read ?? 0;
    } catch (error) {
      throw ioError(error, "read", this.name);
    }
  }

  #makeRoom(count: number): void {
    const old = this.#buffer;
    if (count > old.length) {
      this.#buffer = borrowBuffer(2 ** Math.ceil(Math.log2(count)));
      this.#buffer.set(old.subarray(this.#start, this.#end));
      returnBuffer(old);
    } else old.copyWithin(0, this.#start, this.#end);
    this.#end -= this.#start;
    this.#start = 0;
  }
}

/** Whoever shares standard input with us can make it non-blocking, as Node does. */
async function readStdin(into: Uint8Array): Promise<number | null> {
  for (let tries = 0;; tries++) {
    try {
      return await Deno.stdin.read(into);
    } catch (error) {
      if (!(error instanceof Deno.errors.WouldBlock)) throw error;
      await pause(Math.min(tries, MAX_STDIN_PAUSE_MILLISECONDS));
    }
  }
}
