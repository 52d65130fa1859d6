// The key of a row as a user gives it, and how it applies to each shape of the row's table.

import { usageError, WalsieveError } from "../../base/errors.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { labelOf } from "../../decode/row_text.ts";
import { hasValues } from "../../schema/columns.ts";
import { nameForMessage } from "../../values/encoding.ts";
import { type Spelling, spellingOf } from "./key_values.ts";

/** One `column=value`. */
export interface KeyPart {
  readonly column: string;
  /** If not, the name in lower case will do too, as in SQL. */
  readonly isQuoted: boolean;
  readonly value: string;
}

/** What one column of a shape must hold. */
export interface Condition {
  /** The column's position in the shape. */
  readonly index: number;
  readonly normalize: Spelling["normalize"];
  /** The key's value, normalized. */
  readonly wanted: string;
}

/** The value is all that follows the `=`, with no quoting of its own. */
export function parseKeyPart(text: string): KeyPart {
  const [, quoted, bare, value] = /^(?:"((?:[^"]|"")+)"|([^"=][^=]*))=(.*)$/s.exec(text) ?? [];
  if (value === undefined) {
    throw usageError(
      `--key takes column=value, found "${text}"`,
      "Write it as --key id=5, or as --key '\"Odd = name\"=5'. Repeat --key for each column",
    );
  }
  return { column: quoted?.replaceAll('""', '"') ?? bare, isQuoted: quoted !== undefined, value };
}

export class Key {
  readonly #parts: readonly KeyPart[];
  /** By table OID, where each part's column was last found. That outlasts a rename of the column. */
  readonly #positions = new Map<number, number[]>();
  /** Whether any shape has had all the columns, with types that can hold the values. */
  #hasFitted = false;
  /** Why the latest of the other shapes did not. */
  #misfit: WalsieveError | undefined;

  constructor(parts: readonly KeyPart[]) {
    this.#parts = parts;
  }

  /** Takes a shape of the catalog. It may not fit the key, since the WAL can still alter it. */
  note(shape: TableShape): void {
    const positions = this.#locate(shape);
    if (positions) this.#conditionsAt(positions, shape);
    else this.#misfit = this.#unknownColumn(shape);
  }

  /** For the end of the WAL: throws if no row could ever have had this key. */
  requireFit(): void {
    if (this.#misfit && !this.#hasFitted) throw this.#misfit;
  }

  /** For a shape that has changed rows. Undefined if none of its rows can have this key. */
  conditionsFor(shape: TableShape): readonly Condition[] | undefined {
    const positions = this.#locate(shape);
    if (!positions) throw this.#unknownColumn(shape);
    return this.#conditionsAt(positions, shape);
  }

  #conditionsAt(positions: readonly number[], shape: TableShape): Condition[] | undefined {
    const conditions: Condition[] = [];
    for (const [at, index] of positions.entries()) {
      const column = shape.columns[index];
      if (!hasValues(column)) return undefined;
      const { normalize, example } = spellingOf(column.type!);
      const part = this.#parts[at];
      const wanted = normalize(part.value);
      if (wanted === undefined) {
        this.#misfit = usageError(
          `Column "${part.column}" of ${labelOf(shape)} has type ` +
            `${nameForMessage(column.type!.name, shape.encoding)}, and "${part.value}" is not one`,
          `Write the value as in ${part.column}=${example}`,
        );
        return undefined;
      }
      conditions.push({ index, normalize, wanted });
    }
    this.#hasFitted = true;
    return conditions;
  }

  #locate(shape: TableShape): number[] | undefined {
    const earlier = this.#positions.get(shape.oid);
    const positions = this.#parts.map((part, at) => positionOf(part, shape) ?? earlier?.[at] ?? -1);
    if (positions.some((index) => index < 0 || index >= shape.columns.length)) return undefined;
    if (new Set(positions).size < positions.length) {
      throw usageError("--key names one column twice", "Run once for each row");
    }
    this.#positions.set(shape.oid, positions);
    return positions;
  }

  #unknownColumn(shape: TableShape): WalsieveError {
    const { column } = this.#parts.find((part) => positionOf(part, shape) === undefined)!;
    const names = columnNamesOf(shape).filter((name) => name !== undefined);
    return new WalsieveError(
      "COLUMN_UNKNOWN",
      `Table ${labelOf(shape)} has no column "${column}". Its columns are: ${names.join(", ")}`,
      "Use one of those. For a column that was added or renamed later, use the name that it had " +
        "first, or start the range after that change",
    );
  }
}

/** Undefined for a column that has no values. */
function columnNamesOf({ columns, encoding }: TableShape): (string | undefined)[] {
  return columns.map((each) => hasValues(each) ? nameForMessage(each.name, encoding) : undefined);
}

function positionOf({ column, isQuoted }: KeyPart, shape: TableShape): number | undefined {
  const names = columnNamesOf(shape);
  const spellings = isQuoted ? [column] : [column, column.toLowerCase()];
  return spellings.map((name) => names.indexOf(name)).find((index) => index >= 0);
}
