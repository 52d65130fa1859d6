// Joins the changes of several databases to their outputs. docs/internals/architecture.md has the design.

import { type Log, usageError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { userRelations } from "../catalog/tables.ts";
import type { Output } from "../destinations/plugin.ts";
import { disk } from "../fs/disk.ts";
import { namesIn } from "../fs/files.ts";
import { parseConninfo, withDatabase } from "../pg/conninfo.ts";
import type { ChangeStage } from "../run/change_stage.ts";
import { excludeColumns, presentCatalog } from "../run/choice_guard.ts";
import type { Outputs, Progress } from "../run/cursor.ts";
import { DatabaseGroup } from "../run/database_group.ts";
import {
  firstDatabases,
  type NamedDatabase,
  nextDatabases,
  noDatabaseLeft,
} from "../run/database_list.ts";
import { inDatabase, mirrorFor } from "../run/database_run.ts";
import { SAVED_CHANGES, SAVED_LOAD } from "../run/saved_changes.ts";
import {
  databasesOf,
  isForSeveral,
  SAVED_DATABASES,
  type SavedDatabase,
} from "../run/saved_databases.ts";
import { SharedDestination } from "../run/shared_destination.ts";
import { type Readiness, type Run, stateOf } from "../run/stage.ts";
import { cursorIn } from "../run/state_folder.ts";
import { openChanges, type Wiring } from "./change_wiring.ts";
import type { Outlets } from "./destination_choice.ts";

/** What the values of `--dbname` come to. */
export interface DatabaseChoice {
  /** The connection string, with a database in which to set the state up. */
  readonly conninfo: string | undefined;
  /** The only database, or else the first. */
  readonly database: NamedDatabase | undefined;
  /** Set if the state is for several. It is empty if the run names none, and so keeps the state's. */
  readonly several?: readonly NamedDatabase[];
}

export function chooseDatabases(
  named: readonly NamedDatabase[],
  conninfo: string | undefined,
  stateDir: string | undefined,
): DatabaseChoice {
  const oid = named.find((each) => typeof each === "number");
  if (conninfo !== undefined && oid !== undefined) {
    throw usageError(
      `Expected the name of a database on the server, found the OID ${oid}`,
      `Give its name. If those digits are its name, pass --dbname '"${oid}"'`,
    );
  }
  const cursor = stateDir === undefined ? undefined : cursorIn(stateDir);
  const several = new Set(named).size > 1 || isForSeveral(cursor) ? named : undefined;
  if (several?.length === 0 && !cursor?.progress) {
    throw usageError(
      "The first run with this state named several databases, and ended before it had found them",
      "Give each --dbname once more",
    );
  }
  const [database] = named;
  if (conninfo === undefined) return { conninfo, database, several };
  const { dbname, service } = parseConninfo(conninfo);
  if (several && (dbname || service)) return { conninfo, database, several };
  const first = database ?? (several && databasesOf(cursor?.progress).find(isFollowed)?.name);
  return { conninfo: first ? withDatabase(conninfo, `${first}`) : conninfo, database, several };
}

export class SeveralDatabases {
  readonly #named: readonly NamedDatabase[];
  readonly #forDatabase: Outlets["forDatabase"];
  /** By database name. An output outlasts a run. */
  readonly #outlets = new Map<string, Outlets>();

  /** @param forDatabase Without it, all databases go to one destination, in commit order. */
  constructor(named: readonly NamedDatabase[], forDatabase?: Outlets["forDatabase"]) {
    this.#named = named;
    this.#forDatabase = forDatabase;
  }

  /** What the first cursor keeps. */
  firstOutputs(mirror: Mirror): Outputs {
    return SAVED_DATABASES.of(firstDatabases(this.#named, mirror));
  }

  /** The databases that a run would follow, given the cursor if there is one. */
  followed(progress: Progress | undefined, mirror: Mirror, log: Log): SavedDatabase[] {
    const saved = SAVED_DATABASES.in(progress);
    if (!saved) return firstDatabases(this.#named, mirror);
    return nextDatabases(saved, this.#named, mirror, log).filter(isFollowed);
  }

  /** Calls `check` for each database of a new state. */
  async checkCatalog(
    mirror: Mirror,
    wiring: Wiring,
    check: (mirror: Mirror, output: Output) => void | Promise<void>,
  ): Promise<void> {
    const databases = firstDatabases(this.#named, mirror);
    const mirrors = databases.map(({ oid }) => mirrorFor(mirror, oid));
    const outlets = await this.bind(databases, mirrors, wiring);
    for (const [index, { name }] of databases.entries()) {
      await inDatabase(name, () => check(mirrors[index], outlets[index].output));
    }
  }

  /** Returns each database's output, whose choice of tables and columns is then ready to be checked. */
  async bind(
    databases: readonly SavedDatabase[],
    mirrors: readonly Mirror[],
    shared: Outlets,
  ): Promise<Outlets[]> {
    const outlets = await this.#outletsOf(databases, shared);
    for (const [index, { oid, name }] of databases.entries()) {
      outlets[index].output.selection.choice?.bind(mirrors[index], oid, name);
      // A pattern need only match a column in one database.
      const excluded = mirrors[index].excludedColumns.get(oid);
      if (excluded) mirrors.forEach(({ excludedColumns }) => excludedColumns.set(oid, excluded));
      noteMatches(outlets, [databases[index]], mirrors[index]);
    }
    return outlets;
  }

  async open(run: Run, wiring: Wiring): Promise<void> {
    const { progress, mirror, log } = run;
    const databases = nextDatabases(SAVED_DATABASES.in(progress)!, this.#named, mirror, log);
    const followed = databases.filter(isFollowed);
    if (followed.length === 0) throw noDatabaseLeft();
    if (this.#forDatabase) {
      const outlets = await this.#outletsOf(followed, wiring);
      await openGroup(run, new DatabaseGroup(run, databases), outlets, wiring.decoding);
      return;
    }
    // A database that is added is loaded if the others were.
    const hasLoaded = databasesOf(progress).some((each) =>
      SAVED_LOAD.in(each.progress)?.copiesRows
    );
    const decoding = hasLoaded ? { ...wiring.decoding, initialLoad: true } : wiring.decoding;
    await openShared(run, databases, { ...wiring, decoding });
  }

  /** The output of each of these databases. Unless the destination keeps them apart, that is `shared`. */
  async #outletsOf(
    databases: readonly SavedDatabase[],
    shared: Outlets,
  ): Promise<Outlets[]> {
    const all = [];
    for (const { name } of databases) {
      const known = this.#outlets.get(name);
      const outlets = known ?? await this.#forDatabase?.(name, 1 / databases.length) ?? shared;
      this.#outlets.set(name, outlets);
      all.push(outlets);
    }
    return all;
  }
}

/** Opens one destination for all databases. Each has an output that is its side of that. */
async function openShared(
  run: Run,
  databases: readonly SavedDatabase[],
  { output, decoding }: Wiring,
): Promise<void> {
  await output.open(run, {
    toast: undefined,
    initialLoad: decoding.initialLoad,
    backup: decoding.backup,
    async attach(destination, rewindLsn) {
      const shared = new SharedDestination(destination);
      const group = new DatabaseGroup(run, databases, shared);
      const sides = group.members.map(({ saved: { name } }): Outlets => ({
        output: {
          selection: output.selection,
          open: (_, { attach }) => attach(shared.sideFor(name), rewindLsn),
        },
      }));
      const stages = await openGroup(run, group, sides, decoding);
      await destination.start?.(() => []);
      return {
        get readiness(): Readiness {
          return group.readiness;
        },
        loadState: (doneLsn) => [group.delivering, stages.map((each) => each.loadState(doneLsn))],
      };
    },
  });
}

/** @param outlets Those of each of the group's members. */
async function openGroup(
  run: Run,
  group: DatabaseGroup,
  outlets: readonly Outlets[],
  decoding: Wiring["decoding"],
): Promise<ChangeStage[]> {
  const { members } = group;
  const databases = members.map(({ saved }) => saved);
  run.add(group);
  noteMatches(outlets, databases, run.mirror);
  await excludeColumns(
    members.map(({ view }, index) => ({ run: view, selection: outlets[index].output.selection })),
  );
  // A name that is new to the state may be that of a table which has been made since the restart point.
  const accepted = members.flatMap(({ view }) => SAVED_CHANGES.in(view.progress)?.accepted ?? []);
  const unmatched = outlets[0].output.selection.tableLists.flatMap((list) => list.unmatched);
  if (unmatched.some(({ text }) => !accepted.includes(text))) {
    noteMatches(outlets, databases, await presentCatalog(run));
  }
  const stages = [];
  for (const [index, member] of members.entries()) {
    const awaited = group.awaitedBy(member);
    if (awaited) removeOwnFiles(stateOf(run).path, member.saved.oid);
    const { output, toastStore } = outlets[index];
    const own = { ...decoding, awaited, memoryShare: 1 / members.length };
    const open = (): Promise<ChangeStage> =>
      openChanges(member.view, { output, toastStore, decoding: own });
    stages.push(await member.attempt(open));
  }
  return stages;
}

/** A database that was left out and is added again starts afresh. */
function removeOwnFiles(folder: string, database: number): void {
  for (const name of namesIn(folder)) {
    if (name.startsWith("own-") && name.endsWith(`-${database}`)) disk.remove(`${folder}/${name}`);
  }
}

/** A name in a list of tables need only match in one database, so each list is shown the tables of all. */
function noteMatches(
  outlets: readonly Outlets[],
  databases: readonly SavedDatabase[],
  mirror: Mirror,
): void {
  const selections = [...new Set(outlets.map(({ output }) => output.selection))];
  const lists = selections.flatMap(({ tableLists }) => tableLists);
  for (const { oid, name } of databases) {
    for (const { choice } of selections) choice?.learnName(oid, name);
    if (lists.every(({ unmatched }) => unmatched.length === 0)) continue;
    for (const table of userRelations(mirror, oid)) {
      if (table.kind !== "v") lists.forEach((list) => list.has(table));
    }
  }
}

function isFollowed({ ended }: Pick<SavedDatabase, "ended">): boolean {
  return ended === undefined;
}
