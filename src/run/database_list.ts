// Works out which databases a run follows, from those that the user names and those that the state has.

import { type Log, usageError, WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { formatLsn } from "../wal/lsn.ts";
import type { SavedDatabase } from "./saved_databases.ts";

/** By name or by OID. */
export type NamedDatabase = string | number;

/** The list of a new state. */
export function firstDatabases(named: readonly NamedDatabase[], mirror: Mirror): SavedDatabase[] {
  const list = named.map((wanted) => {
    const found = findIn(mirror, wanted);
    if (found) return found;
    const own = mirror.view(0).databases().filter(({ isTemplate }) => !isTemplate);
    throw usageError(
      `There is no database "${wanted}"`,
      `Give --dbname some of these: ${own.map(({ name }) => name).join(", ")}`,
    );
  });
  return withoutRepeats(list);
}

/**
 * The list of a later run. If it names none, it follows those that the last run did.
 *
 * @param mirror As of the restart point.
 */
export function nextDatabases(
  saved: readonly SavedDatabase[],
  named: readonly NamedDatabase[],
  mirror: Mirror,
  log: Log,
): SavedDatabase[] {
  if (named.length === 0) return [...saved];
  const listed = saved.filter(({ ended }) => ended !== "left out");
  const wanted = withoutRepeats(named.map((each) => {
    const found = findIn(mirror, each);
    return listed.find(({ name, oid }) => each === name || each === oid) ??
      listed.find(({ oid }) => oid === found?.oid) ?? found ?? refuseUnknown(each, mirror);
  }));
  const added = wanted.filter((each) => !listed.includes(each));
  const omitted = listed.filter((each) => !wanted.includes(each));
  const leftOut = omitted.filter(({ ended }) => !ended);
  if (added.length > 0 && leftOut.length > 0) {
    throw usageError(
      `This run would add database ${namesOf(added)}, and stop following ${namesOf(leftOut)}`,
      "To add a database, name it and all the others. To replace one, leave it out in one run and " +
        "add the other in the next",
    );
  }
  const clash = added.find(({ name }) => wanted.filter((each) => each.name === name).length > 1);
  if (clash) {
    throw usageError(
      `The state already follows another database under the name ${clash.name}`,
      "Rename the new one, or leave the old one out first",
    );
  }
  for (const { name } of leftOut) {
    log.warn({
      code: "DATABASE_LEFT_OUT",
      message: `Database ${name} is no longer followed. If it is added again, only a load can ` +
        "give what has changed in between",
    });
  }
  for (const { name } of wanted.filter(({ ended }) => ended)) log.warn(databaseDropped(name));
  const kept = saved.map((each): SavedDatabase =>
    omitted.includes(each) ? { ...each, ended: "left out" } : each
  );
  return [...kept, ...added];
}

export function databaseDropped(name: string): { code: "DATABASE_DROPPED"; message: string } {
  return {
    code: "DATABASE_DROPPED",
    message:
      `Database ${name} has been dropped. To follow a new one of that name, leave it out of ` +
      "--dbname for one run, and then add it",
  };
}

export function noDatabaseLeft(): WalsieveError {
  return new WalsieveError(
    "DATABASE_DROPPED",
    "Every database that the state follows has been dropped",
    "Start afresh with `walsieve drop` and a new run",
  );
}

function findIn(mirror: Mirror, wanted: NamedDatabase): SavedDatabase | undefined {
  const row = mirror.view(0).databases().find(({ name, oid }) => name === wanted || oid === wanted);
  return row && { oid: row.oid, name: row.name, outputs: {} };
}

function refuseUnknown(wanted: NamedDatabase, { lsn }: Mirror): never {
  throw usageError(
    `There was no database "${wanted}" at ${formatLsn(lsn)}, where the state restarts`,
    "If it has been created or renamed since, first run without --dbname and with --endpos now",
  );
}

function withoutRepeats(list: readonly SavedDatabase[]): SavedDatabase[] {
  return [...new Map(list.map((each) => [each.oid, each])).values()];
}

function namesOf(list: readonly SavedDatabase[]): string {
  return list.map(({ name }) => name).join(", ");
}
