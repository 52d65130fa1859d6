import type { TableShape } from "../../../catalog/shape.ts";

/** What a script does. Its text has one character for each byte. */
export interface Plan {
  /** Lines for the comment at the top. */
  readonly purpose: readonly string[];
  /** The definitions of the procedures that only this kind of script calls. */
  readonly procedures: string;
  readonly beforeRows: readonly string[];
  /** Where a table's rows are copied, and the names of its columns that are not. */
  destinationOf(table: TableShape): { name: string; computed: readonly string[] };
  readonly afterRows: readonly string[];
}
