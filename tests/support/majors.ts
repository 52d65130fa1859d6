import { findPostgres, MAJORS } from "../../tools/postgres/install.ts";

/**
 * The majors to test on. `deno task test` installs them and names them in WALSIEVE_MAJORS; a bare
 * `deno test` takes those that are installed.
 */
export const majors = Deno.env.get("WALSIEVE_MAJORS")?.split(",").map(Number) ??
  MAJORS.filter(findPostgres);

if (majors.length === 0) throw new Error("No PostgreSQL is installed: run `deno task test`");

/** For tests whose subject does not vary with the major. */
export const newestMajor = Math.max(...majors);

/** Registers one test for each major. */
export function testOnEachMajor(name: string, body: (major: number) => Promise<void>) {
  for (const major of majors) Deno.test(`${name} (PostgreSQL ${major})`, () => body(major));
}

/** Registers a test for one major, so that tests with different turns cover them all, or for each with WALSIEVE_ALL. */
export function testOnOneMajor(
  turn: number,
  name: string,
  body: (major: number, test: Deno.TestContext) => Promise<void>,
) {
  for (const major of Deno.env.get("WALSIEVE_ALL") ? majors : [majors[turn % majors.length]]) {
    Deno.test(`${name} (PostgreSQL ${major})`, (test) => body(major, test));
  }
}
