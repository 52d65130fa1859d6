// Prints expression trees without recursion, since they can be deeper than JavaScript's stack.

import { corruptValue } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";

/** ASCII text, or a function that runs once all before it is printed, and may give more fragments. */
export type Fragment = string | (() => Fragment[] | void);

/** Prints a fragment and all that it gives, in order. */
export function writeFragments(root: Fragment, out: ByteWriter): void {
  const pending = [root];
  for (let fragment = pending.pop(); fragment !== undefined; fragment = pending.pop()) {
    if (typeof fragment === "string") out.ascii(fragment);
    else for (const part of fragment()?.reverse() ?? []) pending.push(part);
  }
}

/**
 * `tsquery` and `ltxtquery` store an operator, then its right operand, then its left. Checks that
 * the items form one tree, and returns the index just after the subtree that starts at each item.
 */
export function subtreeEnds(count: number, operandCount: (index: number) => number): Int32Array {
  const ends = new Int32Array(count);
  for (let index = count - 1; index >= 0; index--) {
    let end = index + 1;
    for (let operands = operandCount(index); operands > 0; operands--) {
      if (end === count) throw corruptValue("an operand", "the end of the query");
      end = ends[end];
    }
    ends[index] = end;
  }
  if (ends[0] !== count) throw corruptValue(`one expression of ${count} items`, ends[0] ?? 0);
  return ends;
}

/** Puts parentheses round fragments, spaced as in `tsquery` and `ltxtquery`, if they are needed. */
export function grouped(needed: boolean, fragments: Fragment[]): Fragment[] {
  return needed ? ["( ", ...fragments, " )"] : fragments;
}
