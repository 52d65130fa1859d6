import { WalsieveError } from "../base/errors.ts";
import { parsePem } from "./der.ts";
import { reasonOf, statIfPresent } from "./files.ts";
import { Secret } from "../base/secret.ts";
import type { TlsSettings } from "./tls_settings.ts";

/** What the files that the TLS settings name hold. */
export interface TlsFiles {
  /** The trusted certificates in PEM. If there are any, the server is verified in every mode. */
  readonly roots?: string;
  /** Undefined if revocation is not checked. */
  readonly revocationLists?: Uint8Array[];
  /** The client's certificate and its decrypted key, in PEM. */
  readonly identity?: { certificate: string; key: Secret };
}

/** A failure to set up TLS. */
export function tlsError(message: string, remedy: string): WalsieveError {
  return new WalsieveError("SOURCE_TLS", message, remedy);
}

/** Reads the files afresh, so that a reconnection picks up renewed certificates. */
export async function readTlsFiles(settings: TlsSettings): Promise<TlsFiles> {
  const roots = await readRoots(settings);
  return {
    roots,
    revocationLists: roots === undefined ? undefined : await readRevocationLists(settings),
    identity: await readIdentity(settings),
  };
}

async function readRoots({ rootFiles, mode }: TlsSettings): Promise<string | undefined> {
  for (const file of rootFiles) {
    if (await statIfPresent(file)) return await readPem(file, "CERTIFICATE", "sslrootcert");
  }
  if (!mode.startsWith("verify")) return undefined;
  throw tlsError(
    `sslmode=${mode} needs trusted certificates, but ${rootFiles.join(" or ")} does not exist`,
    "Point sslrootcert at the certificate of the server's authority, or use sslrootcert=system " +
      "for a public authority",
  );
}

async function readRevocationLists(settings: TlsSettings): Promise<Uint8Array[] | undefined> {
  const { revocationFile: file, revocationFolder: folder } = settings;
  const files = file && await statIfPresent(file) ? [file] : [];
  if (folder && (await statIfPresent(folder))?.isDirectory) {
    for await (const { name } of Deno.readDir(folder)) {
      // These are the names that `openssl rehash` gives to revocation lists.
      if (/^[\da-f]{8}\.r\d+$/.test(name)) files.push(`${folder}/${name}`);
    }
  }
  if (!folder && files.length === 0) return undefined;
  const texts = await Promise.all(files.map((file) => readPem(file, "X509 CRL", "sslcrl")));
  return parsePem(texts.join("\n"), "X509 CRL");
}

async function readIdentity(settings: TlsSettings): Promise<TlsFiles["identity"]> {
  const { certificateFile, keyFile, keyPassword } = settings;
  if (!certificateFile || !await statIfPresent(certificateFile)) return undefined;
  const certificate = await readPem(certificateFile, "CERTIFICATE", "sslcert");
  const info = await statIfPresent(keyFile);
  if (!info?.isFile) {
    throw tlsError(
      `the client certificate ${certificateFile} has no key: ${keyFile} is not a file`,
      "Point sslkey at the certificate's private key",
    );
  }
  // A key that root owns may be shared with a group.
  if (Deno.build.os !== "windows" && (info.mode ?? 0) & (info.uid === 0 ? 0o037 : 0o077)) {
    throw tlsError(`other users have access to the key ${keyFile}`, "Run chmod 600 on it");
  }
  if (isOldRuntime()) throw needsNewerRuntime("send a client certificate", "log in by password");

  const { createPrivateKey, X509Certificate } = await import("node:crypto");
  const { Buffer } = await import("node:buffer");
  try {
    const bytes = Buffer.from(await Deno.readFile(keyFile));
    const encoding = bytes.includes("-----BEGIN") ? {} : { format: "der", type: "pkcs8" } as const;
    const key = createPrivateKey({ key: bytes, passphrase: keyPassword?.reveal(), ...encoding });
    if (!new X509Certificate(certificate).checkPrivateKey(key)) {
      throw new Error(`it does not belong to ${certificateFile}`);
    }
    return { certificate, key: new Secret(String(key.export({ type: "pkcs8", format: "pem" }))) };
  } catch (error) {
    throw tlsError(
      `cannot use the key ${keyFile}: ${reasonOf(error)}`,
      "Point sslkey at the certificate's private key, and give sslpassword if it is encrypted",
    );
  }
}

async function readPem(file: string, label: string, keyword: string): Promise<string> {
  try {
    const text = await Deno.readTextFile(file);
    if (parsePem(text, label).length === 0) throw new Error(`it has no "BEGIN ${label}" block`);
    return text;
  } catch (error) {
    throw tlsError(`cannot read ${file}: ${reasonOf(error)}`, `Point ${keyword} at a PEM file`);
  }
}

/** Whether this is Deno 1, whose only working TLS client is `Deno.startTls`. */
export function isOldRuntime(): boolean {
  return Deno.version.deno.startsWith("1.");
}

/** Refuses something that an executable built on Deno 1 cannot do. */
export function needsNewerRuntime(action: string, alternative: string): WalsieveError {
  return new WalsieveError(
    "UNSUPPORTED_RUNTIME",
    `this executable is built on Deno ${Deno.version.deno}, which cannot ${action}`,
    `Run or compile walsieve with Deno 2, or ${alternative}`,
  );
}
