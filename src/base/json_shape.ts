// Checks that parsed JSON has the shape that its reader counts on. A checksum shows only that a file
// is as it was written, not that it was written by this program. Unlisted members are let through.

import { parseLsn } from "../wal/lsn.ts";

/** Gives the path to what is wrong and what was expected, as `.points[0] is not an object`. */
export type Shape = (value: unknown) => string | undefined;

export function shapeOf(expected: string, fits: (value: unknown) => boolean): Shape {
  return (value) => fits(value) ? undefined : ` is not ${expected}`;
}

export const TEXT: Shape = shapeOf("a string", (value) => typeof value === "string");
export const FLAG: Shape = shapeOf("true or false", (value) => typeof value === "boolean");
export const NUMBER: Shape = shapeOf("a number", (value) => typeof value === "number");
export const INTEGER: Shape = shapeOf("a whole number", Number.isSafeInteger);
export const UINT32: Shape = shapeOf(
  "a number of 32 bits",
  (value) => typeof value === "number" && value === value >>> 0,
);
export const UINT64_TEXT: Shape = shapeOf(
  "a number of 64 bits in a string",
  (value) => typeof value === "string" && /^\d{1,20}$/.test(value) && BigInt(value) < 2n ** 64n,
);
export const LSN_TEXT: Shape = shapeOf(
  "an LSN",
  (value) => typeof value === "string" && parseLsn(value) !== undefined,
);

export function oneOf(...choices: readonly unknown[]): Shape {
  return shapeOf(`one of ${choices.join(", ")}`, (value) => choices.includes(value));
}

export function optional(shape: Shape): Shape {
  return (value) => value === undefined ? undefined : shape(value);
}

export function listOf(shape: Shape, leastLength = 0): Shape {
  return (value) => {
    if (!Array.isArray(value)) return " is not a list";
    if (value.length < leastLength) return ` has fewer items than ${leastLength}`;
    const at = value.findIndex((item) => shape(item) !== undefined);
    return at < 0 ? undefined : `[${at}]${shape(value[at])}`;
  };
}

export function pairOf(first: Shape, second: Shape): Shape {
  const parts = objectOf({ 0: first, 1: second });
  return (value) => Array.isArray(value) ? parts({ 0: value[0], 1: value[1] }) : " is not a pair";
}

export function objectOf(members: Readonly<Record<string, Shape>>): Shape {
  const entries = Object.entries(members);
  return (value) => {
    if (typeof value !== "object" || value === null || Array.isArray(value)) {
      return " is not an object";
    }
    for (const [name, shape] of entries) {
      const problem = shape((value as Record<string, unknown>)[name]);
      if (problem !== undefined) return `.${name}${problem}`;
    }
    return undefined;
  };
}

/** An object whose members, whatever their names, have one shape. */
export function recordOf(shape: Shape): Shape {
  return (value) =>
    objectOf(Object.fromEntries(Object.keys(value ?? {}).map((name) => [name, shape])))(value);
}

/**
 * Throws a SyntaxError for text that is not JSON, and a TypeError for JSON of another shape.
 *
 * @param revive As for `JSON.parse`. The shape is that of the values before it.
 */
export function parseJson<Value>(
  bytes: Uint8Array,
  shape: Shape,
  revive?: Parameters<JSON["parse"]>[1],
): Value {
  const text = new TextDecoder().decode(bytes);
  const value = JSON.parse(text);
  const problem = shape(value);
  if (problem !== undefined) throw new TypeError(`$${problem}`);
  return revive ? JSON.parse(text, revive) : value;
}
