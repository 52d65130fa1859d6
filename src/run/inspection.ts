// What `walsieve check` asks of a destination, and what it collects. See docs/reference/check.md.

import { type Log, WalsieveError, type Warning } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { Column, TableShape } from "../catalog/shape.ts";
import { bytesOfName, formatType } from "../catalog/sql_names.ts";
import { nameForMessage } from "../values/encoding.ts";
import type { Progress } from "./cursor.ts";

export interface Problem {
  /** An error would stop the stream or set a table aside. */
  readonly severity: "error" | "warning";
  readonly code: string;
  readonly message: string;
  /** The file and the line of the setting that it is about. */
  readonly at?: string;
  readonly remedy?: string;
}

/** What becomes of a table. The names are those of `--json`. */
export interface TableMapping {
  /** `schema.table`. A destination that joins partitions gives their root. */
  readonly table: string;
  readonly partitions?: number;
  /** Its name in the destination, if it gets a table there. */
  readonly target?: string;
  /** Such as its ordering, under the destination's own words. */
  readonly clauses?: Readonly<Record<string, string>>;
  readonly columns: readonly ColumnMapping[];
}

/** A column of the source, of the destination, or of both. */
export interface ColumnMapping {
  readonly column?: string;
  readonly type?: string;
  readonly target?: string;
  readonly target_type?: string;
  /** Why its values are not output. */
  readonly left_out?: "excluded" | "virtual";
}

/** What a destination is shown of one database. */
export interface Inspection {
  /** Undefined if the source's catalogs could not be read. */
  readonly mirror: Mirror | undefined;
  /** The chosen tables. */
  readonly tables: readonly TableShape[];
  /** Undefined unless there is a state that has been set up. */
  readonly progress: Progress | undefined;
  /** Undefined if no state folder is named. The slot is the one that it has, or was told to take. */
  readonly stream?: { readonly slot?: string };
  /** Undefined if the stream follows an archive alone. */
  readonly conninfo: string | undefined;
  /** What the user has said of `--initial-load`, if anything. */
  readonly initialLoad: boolean | undefined;
  readonly unknownAsHex?: boolean;
  readonly findings: Findings;
}

export class Findings {
  /** By message, since two checks may find the same. */
  #problems = new Map<string, Problem>();
  #prefix = "";

  /** For code that would log its warnings in a run. */
  readonly log: Log = { info() {}, warn: (warning) => this.warn(warning) };

  get problems(): Problem[] {
    const all = [...this.#problems.values()];
    return ["error", "warning"].flatMap((kind) => all.filter(({ severity }) => severity === kind));
  }

  /** The same findings, for one of several databases. Each new one names it. */
  inDatabase(name: string): Findings {
    const part = new Findings();
    part.#problems = this.#problems;
    part.#prefix = `Database ${name}: `;
    return part;
  }

  fail({ code, message, remedy }: Warning & { remedy: string }): void {
    message = this.#prefix + message;
    this.#problems.set(message, { severity: "error", code, message, remedy });
  }

  warn({ code, message, remedy }: Warning & { remedy?: string }): void {
    message = this.#prefix + message;
    if (this.#problems.has(message)) return;
    this.#problems.set(message, { severity: "warning", code, message, remedy });
  }

  /** Returns the result of `action`, or notes the WalsieveError that it throws. */
  async attempt<Result>(action: () => Result): Promise<Awaited<Result> | undefined> {
    try {
      return await action();
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      this.fail(error);
      return undefined;
    }
  }
}

/** The source's side of a column's mapping. Undefined for a dropped column. */
export function sourceColumn(
  column: Column,
  { encoding }: TableShape,
  major: number,
): ColumnMapping | undefined {
  if (!column.type) return undefined;
  const type = bytesOfName(formatType(column.type, column.typeModifier, major));
  return {
    column: nameForMessage(column.name, encoding),
    type: nameForMessage(type, encoding),
    left_out: column.isExcluded
      ? "excluded"
      : column.generated === "virtual"
      ? "virtual"
      : undefined,
  };
}
