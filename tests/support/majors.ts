// Registers tests for PostgreSQL's majors. Any test that is registered here will meet every major
// sooner or later, so one that needs a certain major must choose it by itself.

import { usableMajors } from "../../tools/postgres/install.ts";
import { rotated, RUNS_ALL, shareOf } from "../../tools/rotation.ts";

/** The majors to test on. Each is installed when a test first uses it. */
export const majors = usableMajors();

/** For tests whose subject does not vary with the major. */
export const newestMajor = Math.max(...majors);

/** For tests that need lz4, zstd or ICU, which conda-forge's builds have from 17 on. */
export function fullBuildMajor(offset: number) {
  const later = majors.filter((major) => major >= 17 && major <= 18);
  return rotated("major", later.length > 0 ? later : [17], offset);
}

type Body = (major: number, test: Deno.TestContext) => Promise<void>;

export function testOnEachMajor(name: string, body: Body) {
  testOn(majors, name, body);
}

/** The commit chooses the major. Tests with different offsets get different ones. */
export function testOnOneMajor(offset: number, name: string, body: Body) {
  testOn(shareOf("major", majors, offset), name, body);
}

export function testOnTwoMajors(offset: number, name: string, body: Body) {
  testOn(twoMajors(offset), name, body);
}

/** Two neighbours, so one is odd and one even. Offsets 0 and 1 together give all four majors. */
export function twoMajors(offset: number) {
  const two = new Set([0, 1].map((next) => rotated("major", majors, 2 * offset + next)));
  return RUNS_ALL ? majors : [...two];
}

/** Gives neighbouring majors different variants of a test, which the commit rotates. */
export function variantFor<Variant>(major: number, variants: readonly Variant[]) {
  return rotated("variant", variants, major);
}

function testOn(some: readonly number[], name: string, body: Body) {
  for (const major of some) {
    Deno.test(`${name} (PostgreSQL ${major})`, (test) => body(major, test));
  }
}
