import { Buffer } from "node:buffer";
import { WalsieveError } from "../base/errors.ts";
import { reasonOf, statIfPresent } from "./files.ts";
import type { TlsSettings } from "./tls_settings.ts";

/** The contents, in PEM, of the files that the TLS settings name. */
export interface TlsFiles {
  /** The trusted certificates. If there are any, the server is verified in every mode. */
  readonly roots?: string;
  /** Undefined if revocation is not checked. */
  readonly revocationLists?: string;
  readonly clientCertificate?: string;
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
    clientCertificate: await readClientCertificate(settings),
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

async function readRevocationLists(settings: TlsSettings): Promise<string | undefined> {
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
  return texts.join("\n");
}

/** Also checks that the certificate has a key file that others cannot read. */
async function readClientCertificate(settings: TlsSettings): Promise<string | undefined> {
  const { certificateFile, keyFile } = settings;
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
  return certificate;
}

/** The key of the client's certificate, decrypted and in PEM. */
export async function readPrivateKey(settings: TlsSettings, certificate: string): Promise<string> {
  const { certificateFile, keyFile, keyPassword } = settings;
  const { createPrivateKey, X509Certificate } = await import("node:crypto");
  try {
    const bytes = Buffer.from(await Deno.readFile(keyFile));
    const encoding = bytes.includes("-----BEGIN") ? {} : { format: "der", type: "pkcs8" } as const;
    const key = createPrivateKey({ key: bytes, passphrase: keyPassword?.reveal(), ...encoding });
    if (!new X509Certificate(certificate).checkPrivateKey(key)) {
      throw new Error(`it does not belong to ${certificateFile}`);
    }
    return String(key.export({ type: "pkcs8", format: "pem" }));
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

/** The contents of each PEM block with the given label. */
export function parsePem(text: string, label: string): Uint8Array[] {
  const blocks = text.matchAll(new RegExp(`-----BEGIN ${label}-----([^-]*)-----END`, "g"));
  return Array.from(blocks, ([, base64]) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)));
}
