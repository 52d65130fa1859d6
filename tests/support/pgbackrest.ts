// A real pgBackRest repository, to which a test cluster archives.

import { ensureBackupTool, ensureNewerPgBackRest } from "../../tools/backup_tools.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { run, type RunResult } from "../../tools/process.ts";

/** The newest major that Debian 12's pgBackRest knows. */
export const PGBACKREST_MAJOR = 15;

export interface RepositoryOptions {
  readonly stanza?: string;
  /** The default is `repo` in the cluster's folder. Several stanzas may share one. */
  readonly root?: string;
  /** Use Debian 13's pgBackRest, which has `repo1-block` and knows majors up to 17. */
  readonly isNewer?: boolean;
  /** Settings for the section `[global]`, such as `compress-type`. */
  readonly settings?: Record<string, string>;
}

export class PgBackRest {
  readonly stanza: string;
  readonly root: string;
  readonly config: string;

  private constructor(
    readonly cluster: Cluster,
    readonly program: string,
    { stanza = "main", root = `${cluster.folder}/repo`, settings }: RepositoryOptions,
  ) {
    this.stanza = stanza;
    this.root = root;
    this.config = `${cluster.folder}/pgbackrest-${stanza}.conf`;
    const global = {
      "repo1-path": root,
      "repo1-retention-full": "99",
      "lock-path": `${cluster.folder}/lock`,
      "spool-path": `${cluster.folder}/spool`,
      "log-level-file": "off",
      "compress-type": "lz4",
      "start-fast": "y",
      ...settings,
    };
    const lines = Object.entries(global).map(([name, value]) => `${name}=${value}`);
    const own = [`pg1-path=${cluster.data}`, `pg1-socket-path=${cluster.folder}`];
    const text = ["[global]", ...lines, `[${stanza}]`, ...own, "pg1-user=postgres", ""];
    Deno.writeTextFileSync(this.config, text.join("\n"));
  }

  /**
   * Makes a running cluster, which has `archive_mode=on`, archive to a stanza.
   *
   * @param command `stanza-upgrade` for a stanza that another cluster has used.
   */
  static async attach(
    cluster: Cluster,
    options: RepositoryOptions = {},
    command = "stanza-create",
  ): Promise<PgBackRest> {
    const program =
      await (options.isNewer ? ensureNewerPgBackRest() : ensureBackupTool("pgbackrest"));
    const repository = new PgBackRest(cluster, program, options);
    await repository.run(command);
    const archiveCommand = `${repository.command} archive-push %p`;
    await cluster.sql(
      `ALTER SYSTEM SET archive_command = '${archiveCommand}'; SELECT pg_reload_conf()`,
    );
    return repository;
  }

  /** The start of a shell command for this stanza. */
  get command(): string {
    return `${this.program} --config=${this.config} --stanza=${this.stanza}`;
  }

  /** Runs pgbackrest as the server's user. */
  async run(...args: string[]): Promise<RunResult> {
    const { uid, gid } = Deno.statSync(this.cluster.folder);
    const owner = Deno.uid() === 0 ? { uid: uid!, gid: gid! } : {};
    const all = [`--config=${this.config}`, `--stanza=${this.stanza}`, ...args];
    const options = { cwd: this.cluster.folder, ...owner, check: false };
    const result = await run(this.program, all, options);
    if (result.code === 0) return result;
    throw new Error(`pgbackrest ${args.join(" ")}: ${result.stdout}${result.stderr}`);
  }

  /** Takes a backup, and returns its set's folder. */
  async backup(type: "full" | "diff" | "incr" = "full", ...args: string[]): Promise<string> {
    await this.run("backup", `--type=${type}`, ...args);
    const folder = `${this.root}/backup/${this.stanza}`;
    return `${folder}/${Deno.readLinkSync(`${folder}/latest`)}`;
  }
}
