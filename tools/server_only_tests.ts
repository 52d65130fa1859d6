// Which test files also run on the major that has only a server. Most tests may use any of PostgreSQL's
// programs, so a file is listed here only once it is known to need none that this build lacks.

import { shareOf } from "./rotation.ts";

/** The tests of what is new in that major, which choose it by themselves. */
export const OWN_TESTS = "tests/major_19/";

/** These depend most on the layouts, and every run takes them. */
const ALWAYS = [
  "decode/test_decoding",
  "sieve/streams",
  "wal/records",
];

/** A run takes one of these. */
const ROTATING = [
  "catalog/boundaries",
  "decode/field_cases",
  "pages/twins",
  "shadow/bootstrap",
  "undo/random",
];

/** This run's files, or all of them under `deno task test:all`. */
export function serverOnlyShare(): string[] {
  return [...ALWAYS, ...shareOf("server only", ROTATING)].map((name) => `tests/${name}_test.ts`);
}
