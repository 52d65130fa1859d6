// Debian's clickhouse-server. It is too old for the sink, but its HTTP and its logins are real.

import { existsSync } from "node:fs";
import { pause } from "../../src/base/waiting.ts";
import { unpackDebian } from "../debian.ts";

export interface ServerOptions {
  /** Holds `server.crt` and `server.key`, and takes the server's files. */
  readonly folder: string;
  readonly httpPort: number;
  readonly httpsPort: number;
  /** That of user `writer`, the only one. */
  readonly password: string;
}

export async function startDebianServer(options: ServerOptions): Promise<AsyncDisposable> {
  const { folder, httpPort, httpsPort, password } = options;
  const root = await unpackDebian("clickhouse-server");
  Deno.writeTextFileSync(
    `${folder}/users.xml`,
    `<yandex>
    <profiles><default/></profiles><quotas><default/></quotas>
    <users><writer><password>${password}</password><networks><ip>127.0.0.1</ip></networks>
      <profile>default</profile><quota>default</quota></writer></users></yandex>`,
  );
  Deno.writeTextFileSync(
    `${folder}/config.xml`,
    `<yandex>
    <logger><log>${folder}/log</log><level>warning</level></logger>
    <listen_host>127.0.0.1</listen_host><http_port>${httpPort}</http_port><https_port>${httpsPort}</https_port>
    <openSSL><server><certificateFile>${folder}/server.crt</certificateFile>
      <privateKeyFile>${folder}/server.key</privateKeyFile><verificationMode>none</verificationMode></server></openSSL>
    <path>${folder}/data/</path><tmp_path>${folder}/tmp/</tmp_path><users_config>users.xml</users_config>
    <default_profile>default</default_profile><mark_cache_size>1000000</mark_cache_size>
    <timezone>UTC</timezone></yandex>`,
  );
  const program = ["sbin", "bin"].map((bin) => `${root}/usr/${bin}/clickhouse-server`).find(
    existsSync,
  )!;
  const libraries = ["usr/lib", "lib"].map((lib) => `${root}/${lib}/${Deno.build.arch}-linux-gnu`);
  const child = new Deno.Command(program, {
    args: [`--config-file=${folder}/config.xml`],
    cwd: folder,
    env: {
      LD_LIBRARY_PATH: [...libraries, `${libraries[0]}/clickhouse`, `${root}/usr/lib`].join(":"),
    },
    stdin: "null",
    stdout: "null",
    stderr: "piped",
  }).spawn();
  let errors: string | undefined;
  const ended = child.output().then(({ stderr }) => errors = new TextDecoder().decode(stderr));
  const ping = (): Promise<string> =>
    fetch(`http://127.0.0.1:${httpPort}/ping`).then((each) => each.text());
  while (!await ping().catch(() => "")) {
    if (errors !== undefined) throw new Error(`clickhouse-server did not start:\n${errors}`);
    await pause(50);
  }
  return {
    async [Symbol.asyncDispose](): Promise<void> {
      child.kill("SIGKILL");
      await ended;
    },
  };
}
