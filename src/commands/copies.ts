// Opens the copies that a state's stream keeps, for `walsieve verify` and `walsieve reload`.

import { usageError, WalsieveError } from "../base/errors.ts";
import type { CopiedTable, Copy } from "../destinations/copy.ts";
import { PLUGINS } from "../destinations/registry.ts";
import { suggest } from "../formats/options.ts";
import { withDatabase } from "../pg/conninfo.ts";
import { databasesOf, isForSeveral } from "../run/saved_databases.ts";
import { savedCatalog } from "../run/saved_catalog.ts";
import { cursorIn, noState } from "../run/state_folder.ts";
import {
  type ChoiceOptions,
  chooseDestination,
  chosenPlugin,
  valuesFor,
} from "./destination_choice.ts";

/** The flags and the other options are those that the state remembers. */
export interface CopyOptions extends Omit<ChoiceOptions, "command" | "hasServer" | "hasSeveral"> {
  readonly stateDir: string;
  /** The default is the one in the state. */
  readonly conninfo?: string;
  /** Each is `table`, `schema.table`, `database.schema.table`, or a name in the destination. */
  readonly tables: readonly string[];
}

/** The copy of one database. */
export interface OpenCopy {
  readonly copy: Copy;
  readonly oid: number;
  readonly name: string;
  /** Whether the state has other databases, so that a table's name needs this one's. */
  readonly hasSiblings: boolean;
  /** The tables that were named. Undefined stands for all. */
  readonly tables?: readonly CopiedTable[];
}

/** An unknown name gets at most this many others in its remedy. */
const MAX_SUGGESTED = 20;

/** Runs `work` on the copies that have any of the named tables, and closes them afterwards. */
export async function withCopies<Result>(
  options: CopyOptions,
  work: (copies: readonly OpenCopy[]) => Promise<Result>,
): Promise<Result> {
  const copies: OpenCopy[] = [];
  try {
    for await (const copy of openCopies(options)) copies.push(copy);
    return await work(options.tables.length > 0 ? await narrow(copies, options.tables) : copies);
  } finally {
    for (const { copy } of copies) copy.close();
  }
}

async function* openCopies(options: CopyOptions): AsyncGenerator<OpenCopy> {
  const { stateDir: folder, flags, unknownAsHex, rawEncoding, oldRows, log } = options;
  const cursor = cursorIn(folder);
  if (!cursor) throw noState(folder);
  const plugin = chosenPlugin(flags);
  if (cursor.command !== "stream" || !plugin.openCopy) {
    const names = PLUGINS.filter(({ openCopy }) => openCopy).map(({ name }) => `--${name}`);
    throw usageError(
      `Expected the state of a stream with ${
        names.join(" or ")
      }, found one with another destination`,
      "Lines and Parquet files cannot be verified or reloaded. Check --state, and if version 0.1.0 " +
        "made that folder, run the stream once first",
    );
  }
  if (cursor.sourceKind !== "server" && options.conninfo === undefined) {
    throw noServer("This state follows an archive, and names no server");
  }
  if (!cursor.progress) {
    throw new WalsieveError(
      "STATE_INVALID",
      "Expected a stream that has begun, found one that has not finished setting up",
      "Run again once `walsieve stream` has logged that it is ready",
      { file: folder },
    );
  }
  const { mirror, progress } = await savedCatalog(folder);
  const hasSeveral = isForSeveral(cursor);
  const databases = databasesOf(progress).filter(({ ended }) => !ended);
  for (const { name, oid = mirror.database! } of databases) {
    const whole = await chooseDestination({
      ...options,
      command: "stream",
      // Nothing here needs a store of long values, or that store's own options.
      toast: "disabled",
      hasServer: true,
      hasSeveral,
    });
    const { selection } = (await whole.forDatabase?.(name, 1) ?? whole).output;
    selection.choice?.bind(mirror, oid, name);
    const presentName = mirror.view(0).databases().find((row) => row.oid === oid)?.name ?? name;
    const conninfo = withDatabase(options.conninfo ?? cursor.source, presentName);
    const copy = await plugin.openCopy(
      valuesFor(plugin, "stream", flags),
      { folder, oid, conninfo, selection, unknownAsHex, rawEncoding, oldRows, log },
    );
    yield { copy, oid, name, hasSiblings: databases.length > 1 };
  }
}

export function noServer(message: string): WalsieveError {
  return usageError(message, "Give the stream, or `walsieve verify`, a server with --source");
}

/** The fullest name that a table needs, which is also how reports and remedies spell it. */
export function fullNameOf({ name, hasSiblings }: OpenCopy, table: string): string {
  return hasSiblings ? `${name}.${table}` : table;
}

async function narrow(copies: readonly OpenCopy[], names: readonly string[]): Promise<OpenCopy[]> {
  const all: Candidate[] = [];
  for (const copy of copies) {
    for (const table of await copy.copy.tables()) {
      all.push({ copy, table, label: fullNameOf(copy, `${table.schema}.${table.name}`) });
    }
  }
  const named = new Set(names.map((name) => find(name, all)));
  return [...Map.groupBy(named, ({ copy }) => copy)]
    .map(([copy, group]) => ({ ...copy, tables: group.map(({ table }) => table) }));
}

interface Candidate {
  readonly copy: OpenCopy;
  readonly table: CopiedTable;
  readonly label: string;
}

/** The kinds of name, of which the first that matches counts. */
const SPELLINGS: readonly ((candidate: Candidate) => string | undefined)[] = [
  ({ copy, table }) => `${copy.name}.${table.schema}.${table.name}`,
  ({ table }) => `${table.schema}.${table.name}`,
  ({ table }) => table.schema === "public" ? table.name : undefined,
  ({ table }) => table.copyName,
  ({ table }) => table.name,
];

function find(name: string, all: readonly Candidate[]): Candidate {
  for (const spell of SPELLINGS) {
    const found = all.filter((candidate) => spell(candidate) === name);
    if (found.length === 1) return found[0];
    if (found.length === 0) continue;
    throw new WalsieveError(
      "TABLE_AMBIGUOUS",
      `Expected one table named "${name}", found ${found.map(({ label }) => label).join(", ")}`,
      "Give one of those names",
    );
  }
  const names = all.map(({ table, label }) => name.includes(".") ? label : table.name);
  const advice = suggest(name, [...new Set(names)], "tables");
  const [guess] = advice.split("The tables are: ");
  throw new WalsieveError(
    "TABLE_UNKNOWN",
    `Expected a table that the stream copies, found "${name}"`,
    names.length <= MAX_SUGGESTED ? advice : `${guess}For a partition, name its root table`,
  );
}
