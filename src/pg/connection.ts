import { Buffer } from "node:buffer";
import { assert, WalsieveError } from "../base/errors.ts";
import { dial } from "./dial.ts";
import type { Host } from "./hosts.ts";
import { decodeRow, type RawRow, type Row, type Session } from "./session.ts";
import { type ConnectOptions, describeTarget, resolveSettings } from "./settings.ts";
import { isBorrowed } from "./wire.ts";

export { ServerError } from "./server_error.ts";
export type { RawRow, Row } from "./session.ts";
export type { ConnectOptions } from "./settings.ts";

/** A value for `$1`, `$2` and so on. It travels apart from the statement: bytes in binary, all else as text. */
export type Parameter = string | number | bigint | boolean | Uint8Array | null;

/**
 * Connects as libpq would.
 *
 * @example
 * ```ts ignore
 * const connection = await connect("postgresql://reader@db.example.com/shop");
 * const [[name]] = await connection.query("SELECT relname FROM pg_class WHERE oid = $1", [1259]);
 * await connection.close();
 * ```
 *
 * @param conninfo A URL, `key=value` pairs, a database name, or empty for the PG* variables alone.
 */
export async function connect(conninfo: string, options: ConnectOptions = {}): Promise<Connection> {
  const settings = await resolveSettings(conninfo, options);
  const { session, target } = await dial(settings, options.onWarning);
  return new Connection(
    session,
    settings.user,
    settings.database,
    describeTarget(settings, [target]),
    { host: target.host, hostaddr: target.hostaddr, port: target.port },
  );
}

/** Runs `work` on a connection of its own, and closes that afterwards. */
export async function withConnection<Result>(
  conninfo: string,
  options: ConnectOptions,
  work: (connection: Connection) => Promise<Result>,
): Promise<Result> {
  const connection = await connect(conninfo, options);
  return await work(connection).finally(() => connection.close());
}

/**
 * A session on the server. Calls run one after another, in the order in which they were made. Once
 * the session has dropped, every call rejects with the reason.
 */
export class Connection {
  readonly #session: Session;
  /** Settles when the calls made so far have ended. */
  #queue: Promise<unknown> = Promise.resolve();
  #isStreaming = false;
  #closed?: Promise<void>;

  /**
   * @param user The role that logged in.
   * @param database The database that the settings name, also for a physical connection.
   * @param description Names the server and the role for messages, without a password.
   * @param host The host that answered, for a second session that must reach the same server.
   */
  constructor(
    session: Session,
    readonly user: string,
    readonly database: string,
    readonly description: string,
    readonly host: Host,
  ) {
    this.#session = session;
  }

  /** The server's major version, such as 17. */
  get major(): number {
    return parseInt(this.#session.wire.parameters.get("server_version") ?? "");
  }

  /** The name of the database's encoding. */
  get serverEncoding(): string {
    return this.#session.wire.parameters.get("server_encoding")!;
  }

  /** False once the session has been closed, or seen to fail. */
  get isOpen(): boolean {
    return this.#closed === undefined && this.#session.wire.failure === undefined;
  }

  /** Whether the server is in recovery. */
  get isStandby(): boolean {
    return this.#session.wire.parameters.get("in_hot_standby") === "on";
  }

  /**
   * Runs SQL or a replication command, and returns all its rows at once. Without parameters, the
   * text may hold several statements. The search path is `pg_catalog` alone.
   */
  query(text: string, parameters: readonly Parameter[] = []): Promise<Row[]> {
    return this.#run(text, parameters, false, decodeRow);
  }

  /**
   * Runs SQL that returns one `bytea`, such as `pg_read_binary_file`, and returns its bytes, which
   * are the caller's to keep. They travel in binary, and a large value is never copied.
   */
  async queryBytes(
    text: string,
    parameters: readonly Parameter[] = [],
  ): Promise<Uint8Array | null> {
    const rows = await this.#run(text, parameters, true, copyRow);
    assert(rows.length === 1 && rows[0].length === 1, "queryBytes needs one row of one column");
    return rows[0][0];
  }

  /** Runs SQL, and shows `visit` each row in binary. Its bytes are valid until it returns. */
  async queryEach(
    text: string,
    parameters: readonly Parameter[],
    visit: (row: RawRow) => void,
  ): Promise<void> {
    // The rest of the rows must be read in any case, or the next call would get them.
    let failure: { error: unknown } | undefined;
    await this.#run(text, parameters, true, (row) => {
      try {
        if (!failure) visit(row);
      } catch (error) {
        failure = { error };
      }
    });
    if (failure) throw failure.error;
  }

  /** Like {@link query} without parameters, for a command whose text may not be UTF-8. */
  queryRaw(text: string): Promise<RawRow[]> {
    return this.#run(text, [], false, copyRow);
  }

  /**
   * Lends out the session, for a command that streams. No other call may be made until `release`,
   * which the borrower calls when the server is ready for a command or the wire failed.
   */
  borrow(): Promise<{ session: Session; release: () => void }> {
    return this.#enqueue((session) => {
      this.#isStreaming = true;
      const release = (): void => {
        session.wire.unwatch();
        this.#isStreaming = false;
      };
      return Promise.resolve({ session, release });
    });
  }

  /** Ends the session and rejects the calls that are under way. It never fails. */
  close(): Promise<void> {
    return this.#closed ??= this.#session.close(
      new WalsieveError(
        "SOURCE_CONNECTION",
        `The connection to ${this.description} has been closed`,
        "Connect again",
      ),
    );
  }

  #run<T>(
    text: string,
    parameters: readonly Parameter[],
    binary: boolean,
    convert: (row: RawRow) => T,
  ): Promise<T[]> {
    return this.#enqueue(async (session) => {
      const { frontend } = session;
      // A walsender takes only simple queries, which have neither parameters nor binary results.
      if (parameters.length === 0 && !binary) {
        frontend.query(text);
      } else {
        frontend.parse({ text });
        frontend.bind({ values: parameters.map(toBindValue), binary });
        frontend.execute();
        frontend.sync();
      }
      return (await session.readRows(convert)).rows;
    });
  }

  #enqueue<T>(work: (session: Session) => Promise<T>): Promise<T> {
    const result = this.#queue.then(async () => {
      await this.#closed;
      const { failure } = this.#session.wire;
      if (failure) throw failure;
      assert(!this.#isStreaming, "a command was given to a connection that is streaming");
      return work(this.#session);
    });
    this.#queue = result.then(() => {}, () => {});
    return result;
  }
}

function copyRow(row: RawRow): RawRow {
  return row.map((value) => value && isBorrowed(value) ? value.slice() : value);
}

function toBindValue(value: Parameter): Buffer | string | null {
  if (!(value instanceof Uint8Array)) return value?.toString() ?? null;
  return Buffer.from(value.buffer, value.byteOffset, value.length);
}
