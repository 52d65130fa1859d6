// pg does the start-up and the password exchanges, and afterwards writes our messages. It talks to
// a stand-in for a socket, so that each request for authentication is checked before pg sees it.

import { WalsieveError } from "../base/errors.ts";
import { viewOf } from "../base/bytes.ts";
import { reasonOf } from "./files.ts";
import { parseFields, ServerError } from "./server_error.ts";
import type { Settings, Target } from "./settings.ts";
import type { Wire } from "./wire.ts";

/** The part of pg's `Connection` that writes the client's messages. */
export interface Frontend {
  query(text: string): void;
  parse(statement: { text: string }): void;
  bind(portal: { values: (string | Uint8Array | null)[]; binary: boolean }): void;
  execute(): void;
  sync(): void;
  endCopyFrom(): void;
  end(): void;
}

/** Settings in the start-up message outrank the server's, the database's, the role's and `options`. */
const SESSION_SETTINGS = {
  statement_timeout: "0",
  lock_timeout: "0",
  idle_in_transaction_session_timeout: "0",
  idle_session_timeout: "0",
  // With these, the server ends a session whose client has stopped, or whose host has vanished.
  wal_sender_timeout: "10s",
  tcp_user_timeout: "10min",
  tcp_keepalives_idle: "60s",
  search_path: "pg_catalog",
  row_security: "off",
  default_transaction_isolation: "read committed",
  exit_on_error: "off",
  client_min_messages: "warning",
  standard_conforming_strings: "on",
  array_nulls: "on",
  quote_all_identifiers: "off",
  bytea_output: "hex",
  DateStyle: "ISO, MDY",
  IntervalStyle: "postgres",
  extra_float_digits: "1",
};

/** The codes of the Authentication messages. */
const OK = 0, SASL = 10, SASL_CONTINUE = 11, SASL_FINAL = 12;
const METHODS: Record<number, string | undefined> = {
  [OK]: "none",
  3: "password",
  5: "md5",
  7: "gss",
  9: "sspi",
  [SASL]: "scram-sha-256",
};

/**
 * Sends the start-up message and returns once the server has accepted the client's proof.
 *
 * @param channel.certificate The server's, for channel binding.
 * @param channel.isDowngraded Whether the session lacks TLS only because the runtime could not do it.
 */
export async function authenticate(
  wire: Wire,
  settings: Settings,
  target: Target,
  { certificate, isDowngraded }: { certificate?: Uint8Array; isDowngraded: boolean },
): Promise<Frontend> {
  const [{ default: pg }, { EventEmitter }, { Buffer }] = await Promise.all([
    import("npm:pg@8.23.1"),
    import("node:events"),
    import("node:buffer"),
  ]);
  const stream = Object.assign(new EventEmitter(), {
    writable: true,
    write: (bytes: Uint8Array) => wire.send(bytes),
    getPeerCertificate: () => ({ raw: certificate }),
    setNoDelay(): void {},
    connect(): void {},
  });
  const canBind = certificate !== undefined && settings.channelBinding !== "disable";
  const client = new pg.Client({
    stream,
    user: settings.user,
    password: () => target.password?.reveal(),
    enableChannelBinding: canBind,
    scramMaxIterations: 10_000_000,
    // Left unset, pg would take these two from the environment and start TLS itself.
    ssl: false,
    sslnegotiation: "postgres",
  });
  client.getStartupConf = () => startupParameters(settings);
  const fail = (error: unknown): void => {
    if (error) {
      wire.fail(authenticationError(reasonOf(error), "Check that this is the right server"));
    }
  };
  client.on("error", fail).connect(fail);
  stream.emit("connect");

  const checkRequest = requestChecker(settings, target, canBind, isDowngraded);
  while (true) {
    const { type, body } = await wire.receive();
    if (type === "E") throw new ServerError(parseFields(body));
    if (type !== "R" || body.length < 4) {
      throw wire.violation("a request for authentication", `message ${JSON.stringify(type)}`);
    }
    const code = viewOf(body).getUint32(0);
    checkRequest(code, body.subarray(4));
    if (code === OK) return client.connection;
    const message = Buffer.concat([Buffer.from("R...."), body]);
    message.writeUInt32BE(body.length + 4, 1);
    stream.emit("data", message);
  }
}

function startupParameters(settings: Settings): Record<string, string> {
  const { user, database, replication, applicationName, options, timeZone } = settings;
  return {
    user,
    ...replication ? { database: "replication", replication: "true" } : { database },
    application_name: applicationName,
    ...options && { options },
    ...timeZone && { TimeZone: timeZone },
    ...SESSION_SETTINGS,
    // An idle walsender may hold a temporary slot, so it gets a limit. It cannot run SET later.
    ...replication && { idle_session_timeout: "10min" },
  };
}

/** Makes a function that throws on any step of the exchange that the settings do not allow. */
function requestChecker(
  { allowedMethods, channelBinding, passwordFile }: Settings,
  { password }: Target,
  canBind: boolean,
  isDowngraded: boolean,
): (code: number, payload: Uint8Array) => void {
  /** The code that must come next, once a method has been chosen. */
  let expected: number | undefined;
  return (code, payload) => {
    if (expected !== undefined) {
      // Without this, a false server could skip the step of SCRAM in which it proves itself.
      if (code !== expected) {
        throw authenticationError(
          `expected authentication step ${expected}, found ${code}`,
          "Check that this is the right server",
        );
      }
      expected = code === SASL_CONTINUE ? SASL_FINAL : OK;
      return;
    }
    expected = code === SASL ? SASL_CONTINUE : OK;
    const mechanisms = code === SASL ? new TextDecoder().decode(payload).split("\0") : [];
    const method = mechanisms.includes("OAUTHBEARER") ? "oauth" : METHODS[code] ?? `number ${code}`;
    if (!["none", "password", "md5", "scram-sha-256"].includes(method)) {
      throw authenticationError(
        `the server asks for authentication method ${method}, which walsieve does not have`,
        "Let this user in by scram-sha-256, cert or peer in the server's pg_hba.conf",
      );
    }
    if (!allowedMethods.includes(method)) {
      throw authenticationError(
        `require_auth expects ${allowedMethods.join(" or ")}, but the server's method is ${method}`,
        "Check that this is the right server, then change its pg_hba.conf or require_auth",
      );
    }
    if (channelBinding === "require" && !(canBind && mechanisms.includes("SCRAM-SHA-256-PLUS"))) {
      throw authenticationError(
        `channel_binding=require expects SCRAM over TLS, found method ${method}` +
          (canBind ? " without binding" : " without TLS"),
        "Connect by TCP with TLS, and use scram-sha-256 in the server's pg_hba.conf",
      );
    }
    if (method === "password" && isDowngraded) {
      throw new WalsieveError(
        "UNSUPPORTED_RUNTIME",
        `Deno ${Deno.version.deno} cannot encrypt this session, in which the server asks for ` +
          "the password in the clear",
        "Run or compile walsieve with Deno 2, or give sslrootcert, or accept " +
          "the risk with sslmode=disable",
      );
    }
    if (method !== "none" && !password) {
      throw authenticationError(
        `the server asks for a password, and neither the settings nor ${passwordFile} have one`,
        "Add a host:port:database:user:password line to that file, saved as UTF-8 with mode 600, " +
          "or set PGPASSWORD",
      );
    }
  };
}

function authenticationError(message: string, remedy: string): WalsieveError {
  return new WalsieveError("SOURCE_AUTHENTICATION", message, remedy);
}
