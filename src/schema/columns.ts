// Compares two lists of a table's columns. It takes any description of a column that has an id, so
// that a destination can compare a shape with what it stored about an earlier one.

import { nameOfBytes } from "../catalog/sql_names.ts";
import type { Column, DataType, TableShape } from "../catalog/shape.ts";
import { isStoredAsText } from "../values/typed/types.ts";

/** Turns a name or a label from the database's encoding into a string. */
export type DecodeName = (name: Uint8Array) => string;

/** What decides the text of a type's stored values. It can be stored as JSON. */
export interface TextForm {
  /** Differs between two types if the same stored value would print differently. */
  readonly form: string;
  /** By OID, the labels of all enums within the type, if it has any. */
  readonly labels?: Readonly<Record<number, string>>;
}

export interface MatchedColumns<Item> {
  readonly added: Item[];
  readonly dropped: Item[];
  readonly kept: { readonly before: Item; readonly after: Item }[];
}

/** Whether rows have values in this column: it is not dropped, virtual or left out. */
export function hasValues({ type, generated, isExcluded }: Column): boolean {
  return type !== undefined && generated !== "virtual" && !isExcluded;
}

/** The columns that have values. Each gets its `attnum`, which outlasts a rename, as its id. */
export function withIds(columns: readonly Column[]): (Column & { readonly id: number })[] {
  return columns.flatMap((column, index) => hasValues(column) ? { ...column, id: index + 1 } : []);
}

/** The positions of the columns by which updates and deletes name a row, if that is always unique. */
export function keyColumnsOf(shape: TableShape): readonly number[] {
  if (shape.replicaIdentity !== "full") return shape.identityColumns;
  return shape.isKeyDeferrable ? [] : shape.primaryKey;
}

/** The order of a key's columns does not matter. */
export function isSameKey(a: readonly number[], b: readonly number[]): boolean {
  return a.length === b.length && a.every((id) => b.includes(id));
}

export function matchColumns<Item extends { readonly id: number }>(
  before: readonly Item[],
  after: readonly Item[],
): MatchedColumns<Item> {
  const unmatched = new Map(before.map((column) => [column.id, column]));
  const added: Item[] = [];
  const kept: MatchedColumns<Item>["kept"] = [];
  for (const column of after) {
    const old = unmatched.get(column.id);
    if (old) kept.push({ before: old, after: column });
    else added.push(column);
    unmatched.delete(column.id);
  }
  return { added, dropped: [...unmatched.values()], kept };
}

export function textFormOf(type: DataType, decode: DecodeName = nameOfBytes): TextForm {
  const labels: Record<number, string> = {};
  const formOf = (part: DataType | undefined): string => {
    switch (part?.kind) {
      case undefined:
        return "-";
      case "base":
        return isStoredAsText(part) ? "" : part.outputFunction;
      case "domain":
        return formOf(part.base);
      case "enum":
        for (const [oid, label] of part.labels) labels[oid] = decode(label);
        return "enum";
      case "array":
        return `${formOf(part.element)}[]`;
      case "composite":
        // A composite's text has a place for each field, and no names.
        return `(${part.columns.map((column) => formOf(column.type))})`;
      case "range":
        return `range ${formOf(part.subtype)}`;
      case "multirange":
        return `multi${formOf(part.range)}`;
    }
  };
  const form = formOf(type);
  return Object.keys(labels).length > 0 ? { form, labels } : { form };
}

export function renamedLabels(before: TextForm, after: TextForm): [from: string, to: string][] {
  return Object.entries(before.labels ?? {}).flatMap(([oid, label]) => {
    const current = after.labels?.[Number(oid)] ?? label;
    return current === label ? [] : [[label, current]];
  });
}

/** Whether a value that was stored before may have another text, or none, afterwards. */
export function changesText(before: TextForm, after: TextForm): boolean {
  return before.form !== after.form ||
    Object.entries(before.labels ?? {}).some(([oid, label]) =>
      after.labels?.[Number(oid)] !== label
    );
}
