// DuckDB's shell, which judges the outputs that are meant for it.

import { condaInstall } from "./postgres/install.ts";
import { run } from "./process.ts";

const VERSION = "1.5.1";

/** Parquet and JSON are built in, and nothing else may be fetched. */
const SETTINGS = `SET autoinstall_known_extensions = false;
  SET autoload_known_extensions = false;
  SET threads = 1;`;

let program: Promise<string> | undefined;

/** Runs statements in a new database in memory. Returns the rows of each query. */
export async function duckdbResults<Row = Record<string, unknown>>(sql: string): Promise<Row[][]> {
  program ??= condaInstall(`duckdb-${VERSION}`, [`duckdb-cli=${VERSION}`])
    .then((bin) => `${bin}/duckdb`);
  const { stdout } = await run(await program, ["-no-init", "-bail", "-json"], {
    input: `${SETTINGS}\n${sql};\n`,
  });
  // Each result is an array that starts a line. The shell prints an empty one as `[{]`.
  const results = stdout.split(/^(?=\[)/m).map((text) => text.trim()).filter(Boolean);
  return results.map((text) => text === "[{]" ? [] : JSON.parse(text));
}

/** Returns the rows of the last query. Cast to text what JSON would round. */
export async function duckdb<Row = Record<string, unknown>>(sql: string): Promise<Row[]> {
  return (await duckdbResults<Row>(sql)).at(-1) ?? [];
}
