// Prints expression trees without recursion, since they can be deeper than JavaScript's stack.

import { corruptValue } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";

/** ASCII text, or a step that runs when its turn comes and may give more pieces. */
export type Piece = string | (() => Piece[] | void);

/** Prints a piece and all that it gives, in order. */
export function writePieces(root: Piece, out: ByteWriter): void {
  const pending = [root];
  for (let piece = pending.pop(); piece !== undefined; piece = pending.pop()) {
    if (typeof piece === "string") out.ascii(piece);
    else for (const part of piece()?.reverse() ?? []) pending.push(part);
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

/** Puts parentheses round pieces, spaced as in `tsquery` and `ltxtquery`, if they are needed. */
export function grouped(needed: boolean, pieces: Piece[]): Piece[] {
  return needed ? ["( ", ...pieces, " )"] : pieces;
}
