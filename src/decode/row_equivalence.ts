// Tells whether a change of definition alters the text of rows that it does not rewrite.

import type { Column, DataType, TableShape } from "../catalog/shape.ts";
import { isSameBytes } from "../base/bytes.ts";

/** Output functions that give the stored bytes as they are. */
const VERBATIM: ReadonlySet<string> = new Set(["textout", "varcharout", "bpcharout"]);

/**
 * Whether a row that was printed with the shape `old` would be printed in the same way with `current`,
 * but for NULL in new columns.
 *
 * @param mayHideDefaults A new column may have values though the catalog has no default for old rows.
 */
export function printsOldRowsAlike(
  old: TableShape,
  current: TableShape,
  mayHideDefaults: boolean,
): boolean {
  return current.columns.every((column, index) => {
    const was: Column | undefined = old.columns[index];
    if (!isPrinted(was)) return !isPrinted(column) || !(column.missingValue || mayHideDefaults);
    return isPrinted(column) && isSameBytes(was.name, column.name) &&
      printsAlike(was.type!, column.type!);
  });
}

function isPrinted(column: Column | undefined): boolean {
  return column?.type !== undefined && column.generated !== "virtual";
}

/** Whether every stored value of the type `old` has the same text as a value of `current`. */
function printsAlike(old: DataType, current: DataType): boolean {
  if (old === current) return true;
  if (old.kind === "domain") return printsAlike(old.base, current);
  if (current.kind === "domain") return printsAlike(old, current.base);
  if (old.kind === "base" && current.kind === "base") {
    const functions = [old.outputFunction, current.outputFunction];
    return functions[0] === functions[1] || functions.every((name) => VERBATIM.has(name));
  }
  if (old.kind === "enum" && current.kind === "enum") {
    return [...old.labels].every(([oid, label]) =>
      isSameBytes(label, current.labels.get(oid) ?? new Uint8Array())
    );
  }
  if (old.kind === "composite" && current.kind === "composite") {
    // The text of a composite has a place for each field, and no names.
    return current.columns.every(({ type }, index) => {
      const was: DataType | undefined = old.columns[index]?.type;
      return was && type ? printsAlike(was, type) : was === type;
    });
  }
  const [oldInner, currentInner] = [innerTypeOf(old), innerTypeOf(current)];
  return old.kind === current.kind && printsAlike(oldInner!, currentInner!);
}

function innerTypeOf(type: DataType): DataType | undefined {
  if (type.kind === "array") return type.element;
  if (type.kind === "range") return type.subtype;
  return type.kind === "multirange" ? type.range : undefined;
}
