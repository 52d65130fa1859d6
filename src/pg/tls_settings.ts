import { choice, type Environment, settingsError, type Values, whereSet } from "./keywords.ts";
import { Secret } from "../base/secret.ts";

const MODES = ["prefer", "disable", "allow", "require", "verify-ca", "verify-full"] as const;
const VERSIONS = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"] as const;

/** Where Debian, Red Hat, SUSE, and Alpine or macOS keep the certificates that they trust. */
const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

/** libpq's `ssl*` settings, with default paths filled in. The files need not exist. */
export interface TlsSettings {
  readonly mode: typeof MODES[number];
  /** Whether to start the handshake at once, without an SSLRequest. */
  readonly direct: boolean;
  /** Whether `sslrootcert` is `system`. */
  readonly trustsSystem: boolean;
  /** The first of these that exists holds the trusted certificates. */
  readonly rootFiles: readonly string[];
  /** Undefined if no client certificate may be sent. */
  readonly certificateFile?: string;
  readonly keyFile: string;
  readonly keyPassword?: Secret;
  readonly revocationFile?: string;
  readonly revocationFolder?: string;
  readonly sendServerName: boolean;
  readonly minVersion: typeof VERSIONS[number];
  readonly maxVersion: typeof VERSIONS[number];
}

/** Checks the `ssl*` settings against each other and applies libpq's defaults. */
export function resolveTls(values: Values, env: Environment, home: string): TlsSettings {
  const system = values.sslrootcert === "system";
  const mode = system && values.sslmode === undefined
    ? "verify-full"
    : choice(values, "sslmode", MODES);
  if (system && mode !== "verify-full") {
    throw settingsError(
      `sslrootcert=system needs sslmode=verify-full, found ${mode}`,
      "Use verify-full: anyone can get a certificate from a public authority for some other name",
    );
  }
  const direct = choice(values, "sslnegotiation", ["postgres", "direct"]) === "direct";
  if (direct && !requiresTls(mode)) {
    throw settingsError(
      `sslnegotiation=direct needs sslmode=require or stronger, found ${mode}`,
      "Raise sslmode, or remove sslnegotiation",
    );
  }
  const minVersion = version(values, "ssl_min_protocol_version") ?? "TLSv1.2";
  const maxVersion = version(values, "ssl_max_protocol_version") ?? "TLSv1.3";
  if (maxVersion < minVersion || maxVersion < "TLSv1.2") {
    throw settingsError(
      `Expected a range of TLS versions with 1.2 or 1.3 in it, found ${minVersion} to ${maxVersion}`,
      `Raise ${whereSet("ssl_max_protocol_version")}`,
    );
  }
  const folder = `${home}/.postgresql`;
  const systemBundles = env.SSL_CERT_FILE ? [env.SSL_CERT_FILE] : SYSTEM_BUNDLES;
  const sendCertificate = choice(values, "sslcertmode", ["allow", "disable"]) === "allow";
  return {
    mode,
    direct,
    trustsSystem: system,
    rootFiles: system ? systemBundles : [values.sslrootcert || `${folder}/root.crt`],
    certificateFile: sendCertificate ? values.sslcert || `${folder}/postgresql.crt` : undefined,
    keyFile: values.sslkey || `${folder}/postgresql.key`,
    keyPassword: values.sslpassword ? new Secret(values.sslpassword) : undefined,
    revocationFile: values.sslcrl ||
      (values.sslcrldir || system ? undefined : `${folder}/root.crl`),
    revocationFolder: values.sslcrldir || undefined,
    sendServerName: values.sslsni?.startsWith("1") ?? true,
    minVersion,
    maxVersion,
  };
}

/** Whether an sslmode rules out an unencrypted TCP session. */
export function requiresTls(mode: TlsSettings["mode"]): boolean {
  return mode === "require" || mode.startsWith("verify");
}

function version(
  values: Values,
  keyword: "ssl_min_protocol_version" | "ssl_max_protocol_version",
): typeof VERSIONS[number] | undefined {
  const text = values[keyword]?.replace(/^tlsv/i, "TLSv");
  return text ? choice({ [keyword]: text }, keyword, VERSIONS) : undefined;
}
