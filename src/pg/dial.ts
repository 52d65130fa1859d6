// Finds a server among the hosts, their addresses, and the choices that sslmode leaves open.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { within } from "../base/waiting.ts";
import { reasonOf } from "./files.ts";
import { socketPath } from "./hosts.ts";
import { authenticate } from "./login.ts";
import { ServerError, SqlState, sqlStateOf } from "./server_error.ts";
import { decodeRow, Session } from "./session.ts";
import { describeTarget, type Settings, type Target } from "./settings.ts";
import { startTls } from "./tls.ts";
import { readTlsFiles, tlsError } from "./tls_files.ts";
import { requiresTls } from "./tls_settings.ts";
import { closeQuietly, findAddresses, openSocket, type Transport, writeAll } from "./transport.ts";
import { connectionLost, Wire } from "./wire.ts";

const SSL_REQUEST = Uint8Array.of(0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f);
/** No message is longer than the most that the server can allocate. */
const MAX_MESSAGE_BYTES = 2 ** 30 + 4;
const NO_TIMEOUT = " -c transaction_timeout=0";
const MAX_TIMER_MILLISECONDS = 2 ** 31 - 1;

/** Logs in to the first host that answers and suits `target_session_attrs`. */
export async function dial(
  settings: Settings,
  onWarning?: WarningHandler,
): Promise<{ session: Session; target: Target }> {
  const failures: WalsieveError[] = [];
  const { sessionKind } = settings;
  const kinds = sessionKind === "prefer-standby" ? ["standby", "any"] : [sessionKind];
  for (const kind of kinds) {
    for (const target of settings.targets) {
      const dialer = new Dialer(settings, target, failures, onWarning);
      const session = await dialer.connect(kind);
      if (session) return { session, target };
    }
  }
  throw summarize(failures);
}

/** Tries the addresses of one host. */
class Dialer {
  /** How far the latest attempt got, which decides whether sslmode allows another. */
  #reached: "socket" | "handshake" | "tls login" | "plain login" | "session" = "socket";

  constructor(
    private settings: Settings,
    private readonly target: Target,
    private readonly failures: WalsieveError[],
    private readonly onWarning?: WarningHandler,
  ) {}

  /** Returns undefined if the next host should be tried. As in libpq, a refusal ends the search. */
  async connect(kind: string): Promise<Session | undefined> {
    const addresses = await findAddresses(this.target).catch((error) => {
      this.#recordFailure(error);
      return [];
    });
    for (const address of addresses) {
      try {
        const session = await this.#connectInTime(address);
        const mismatch = checkKind(session.wire.parameters, kind);
        if (!mismatch) return session;
        await session.close(mismatch);
        this.#recordFailure(mismatch);
        return undefined;
      } catch (error) {
        if (this.#recordFailure(error).code !== "SOURCE_CONNECTION") throw summarize(this.failures);
      }
    }
    return undefined;
  }

  #recordFailure(error: unknown): WalsieveError {
    if (!(error instanceof WalsieveError)) throw error;
    const place = describeTarget(this.settings, [this.target]);
    error.message = `Cannot connect to ${place}: ${error.message}`;
    this.failures.push(error);
    return error;
  }

