// Finds the server headers that the module is compiled against.

import { exists } from "../../../fs/files.ts";
import { WalsieveError } from "../../../base/errors.ts";
import { findPrograms } from "../programs.ts";
import { runProgram } from "../run_program.ts";
import { layoutOfMajor, SUPPORTED_MAJORS } from "../../../wal/layouts.ts";

export interface Headers {
  readonly major: number;
  /** The folder that holds `postgres.h`. */
  readonly server: string;
  /** Where the libraries that PostgreSQL was built with may have theirs, such as `libintl.h`. */
  readonly others: readonly string[];
}

const NEWEST_FIRST = [19, 18, 17, 16, 15];

/** The headers of the PostgreSQL in `pgBin`, else of this major, else of the newest on the host. */
export async function findHeaders(major?: number, pgBin?: string): Promise<Headers> {
  if (major !== undefined && !layoutOfMajor(major)) throw unsupported(`${major}`);
  const bin = pgBin ??
    (major === undefined ? await newestBin() : (await findPrograms(major)).bin);
  // Programs are run from the root folder, where a relative path would mean something else.
  const folder = bin.startsWith("/") ? bin : `${Deno.cwd()}/${bin}`;
  const { success, output } = await runProgram(
    `${folder}/pg_config`,
    ["--version", "--includedir-server", "--includedir", "--cppflags"],
  );
  if (!success) {
    const found = exists(`${folder}/pg_config`) ? `one that does not run (${output})` : "none";
    throw noHeaders(major, `pg_config in ${bin}, found ${found}`);
  }
  const [version, server = "", client = "", flags = ""] = output.split("\n");
  const found = Number(/^PostgreSQL (\d+)/.exec(version)?.[1]);
  if (!layoutOfMajor(found)) throw unsupported(`${version} in ${bin}`);
  if (major !== undefined && found !== major) {
    throw new WalsieveError(
      "TOAST_MODULE",
      `Cannot build the module: expected PostgreSQL ${major} in ${bin}, found ${version}`,
      `Name the bin folder of PostgreSQL ${major} with --pg-bin`,
    );
  }
  if (!exists(`${server}/postgres.h`)) {
    throw noHeaders(found, `postgres.h in ${server}, found none`);
  }
  // The other flags are for the compiler that built PostgreSQL, and this one may reject them.
  const named = Array.from(flags.matchAll(/(?:^| )-I(\/\S+)/g), ([, path]) => path);
  return { major: found, server, others: [...new Set([client, ...named])] };
}

async function newestBin(): Promise<string> {
  for (const major of NEWEST_FIRST) {
    try {
      return (await findPrograms(major)).bin;
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
    }
  }
  throw unsupported("none on this host");
}

function unsupported(found: string): WalsieveError {
  return new WalsieveError(
    "TOAST_MODULE",
    `Cannot build the module: expected ${SUPPORTED_MAJORS}, found ${found}`,
    "Install the server of the source's major with its headers, or name its bin folder with --pg-bin",
  );
}

function noHeaders(major: number | undefined, expectedAndFound: string): WalsieveError {
  const number = major ?? "NN";
  return new WalsieveError(
    "TOAST_MODULE",
    `The module needs PostgreSQL's server headers: expected ${expectedAndFound}`,
    `Install them (postgresql-server-dev-${number} on Debian, postgresql${number}-devel on ` +
      "Red Hat), or name the bin folder of a PostgreSQL that has them with --pg-bin",
  );
}
