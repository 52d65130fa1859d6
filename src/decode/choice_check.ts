// Checks that a choice of tables can give the rows that it names, in one database.

import type { Mirror } from "../catalog/mirror.ts";
import { type Relation, userRelations } from "../catalog/tables.ts";
import { labelOf } from "./row_text.ts";
import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import type { Definitions } from "../classify/definitions.ts";
import type { TableChoice } from "./table_choice.ts";

/** A reason why some chosen rows will not come. */
interface Problem {
  readonly code: "TABLE_UNKNOWN" | "TABLE_WITHOUT_WAL";
  readonly message: string;
  readonly remedy: string;
  /** The entry of the list that names those rows, if one does. Only then can it be an error. */
  readonly entry?: string;
}

const OBSTACLES = {
  unlogged: ["is unlogged", "Make it logged with ALTER TABLE ... SET LOGGED"],
  foreign: ["is a foreign table", "Name the tables beside it that have storage"],
  accessMethod: [
    "has another access method",
    "Move it with ALTER TABLE ... SET ACCESS METHOD heap",
  ],
} as const;

/** The entries of a choice that the check can refuse. Once a run has taken them, no later one does. */
export function entriesOf({ named, choice }: TableChoice): string[] {
  return [named?.entries, choice?.excluded?.entries, choice?.columns].flatMap((each) => each ?? []);
}

/** Each `report` method throws for a name that cannot give its rows, and warns of any other problem. */
export class ChoiceCheck {
  readonly #choice: TableChoice;
  readonly #onWarning: WarningHandler | undefined;
  readonly #accepted: readonly string[];
  /** The OIDs of the tables that have been reported. */
  readonly #reported = new Set<number>();

  /** @param accepted Entries that an earlier run has taken. Later DDL must not keep it from starting. */
  constructor(choice: TableChoice, onWarning?: WarningHandler, accepted: readonly string[] = []) {
    this.#choice = choice;
    this.#onWarning = onWarning;
    this.#accepted = accepted;
  }

  /** Whether {@link reportAll} would throw. */
  wouldRefuse(catalog: Mirror): boolean {
    return this.#problemsIn(catalog).some((problem) => this.#isError(problem));
  }

  reportAll(catalog: Mirror): void {
    this.#report(this.#problemsIn(catalog));
  }

  /** Every error that {@link reportAll} could throw, and every warning. */
  listAll(catalog: Mirror): { errors: WalsieveError[]; warnings: Problem[] } {
    const problems = this.#problemsIn(catalog);
    return {
      errors: problems.filter((problem) => this.#isError(problem)).map(errorOf),
      warnings: problems.filter((problem) => !this.#isError(problem)),
    };
  }

  /** Checks the catalog before any WAL is read. Unknown names pass, since the WAL may create them. */
  reportAtStart(catalog: Mirror): void {
    const { named, tableLists } = this.#choice;
    if (tableLists.length === 0 || catalog.database === undefined) return;
    // This marks the entries that match now, in case the WAL drops their tables.
    this.#unknown(catalog, catalog.database);
    if (named) this.#report(this.#withoutWal(userRelations(catalog, catalog.database)));
  }

  /** Reports the entries that match no table of the catalog, and have matched none so far. */
  reportUnknown(catalog: Mirror, database: number): void {
    this.#report(this.#unknown(catalog, database));
  }

  /** Warns of the chosen tables that a commit leaves without WAL. A new one counts only if it is named. */
  reportCommit({ withoutWal, before, tables, dropped }: Definitions): void {
    const isStillWithout = (oid: number): boolean => withoutWal.some((each) => each.oid === oid);
    for (const oid of this.#reported.size > 0 ? [...dropped, ...tables.keys()] : []) {
      if (!isStillWithout(oid)) this.#reported.delete(oid);
    }
    for (const relation of withoutWal) {
      const { oid } = relation;
      if (this.#reported.has(oid) || !(this.#choice.named || before.has(oid))) continue;
      for (const { code, message } of this.#withoutWal([relation])) {
        this.#reported.add(oid);
        this.#onWarning?.({ code, message });
      }
    }
  }

  #problemsIn(catalog: Mirror): Problem[] {
    const database = catalog.database!;
    return [
      ...this.#withoutWal(userRelations(catalog, database)),
      ...this.#unknown(catalog, database),
    ];
  }

  #withoutWal(relations: Iterable<Relation>): Problem[] {
    const choice = this.#choice;
    return [...relations].filter((each) => each.obstacle && choice.selects(each)).map((table) => {
      const [why, remedy] = OBSTACLES[table.obstacle!];
      return {
        code: "TABLE_WITHOUT_WAL",
        message: `Table ${labelOf(table)} is chosen, but ${why}, so the WAL may not show its rows`,
        remedy: `${remedy}, or leave it out with --exclude-table`,
        entry: choice.named?.entriesNaming(table)[0],
      };
    });
  }

  #unknown(catalog: Mirror, database: number): Problem[] {
    const { tableLists, named } = this.#choice;
    if (tableLists.every(({ unmatched }) => unmatched.length === 0)) return [];
    const byKind = Map.groupBy(userRelations(catalog, database), ({ kind }) => kind === "v");
    return tableLists.flatMap((list) => {
      for (const table of byKind.get(false) ?? []) list.has(table);
      const views = new Set(byKind.get(true)?.flatMap((view) => list.entriesNaming(view)));
      return list.unmatched.map(({ text, isPattern, hasWildcard, spelling }): Problem => {
        const isView = views.has(text);
        // A mistyped name among the excluded tables would let a table out, unless it is a view's.
        const mustMatch = isPattern ? !hasWildcard && (list === named || !isView) : list === named;
        return {
          code: "TABLE_UNKNOWN",
          message: `No table matches "${text}"${isView ? ", which is a view" : ""}`,
          remedy: isView ? "Name the tables that the view reads" : spelling,
          entry: mustMatch ? text : undefined,
        };
      });
    });
  }

  #report(problems: readonly Problem[]): void {
    const fault = problems.find((problem) => this.#isError(problem));
    if (fault) throw errorOf(fault);
    for (const { code, message } of problems) this.#onWarning?.({ code, message });
  }

  #isError({ entry }: Problem): boolean {
    return !!this.#choice.hasStrictNames && entry !== undefined && !this.#accepted.includes(entry);
  }
}

function errorOf({ code, message, remedy }: Problem): WalsieveError {
  const otherwise =
    "To go on all the same, as for a table that is yet to be made, pass -o strict-names=off";
  return new WalsieveError(code, message, `${remedy}. ${otherwise}`);
}
