// Reads an object. A download that breaks goes on where it stopped, in the same version of the object.

import { WalsieveError } from "../../base/errors.ts";
import type { Range } from "../store.ts";
import { notS3, unavailable } from "./errors.ts";
import { failureOf, open, type OpenReply, type S3Request, withRetries } from "./request.ts";

/** Gives fewer bytes than the range has if the object ends first. */
export async function* download(
  location: string,
  range: Range | undefined,
  signal: AbortSignal | undefined,
): AsyncGenerator<Uint8Array, void> {
  using object = new Download({ method: "GET", action: "read", location, signal }, range);
  // The attempts are counted for each chunk, so a download that makes progress never gives up.
  for (let chunk; (chunk = await withRetries(() => object.next(), signal));) yield chunk;
}

class Download implements Disposable {
  readonly #request: S3Request;
  #offset: number;
  /** Infinite until the range or a reply gives it. */
  #end: number;
  #etag: string | undefined;
  #reply: OpenReply | undefined;

  constructor(request: S3Request, range: Range | undefined) {
    this.#request = request;
    this.#offset = range?.offset ?? 0;
    this.#end = range ? range.offset + range.bytes : Infinity;
  }

  /** The next chunk, or undefined at the end. After an error, it can be called again. */
  async next(): Promise<Uint8Array | undefined> {
    try {
      if (!this.#reply && this.#offset < this.#end) await this.#open();
      // Reading past the last byte frees the connection for the next request.
      const chunk = await this.#reply?.next();
      if (this.#offset >= this.#end) return undefined;
      if (chunk) this.#offset += chunk.length;
      if (chunk || this.#end === Infinity) return chunk;
      const reason = `the reply ended at byte ${this.#offset} of ${this.#end}`;
      throw unavailable(failureOf(this.#request), reason);
    } catch (error) {
      this[Symbol.dispose]();
      throw error;
    }
  }

  [Symbol.dispose](): void {
    this.#reply?.[Symbol.dispose]();
    this.#reply = undefined;
  }

  async #open(): Promise<void> {
    const last = this.#end === Infinity ? "" : this.#end - 1;
    const isWhole = this.#offset === 0 && this.#end === Infinity;
    const headers = {
      ...isWhole ? {} : { range: `bytes=${this.#offset}-${last}` },
      ...this.#etag === undefined ? {} : { "if-match": this.#etag },
    };
    const reply = this.#reply = await open({ ...this.#request, headers, expects: [412, 416] });
    const etag = reply.headers.get("etag");
    if (reply.status === 412 || (etag !== null && etag !== (this.#etag ?? etag))) {
      throw new WalsieveError(
        "IO_FAILED",
        `${failureOf(this.#request)}: the object was replaced while it was read`,
        "Run again once nothing writes to it",
      );
    }
    if (reply.status === 416) {
      this.#end = this.#offset;
      return;
    }
    if (etag === null) throw notS3(failureOf(this.#request), "an ETag");
    this.#etag = etag;
    const [start, end] = extentOf(reply);
    if (start !== this.#offset || end > this.#end) {
      throw notS3(failureOf(this.#request), `the range ${headers.range}`);
    }
    this.#end = end;
  }
}

/** The part of the object that a reply holds. */
function extentOf({ status, headers }: OpenReply): [start: number, end: number] {
  if (status !== 206) return [0, Number(headers.get("content-length") ?? Infinity)];
  const [, first, last] = /^bytes (\d+)-(\d+)\//.exec(headers.get("content-range") ?? "") ?? [];
  return [Number(first), Number(last) + 1];
}
