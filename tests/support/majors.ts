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

type Body = (major: number, test: Deno.TestContext) => Promise<void>;

/** Registers a test for one major, so that tests with different turns cover them all. */
export function testOnOneMajor(turn: number, name: string, body: Body) {
  testOnSome([majors[turn % majors.length]], name, body);
}

/** The same, for every other major. */
export function testOnTwoMajors(turn: number, name: string, body: Body) {
  testOnSome(
    majors.filter((_, index) => index % 2 === turn % Math.min(2, majors.length)),
    name,
    body,
  );
}

/** With WALSIEVE_ALL, no major is left to another test. */
function testOnSome(some: number[], name: string, body: Body) {
  for (const major of Deno.env.get("WALSIEVE_ALL") ? majors : some) {
    Deno.test(`${name} (PostgreSQL ${major})`, (test) => body(major, test));
  }
}
