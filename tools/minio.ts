// A throwaway MinIO on loopback, for tests and benchmarks.

import { put, read, remove } from "../src/store/store.ts";
import { freePort } from "./free_port.ts";
import { until } from "./poll.ts";
import { condaInstall } from "./postgres/install.ts";
import { makeServerFolder } from "./scratch.ts";

const BUCKET = "bucket";

export interface MinioOptions {
  /** Serve HTTPS with the `public.crt` and `private.key` in this folder, signed by its `ca.crt`. */
  readonly certificates?: string;
  /** Refuse requests that are signed for any other region. */
  readonly region?: string;
}

/**
 * While it runs, this process's AWS_* variables name it, so code in the process and its children use
 * it. They name no file of the user's.
 *
 * ```ts ignore
 * await using minio = await Minio.start();
 * const archive = await minio.upload("/some/folder", "wal"); // "s3://bucket/wal"
 * ```
 */
export class Minio implements AsyncDisposable {
  /** A bucket that exists. */
  readonly root = `s3://${BUCKET}`;
  readonly port = freePort();
  readonly endpoint: string;
  readonly accessKey = "walsieve";
  readonly secretKey = "minio-secret/for+tests";
  /** The variables, for a process that does not inherit them. */
  readonly env: Record<string, string>;
  readonly #folder = makeServerFolder("minio");
  readonly #previous = Object.entries(Deno.env.toObject()).filter(([name]) => isForAws(name));
  #process: Deno.ChildProcess | undefined;

  private constructor(private readonly program: string, private readonly options: MinioOptions) {
    const { certificates } = options;
    this.endpoint = `${certificates ? "https" : "http"}://127.0.0.1:${this.port}`;
    this.env = {
      AWS_ACCESS_KEY_ID: this.accessKey,
      AWS_SECRET_ACCESS_KEY: this.secretKey,
      AWS_ENDPOINT_URL: this.endpoint,
      AWS_CONFIG_FILE: "/dev/null",
      AWS_SHARED_CREDENTIALS_FILE: "/dev/null",
      ...certificates ? { AWS_CA_BUNDLE: `${certificates}/ca.crt` } : {},
    };
  }

  static async start(options: MinioOptions = {}): Promise<Minio> {
    const minio = new Minio(`${await condaInstall("minio", ["minio-server"])}/minio`, options);
    // A folder on MinIO's drive is a bucket.
    Deno.mkdirSync(`${minio.#folder}/data/${BUCKET}`, { recursive: true });
    setVariables(Object.entries(minio.env));
    await minio.resume();
    return minio;
  }

  /** Starts the server again after {@link stop}, on the same port and with the same objects. */
  async resume(): Promise<void> {
    const { certificates, region } = this.options;
    const child = this.#process = new Deno.Command(this.program, {
      args: [
        ...["server", "--quiet", "--address", `127.0.0.1:${this.port}`],
        ...["--certs-dir", certificates ?? `${this.#folder}/certs`, `${this.#folder}/data`],
      ],
      clearEnv: true,
      env: {
        HOME: this.#folder,
        MINIO_ROOT_USER: this.accessKey,
        MINIO_ROOT_PASSWORD: this.secretKey,
        MINIO_UPDATE: "off",
        MINIO_BROWSER: "off",
        // Otherwise it refuses a drive that is the root file system.
        MINIO_CI_CD: "on",
        ...region ? { MINIO_SITE_REGION: region } : {},
      },
      stdin: "null",
      stdout: "null",
      stderr: "null",
    }).spawn();
    let hasEnded = false;
    child.status.then(() => hasEnded = true);
    await until("MinIO to start", () => {
      if (hasEnded) throw new Error("MinIO stopped as it started");
      return remove(`${this.root}/probe`).then(() => true, () => false);
    });
  }

  /** Kills the server, as in an outage. */
  async stop(): Promise<void> {
    const child = this.#process;
    this.#process = undefined;
    child?.kill("SIGKILL");
    await child?.status;
  }

  /** Copies a file, or a folder with all under it, to a key in the bucket. Returns its location. */
  async upload(path: string, key: string): Promise<string> {
    const location = `${this.root}/${key}`;
    const files = filesUnder(path);
    const work = async (): Promise<void> => {
      for (let file; (file = files.shift()) !== undefined;) {
        await put(location + file.slice(path.length), read(file));
      }
    };
    await Promise.all([work(), work(), work(), work()]);
    return location;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
    setVariables(this.#previous);
    Deno.removeSync(this.#folder, { recursive: true });
  }
}

function filesUnder(path: string): string[] {
  if (!Deno.statSync(path).isDirectory) return [path];
  return [...Deno.readDirSync(path)].flatMap(({ name }) => filesUnder(`${path}/${name}`));
}

function isForAws(name: string): boolean {
  return name.startsWith("AWS_");
}

/** Replaces all AWS_* variables. */
function setVariables(variables: readonly [string, string][]): void {
  for (const name of Object.keys(Deno.env.toObject()).filter(isForAws)) Deno.env.delete(name);
  for (const [name, value] of variables) Deno.env.set(name, value);
}
