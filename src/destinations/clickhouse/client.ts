// Talks to ClickHouse over HTTP. A request whose outcome is unknown is sent again, so every
// statement must do no harm if it runs twice in a row, or else come with `hasRun`.

import { Buffer } from "node:buffer";
import { WalsieveError, type WarningHandler } from "../../base/errors.ts";
import { backoff } from "../../base/retry.ts";
import { pause } from "../../base/waiting.ts";
import type { Secret } from "../../base/secret.ts";
import { LARGE_BYTES, slicesOf } from "../../base/large.ts";
import type { Address } from "./address.ts";
import { ALREADY_RUNNING, type Fault, faultIn } from "./faults.ts";
import { quoteName } from "./quote.ts";

export { type Address, parseAddress, readPassword } from "./address.ts";

export interface ClientOptions {
  readonly address: Address;
  readonly password: Secret;
  /** Ends the retrying. A request that is under way, or comes later, still gets a few seconds. */
  readonly signal?: AbortSignal;
  readonly onWarning?: WarningHandler;
  /** How long an insert or a query may take before it is sent again. */
  readonly timeoutMilliseconds?: number;
  /** How often one request may be sent again. The default is for as long as it takes. */
  readonly maxRetries?: number;
}

export interface RequestOptions {
  readonly settings?: Readonly<Record<string, string | number>>;
  /**
   * The server runs one request with an id at a time. So those that share an id cannot be overtaken
   * by an attempt that timed out, or by one of a process that was killed.
   */
  readonly queryId?: string;
  readonly timeoutMilliseconds?: number;
  /** For a statement that must not run twice: whether an attempt with no answer took effect. */
  readonly hasRun?: () => Promise<boolean>;
}

interface Call extends RequestOptions {
  readonly sql: string;
  readonly rows?: Uint8Array;
  readonly format?: string;
}

/** The first version with the setting `lightweight_deletes_sync`, the newest thing that we use. */
const OLDEST = { year: 24, release: 4 };
const TIMEOUT_MILLISECONDS = 60_000;
/** A statement may copy a whole table. */
export const COMMAND_TIMEOUT_MILLISECONDS = 6 * 3600_000;
const REACH_MILLISECONDS = 30_000;
/** Proxies refuse URLs of 8 kB. A longer insert goes before its rows, at the cost of a copy. */
const MAX_URL_QUERY_LENGTH = 4096;
/** Each slice of a streamed body waits for a turn of the event loop, which is busy with the next batch. */
const SLICE_BYTES = 1024 * 1024;
const GRACE_MILLISECONDS = 5000;
const DELAYS = { firstMilliseconds: 50, maxMilliseconds: 10_000 };

export class ClickHouseClient {
  readonly address: Address;
  /** How many requests have been sent again. */
  retries = 0;
  /** Whether the last attempt met a fault that passes. */
  isFailing = false;
  readonly #options: ClientOptions;
  readonly #closing = new AbortController();
  readonly #stopping = new AbortController();
  readonly #stop = (): void => this.#stopping.abort();

