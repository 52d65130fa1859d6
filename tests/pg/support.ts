import assert from "node:assert/strict";
import { WalsieveError } from "../../src/base/errors.ts";
import { connect, type ConnectOptions } from "../../src/pg/connection.ts";
import { freePort } from "../../tools/free_port.ts";
import { Cluster, type ClusterOptions } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";

/** Every password in these tests has this in it, so that one search finds any leak. */
export const SECRET = "s3cret";

/** Keeps the developer's own PG* variables and dot files out of a test. */
export const NO_ENV = { HOME: "/nonexistent" };

/** Connects, and closes at the end of an `await using` block. */
export async function open(conninfo: string, options: ConnectOptions = {}) {
  const connection = await connect(conninfo, { env: NO_ENV, ...options });
  return Object.assign(connection, { [Symbol.asyncDispose]: () => connection.close() });
}

export function scratchFolder() {
  const path = Deno.makeTempDirSync();
  return { path, [Symbol.dispose]: () => Deno.removeSync(path, { recursive: true }) };
}

export function writePrivate(path: string, text: string | Uint8Array, mode = 0o600) {
  Deno.mkdirSync(path.replace(/\/[^/]*$/, ""), { recursive: true });
  Deno.writeFileSync(path, typeof text === "string" ? new TextEncoder().encode(text) : text);
  Deno.chmodSync(path, mode);
  return path;
}

/** Expects a WalsieveError whose message or remedy matches, and that shows no password. */
export async function refuses(promise: Promise<unknown>, code: string, pattern: RegExp) {
  const error = await promise.then(() => assert.fail(`expected ${code} ${pattern}`), (e) => e);
  assert.ok(error instanceof WalsieveError, error);
  assert.equal(error.code, code, error.message);
  assert.match(`${error.message}\n${error.remedy}`, pattern);
  assert.ok(!Deno.inspect(error, { depth: 9 }).includes(SECRET), error.message);
  return error as WalsieveError & { sqlState?: string };
}

/** Checks that psql and walsieve get the same row, or both fail. Returns the row or "refused". */
export async function agreesWithPsql(
  cluster: Cluster,
  query: string,
  conninfo: string,
  env: Record<string, string>,
) {
  const psql = new Deno.Command(`${cluster.bin}/psql`, {
    args: ["-XAtw", "-d", conninfo, "-c", query],
    clearEnv: true,
    env,
  }).output();
  let reason = "";
  const ours = await open(conninfo, { env }).then(async (opened) => {
    await using connection = opened;
    return (await connection.query(query))[0].join("|");
  }, (error) => {
    assert.ok(error instanceof WalsieveError, error);
    assert.ok(!Deno.inspect(error).includes(SECRET), error.message);
    reason = error.message;
    return "refused";
  });
  const { success, stdout, stderr } = await psql;
  const theirs = success ? new TextDecoder().decode(stdout).replace(/\n$/, "") : "refused";
  const context = [conninfo, JSON.stringify(env), reason, new TextDecoder().decode(stderr)];
  assert.equal(ours, theirs, `${ours} but psql ${theirs}\n${context.join("\n")}`);
  return ours;
}

/** Makes `name.crt` and `name.key` in a folder. Without an issuer, the certificate is self-signed. */
export async function makeCertificate(
  folder: string,
  name: string,
  {
    subject = name,
    issuer = "",
    extensions = ["basicConstraints=CA:FALSE"],
    days = 2,
    rsa = false,
  } = {},
) {
  const key = rsa ? ["rsa:2048"] : ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"];
  const { bytes } = await run("openssl", [
    ...["req", "-new", "-nodes", "-newkey", ...key],
    ...["-keyout", `${name}.key`, "-subj", `/CN=${subject}`],
  ], { cwd: folder });
  Deno.writeTextFileSync(`${folder}/${name}.ext`, extensions.join("\n"));
  await run("openssl", [
    ...["x509", "-req", "-days", String(days), "-out", `${name}.crt`, "-extfile", `${name}.ext`],
    ...issuer ? ["-CA", `${issuer}.crt`, "-CAkey", `${issuer}.key`] : ["-key", `${name}.key`],
  ], { cwd: folder, input: bytes });
}

export const AUTHORITY = ["basicConstraints=CA:TRUE"];

/** A cluster that also listens on 127.0.0.1, with TLS. Its folder holds `ca.crt` and `ca.key`. */
export function createTlsCluster(major: number, { settings }: ClusterOptions = {}) {
  return Cluster.create(major, {
    settings: { listen_addresses: "127.0.0.1", port: freePort(), ssl: "on", ...settings },
    async beforeStart(cluster) {
      await makeCertificate(cluster.folder, "ca", { extensions: AUTHORITY });
      await makeCertificate(cluster.folder, "server", {
        issuer: "ca",
        extensions: ["subjectAltName=DNS:localhost,DNS:*.db.test,IP:127.0.0.1"],
      });
      installCertificate(cluster, "server");
      cluster.configure({ ssl_ca_file: `${cluster.folder}/ca.crt` });
    },
  });
}

/** Gives the server a certificate from the cluster's folder, followed by any intermediates. */
export function installCertificate(cluster: Cluster, ...chain: string[]) {
  const read = (file: string) => Deno.readTextFileSync(`${cluster.folder}/${file}`);
  const certificates = chain.map((name) => read(`${name}.crt`)).join("");
  cluster.own(writePrivate(`${cluster.data}/server.crt`, certificates));
  cluster.own(writePrivate(`${cluster.data}/server.key`, read(`${chain[0]}.key`)));
}

/** Reloads the configuration and waits until new sessions have it. */
export async function reload(cluster: Cluster) {
  const before = await cluster.sql("SELECT pg_conf_load_time(); SELECT pg_reload_conf() \\gset");
  await cluster.waitFor(`SELECT pg_conf_load_time() > '${before}'`);
}

/** Replaces pg_hba.conf, keeping the superuser's way in through the socket. */
export async function setHba(cluster: Cluster, lines: string[]) {
  const text = ["local all postgres trust", ...lines, ""].join("\n");
  Deno.writeTextFileSync(`${cluster.data}/pg_hba.conf`, text);
  await reload(cluster);
}

/** The three ways to reach a cluster from {@link createTlsCluster}. */
export function transports(cluster: Cluster) {
  const tcp = `host=127.0.0.1 port=${cluster.port} user=postgres`;
  return {
    socket: cluster.conninfo(),
    tcp: `${tcp} sslmode=disable`,
    tls: `${tcp} sslmode=verify-full sslrootcert=${cluster.folder}/ca.crt`,
  };
}

/** Polls a query until it has given the same answer five times running, and returns that. */
export async function settled(cluster: Cluster, query: string) {
  await using connection = await open(cluster.conninfo());
  let value;
  const deadline = Date.now() + 60_000;
  for (let repeats = 0; repeats < 5;) {
    assert(Date.now() < deadline, `The answer keeps changing: ${query}`);
    const [[latest]] = await connection.query(query);
    repeats = latest === value ? repeats + 1 : 0;
    value = latest;
    await new Promise((resolve) => setTimeout(resolve, 40));
  }
  return value!;
}
