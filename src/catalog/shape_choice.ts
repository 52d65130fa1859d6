// Shapes that depend on whose open changes to the catalogs a transaction sees.
//
// Below `wal_level=logical`, only a commit says which subtransactions belong together. So at a row's
// record it is not known whether a rename or a new column that is yet to commit is its own transaction's.
// The shape is built for each answer, and the commit decides.

import { WalsieveError } from "../base/errors.ts";
import type { ShapeChoice, TableShape } from "./shape.ts";
import type { IsOwn } from "./view.ts";

/** So many writers are told apart one by one. More are told apart by the object that they changed. */
const MAX_SINGLE_WRITERS = 3;
/** After so many questions the writers that are left count as one, which bounds the builds. */
const MAX_QUESTIONS = 6;

/** Builds the shape that a transaction sees, given which open xids are its own. */
type Build = (isOwn: IsOwn) => TableShape | undefined;

/** The shape if every open change that bears on it is the transaction's own, with the others attached. */
export function buildUndecided(build: Build): TableShape | undefined {
  return undecidedShape(explore(build, new Map(), 0));
}

/** A shape that stands in for a choice until the commit. */
export function undecidedShape(choice: ShapeChoice): TableShape | undefined {
  if (!choice || !("writers" in choice)) return choice;
  const [shape] = shapesIn(choice);
  const related = (key: "rewriteOf" | "owner"): TableShape | undefined =>
    shape[key] && undecidedShape(mapChoice(choice, (each) => each[key]));
  return { ...shape, rewriteOf: related("rewriteOf"), owner: related("owner"), undecided: choice };
}

/** Every shape that this one may prove to be. */
export function shapesIn(choice: ShapeChoice): TableShape[] {
  if (!choice) return [];
  return "writers" in choice ? [...shapesIn(choice.ifOwn), ...shapesIn(choice.ifOther)] : [choice];
}

/**
 * Undefined if writers that were counted as one prove to be of two sides.
 *
 * @param members The xids of a transaction that commits.
 */
export function decide(choice: ShapeChoice, members: ReadonlySet<number>): TableShape | undefined {
  if (!choice || !("writers" in choice)) return choice;
  const ownCount = choice.writers.filter((xid) => members.has(xid)).length;
  if (ownCount === 0) return decide(choice.ifOther, members);
  return ownCount === choice.writers.length ? decide(choice.ifOwn, members) : undefined;
}

function explore(
  build: Build,
  assumed: ReadonlyMap<number, boolean>,
  questions: number,
): ShapeChoice {
  /** Each writer that nothing is assumed of, with the first object that it was met on. */
  const asked = new Map<number, string>();
  const attempt = (otherwise: boolean): TableShape | undefined => {
    try {
      return build((xid, object) => {
        if (!assumed.has(xid) && !asked.has(xid)) asked.set(xid, object);
        return assumed.get(xid) ?? otherwise;
      });
    } catch (error) {
      // No transaction can see just these writers' changes.
      const isImpossible = error instanceof WalsieveError && error.code === "CATALOG_INCONSISTENT";
      if (!isImpossible || assumed.size + asked.size === 0) throw error;
      return undefined;
    }
  };
  const ifOwn = attempt(true);
  if (asked.size === 0) return ifOwn;
  if (questions === MAX_QUESTIONS) {
    const ifOther = attempt(false);
    return branch([...asked.keys()], ifOwn, ifOther);
  }
  // Locks keep two transactions from changing one object at once, but for a GRANT on a column.
  const [[first, object]] = asked;
  const writers = assumed.size + asked.size <= MAX_SINGLE_WRITERS
    ? [first]
    : [...asked.keys()].filter((xid) => asked.get(xid) === object);
  const assume = (isOwn: boolean): ShapeChoice => {
    const more = new Map(assumed);
    for (const xid of writers) more.set(xid, isOwn);
    return explore(build, more, questions + 1);
  };
  return branch(writers, assume(true), assume(false));
}

function branch(writers: readonly number[], ifOwn: ShapeChoice, ifOther: ShapeChoice): ShapeChoice {
  return ifOwn === ifOther ? ifOwn : { writers, ifOwn, ifOther };
}

function mapChoice(
  choice: ShapeChoice,
  map: (shape: TableShape) => TableShape | undefined,
): ShapeChoice {
  if (!choice || !("writers" in choice)) return choice && map(choice);
  return branch(choice.writers, mapChoice(choice.ifOwn, map), mapChoice(choice.ifOther, map));
}