  constructor(options: ClientOptions) {
    this.#options = options;
    this.address = options.address;
    if (options.signal?.aborted) this.#stop();
    options.signal?.addEventListener("abort", this.#stop);
  }

  /** A table of the database, quoted. Requests have no current database, since it may not exist yet. */
  table(name: string): string {
    return `${quoteName(this.address.database)}.${quoteName(name)}`;
  }

  /** Logs in, with no second try: if the server was never reached, the URL is probably wrong. */
  async reach(): Promise<void> {
    const sql = "SELECT 1";
    const timeoutMilliseconds = REACH_MILLISECONDS;
    const outcome = await this.#attempt({ sql, format: "RowBinary", timeoutMilliseconds });
    if (outcome instanceof Uint8Array) return;
    if (outcome.kind === "login") throw this.#errorOf(outcome, sql);
    // Only ClickHouse gives a code, so the address is right.
    if (outcome.code !== undefined) return;
    throw new WalsieveError(
      outcome.kind === "transient" ? "CLICKHOUSE_UNAVAILABLE" : "CLICKHOUSE_REFUSED",
      `Cannot reach ${this.#describe(outcome)}`,
      "Check that it is running, and that the URL names its HTTP port: 8123, or 8443 for https, " +
        "by default. DENO_CERT names a file with a private certificate authority",
    );
  }

  async requireVersion(): Promise<void> {
    const [[version]] = await this.rows("SELECT version()");
    const [year, release] = version.split(".").map(Number);
    if (year > OLDEST.year || (year === OLDEST.year && release >= OLDEST.release)) return;
    throw new WalsieveError(
      "CLICKHOUSE_REFUSED",
      `Expected ClickHouse ${OLDEST.year}.${OLDEST.release} or later, found ${version}`,
      "Upgrade it",
    );
  }

  /** Runs a statement that returns nothing. */
  async command(sql: string, options: RequestOptions = {}): Promise<void> {
    await this.#send({ timeoutMilliseconds: COMMAND_TIMEOUT_MILLISECONDS, ...options, sql });
  }

  /** The whole result in RowBinary, so the query must bound its size. */
  query(sql: string, options: RequestOptions = {}): Promise<Uint8Array> {
    return this.#send({ ...options, sql, format: "RowBinary" });
  }

  /** The whole result, with each value as text. */
  async rows(sql: string, options: RequestOptions = {}): Promise<string[][]> {
    const body = await this.#send({ ...options, sql, format: "JSONCompact" });
    const { data, exception } = JSON.parse(new TextDecoder().decode(body));
    if (exception) throw this.#errorOf({ kind: "permanent", message: exception }, sql);
    return data.map((row: unknown[]) => row.map(String));
  }

  /** `into` is a quoted table, perhaps with a list of columns. `rows` are in RowBinary. */
  async insert(into: string, rows: Uint8Array, options: RequestOptions = {}): Promise<void> {
    await this.#send({ ...options, sql: `INSERT INTO ${into} FORMAT RowBinary`, rows });
  }

  /** Calls off every request at once. */
  close(): void {
    this.#options.signal?.removeEventListener("abort", this.#stop);
    this.#stop();
    this.#closing.abort();
  }

  async #send(call: Call): Promise<Uint8Array> {
    const { signal } = this.#stopping;
    for (let attempt = 0;; attempt++) {
      if (attempt > 0 && await call.hasRun?.()) return new Uint8Array();
      const outcome = await this.#attempt(call);
      if (outcome instanceof Uint8Array) {
        this.isFailing = false;
        return outcome;
      }
      // The server may answer a moment before it forgets the id of the request that it answers.
      const isRoutine = outcome.code === ALREADY_RUNNING && attempt === 0;
      const isOver = signal.aborted || attempt >= (this.#options.maxRetries ?? Infinity);
      if (outcome.kind !== "transient" || (isOver && !isRoutine)) {
        throw this.#errorOf(outcome, call.sql);
      }
      const delay = backoff(attempt + 1, DELAYS);
      if (isRoutine) {
        await pause(delay, this.#closing.signal);
        continue;
      }
      this.retries++;
      this.#options.onWarning?.({
        code: "CLICKHOUSE_RETRY",
        message: `${this.#describe(outcome)}. Trying again in ${delay / 1000} s`,
      });
      this.isFailing = true;
      await pause(delay, signal);
    }
  }