  async #connectInTime(address: string): Promise<Session> {
    const seconds = this.settings.connectTimeoutSeconds;
    const timeout = new AbortController();
    const opening = this.#negotiate(address, timeout.signal);
    if (seconds === 0) return await opening;
    const session = await within(Math.min(seconds * 1000, MAX_TIMER_MILLISECONDS), opening);
    if (session) return session;
    timeout.abort();
    throw new WalsieveError(
      "SOURCE_CONNECTION",
      `timed out after ${seconds} s`,
      "Check host, port and any firewall between here and the server, or raise connect_timeout",
    );
  }

  /** `allow` and `prefer` each get a second attempt, with the other choice of encryption. */
  async #negotiate(address: string, signal: AbortSignal): Promise<Session> {
    const mode = socketPath(this.target) ? "disable" : this.settings.tls.mode;
    try {
      return await this.#attempt(address, mode !== "disable" && mode !== "allow", signal);
    } catch (error) {
      const reached = this.#reached;
      const wasRejected = error instanceof ServerError &&
        error.sqlState !== SqlState.cannotConnectNow;
      const tryAgain = mode === "prefer"
        ? reached === "handshake" || reached === "tls login" && wasRejected
        : mode === "allow" && reached === "plain login" && wasRejected;
      if (!tryAgain || signal.aborted) throw error;
      const reason = reasonOf(error);
      const isDowngraded = this.#recordFailure(error).code === "UNSUPPORTED_RUNTIME";
      const session = await this.#attempt(address, mode === "allow", signal, isDowngraded);
      if (reached === "handshake") {
        const message = `The session is not encrypted, as sslmode=prefer allows: ${reason}`;
        this.onWarning?.({ code: "SOURCE_NOT_ENCRYPTED", message });
      }
      return session;
    }
  }

  async #attempt(
    address: string,
    wantTls: boolean,
    signal: AbortSignal,
    isDowngraded = false,
  ): Promise<Session> {
    const { settings, target, onWarning } = this;
    this.#reached = "socket";
    const socket = await openSocket(target, address, settings.keepalives, signal);
    let transport: Transport = socket;
    signal.addEventListener("abort", () => closeQuietly(transport));
    try {
      signal.throwIfAborted();
      if (wantTls && (settings.tls.direct || await this.#requestTls(socket))) {
        this.#reached = "handshake";
        transport = await this.#startTls(socket as Deno.TcpConn, signal);
      }
      this.#reached = transport === socket ? "plain login" : "tls login";
      const wire = new Wire(transport, onWarning);
      const channel = { certificate: transport.certificate, isDowngraded };
      const frontend = await authenticate(wire, settings, target, channel);
      this.#reached = "session";
      const session = new Session(wire, frontend);
      await session.readRows(decodeRow);
      wire.maxMessageBytes = MAX_MESSAGE_BYTES;
      // Older servers would refuse this setting in the start-up message.
      if (!settings.replication && parseInt(wire.parameters.get("server_version") ?? "") >= 17) {
        frontend.query("SET transaction_timeout = 0");
        await session.readRows(decodeRow);
      }
      return session;
    } catch (error) {
      closeQuietly(transport);
      // A short transaction_timeout can end the session before the SET. The server then evidently
      // knows the setting, so the next attempt turns it off in the start-up message.
      const options = settings.options ?? "";
      if (sqlStateOf(error) !== SqlState.transactionTimeout || options.endsWith(NO_TIMEOUT)) {
        throw error;
      }
      this.settings = { ...settings, options: options + NO_TIMEOUT };
      return await this.#attempt(address, wantTls, signal, isDowngraded);
    }
  }

  async #startTls(socket: Deno.TcpConn, signal: AbortSignal): Promise<Transport> {
    const { settings, target: host, onWarning } = this;
    if (settings.tls.mode === "verify-full" && !host.host) {
      throw tlsError("sslmode=verify-full has no name to verify", "Give host beside hostaddr");
    }
    const files = await readTlsFiles(settings.tls);
    return await startTls(socket, { host, settings, files, signal, onWarning });
  }

  /** Reads one byte only, so that nothing sent in the clear can pass for encrypted data. */
  async #requestTls(socket: Transport): Promise<boolean> {
    const answer = new Uint8Array(1);
    const count = await writeAll(socket, SSL_REQUEST).then(() => socket.read(answer))
      .catch(() => null);
    if (count === null) throw connectionLost("the server closed it when asked for TLS");
    const letter = String.fromCharCode(answer[0]);
    if (letter === "S") return true;
    if (letter === "E") throw connectionLost("the server could not start a process for it");
    if (letter !== "N") {
      throw new WalsieveError(
        "SOURCE_PROTOCOL",
        `expected S or N in answer to the request for TLS, found ${JSON.stringify(letter)}`,
        "Check that host and port lead to PostgreSQL",
      );
    }
    if (!requiresTls(this.settings.tls.mode)) return false;
    throw tlsError(
      `sslmode=${this.settings.tls.mode} needs TLS, which the server does not offer`,
      "Set ssl = on in the server's configuration, or lower sslmode if the network is trusted",
    );
  }
}

function checkKind(parameters: Map<string, string>, wanted: string): WalsieveError | undefined {
  const isStandby = parameters.get("in_hot_standby") === "on";
  const isReadOnly = isStandby || parameters.get("default_transaction_read_only") === "on";
  const found = [isReadOnly ? "read-only" : "read-write", isStandby ? "standby" : "primary"];
  if (wanted === "any" || found.includes(wanted)) return undefined;
  return new WalsieveError(
    "SOURCE_CONNECTION",
    `target_session_attrs expects ${wanted}, found a ${found.join(" ")}`,
    "List a server of that kind in host, or change target_session_attrs",
  );
}

/** Lists every failure, under the code and remedy of the one that the user can best act on. */
function summarize(failures: WalsieveError[]): WalsieveError {
  // When TLS fails for a reason of its own, the second attempt often just finds no pg_hba.conf line.
  const answered = failures.filter(({ code }) => code !== "SOURCE_CONNECTION");
  const main = answered.findLast(({ message }) => !/pg_hba\.conf|does not offer/.test(message)) ??
    answered[0] ?? failures[0];
  main.message = [...new Set(failures.map(({ message }) => message))].join("\n");
  return main;
}
