// A run of the tests takes only some combinations of major, reader and fault. Which ones follows from
// the commit, so that all are met over time and any run can be repeated.

import { createHash } from "node:crypto";
import { existsSync, readdirSync } from "node:fs";
import { onPath } from "./process.ts";
import { fromRoot } from "./root.ts";

/** Any text will do as WALSIEVE_ROTATION. */
export const ROTATION: string = Deno.env.get("WALSIEVE_ROTATION") || commit() || digestOfSources();

/** Whether every combination runs, as under `deno task test:all`. */
export const RUNS_ALL: boolean = Boolean(Deno.env.get("WALSIEVE_ALL"));

/**
 * This run's item. Callers with different offsets get different items, and each dimension rotates
 * independently of the others.
 */
export function rotated<Item>(dimension: string, items: readonly Item[], offset = 0): Item {
  const shift = createHash("sha256").update(`${ROTATION} ${dimension}`).digest().readUInt32BE();
  return items[(shift + offset) % items.length];
}

/** This run's item, or all of them under `deno task test:all`. */
export function shareOf<Item>(dimension: string, items: readonly Item[], offset = 0): Item[] {
  return RUNS_ALL ? [...items] : [rotated(dimension, items, offset)];
}

function commit(): string | undefined {
  if (!existsSync(fromRoot(".git")) || !onPath("git")) return undefined;
  const args = ["rev-parse", "HEAD"];
  const { success, stdout } = new Deno.Command("git", { args, cwd: fromRoot(".") }).outputSync();
  return success ? new TextDecoder().decode(stdout).slice(0, 7) : undefined;
}

function digestOfSources(): string {
  const hash = createHash("sha256");
  for (const folder of ["cli", "src", "tests"]) {
    const names = readdirSync(fromRoot(folder), { recursive: true, encoding: "utf8" });
    for (const name of names.filter((name) => name.endsWith(".ts")).sort()) {
      hash.update(Deno.readFileSync(fromRoot(`${folder}/${name}`)));
    }
  }
  return hash.digest("hex").slice(0, 7);
}