  async #attempt(call: Call): Promise<Uint8Array | Fault> {
    const { address, password, timeoutMilliseconds = TIMEOUT_MILLISECONDS } = this.#options;
    const url = new URL(address.origin);
    // With the result held back until the end, most faults come with a status of their own.
    // Behind a balancer, as in ClickHouse Cloud, a read must see what another replica was sent.
    const parameters = { wait_end_of_query: 1, select_sequential_consistency: 1, ...call.settings };
    for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, `${value}`);
    const isInUrl = call.rows && encodeURIComponent(call.sql).length <= MAX_URL_QUERY_LENGTH;
    if (isInUrl) url.searchParams.set("query", call.sql);
    if (call.format) url.searchParams.set("default_format", call.format);
    if (call.queryId) url.searchParams.set("query_id", call.queryId);
    const login = Buffer.from(`${address.user}:${password.reveal()}`).toString("base64");
    const limit = this.#limit(call.timeoutMilliseconds ?? timeoutMilliseconds);
    try {
      const response = await fetch(url, {
        method: "POST",
        headers: { authorization: `Basic ${login}`, "accept-encoding": "identity" },
        body: call.rows ? bodyOf(isInUrl ? "" : `${call.sql}\n`, call.rows) : call.sql,
        // A redirect would turn the request into a GET, or take the password elsewhere.
        redirect: "manual",
        signal: limit.signal,
      });
      const { body, cut } = await readBody(response);
      const fault = faultIn(response, body, call.format !== undefined);
      if (!fault && cut) throw cut;
      return fault ?? body;
    } catch (error) {
      return limit.signal.aborted
        ? { kind: "transient", message: "no answer in time" }
        : connectionFault(error);
    } finally {
      limit.end();
    }
  }

  #limit(milliseconds: number): { signal: AbortSignal; end(): void } {
    const limit = new AbortController();
    const abort = (): void => limit.abort();
    const timers = [setTimeout(abort, milliseconds)];
    const startGrace = (): void => void timers.push(setTimeout(abort, GRACE_MILLISECONDS));
    const watched = [[this.#closing.signal, abort], [this.#stopping.signal, startGrace]] as const;
    for (const [signal, react] of watched) {
      if (signal.aborted) react();
      else signal.addEventListener("abort", react);
    }
    return {
      signal: limit.signal,
      end(): void {
        for (const timer of timers) clearTimeout(timer);
        for (const [signal, react] of watched) signal.removeEventListener("abort", react);
      },
    };
  }

  #describe({ message }: Fault): string {
    return `ClickHouse at ${this.address.origin}: ${message.replace(/\.$/, "")}`;
  }

  #errorOf(fault: Fault, sql: string): WalsieveError {
    const message = this.#describe(fault);
    if (fault.kind === "transient") {
      return new WalsieveError(
        "CLICKHOUSE_UNAVAILABLE",
        `Stopped while waiting for ${message}`,
        "Run again when it is back. What it has not acknowledged will be sent again",
      );
    }
    if (fault.kind === "login") {
      return new WalsieveError(
        "CLICKHOUSE_AUTHENTICATION",
        message,
        "Check the user in the URL, and CLICKHOUSE_PASSWORD or --clickhouse-password-file. " +
          "In that file, spaces at the end of the line count",
      );
    }
    return new WalsieveError(
      "CLICKHOUSE_REFUSED",
      `${message}. The statement was: ${sql.length > 300 ? `${sql.slice(0, 300)}...` : sql}`,
      "Put right what the message names, and run again",
    );
  }
}

/** `fetch` copies a body that it is given whole, so a large one is streamed. */
function bodyOf(head: string, rows: Uint8Array): BodyInit {
  const first = head === "" ? [] : [Buffer.from(head)];
  if (rows.length >= LARGE_BYTES) {
    return ReadableStream.from([...first, ...slicesOf(rows, SLICE_BYTES)]);
  }
  return (head === "" ? rows : Buffer.concat([...first, rows])) as Uint8Array<ArrayBuffer>;
}

/** Keeps a partial body, since a server that fails late says why and then cuts the connection. */
async function readBody(response: Response): Promise<{ body: Uint8Array; cut?: unknown }> {
  const parts: Uint8Array[] = [];
  let cut: unknown;
  try {
    for await (const part of response.body ?? []) parts.push(part);
  } catch (error) {
    cut = error;
  }
  const { buffer, byteOffset, length } = parts.length === 1 ? parts[0] : Buffer.concat(parts);
  return { body: new Uint8Array(buffer, byteOffset, length), cut };
}

/** A failed connection may pass, unless its cause is a certificate or a port without TLS. */
function connectionFault(error: unknown): Fault {
  const { message, cause } = error as Error;
  const text = (cause instanceof Error ? cause.message : message)
    .replace(/^error sending request .*?\(?https?:\S+( \(\S+\))?:? /, "");
  const isTls = /certificate|corrupt message/i.test(text);
  return { kind: isTls ? "permanent" : "transient", message: text };
}
