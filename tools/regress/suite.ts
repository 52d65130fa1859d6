// Finds the scripts of a folder, and puts them in order.

import { existsSync } from "node:fs";
import { hazardIn } from "./hazards.ts";

export interface Script {
  readonly name: string;
  readonly bytes: Uint8Array;
}

export interface Suite {
  readonly scripts: readonly Script[];
  readonly leftOut: readonly { name: string; reason: string }[];
  /** The folder of files that the scripts load. */
  readonly data: string | undefined;
}

/**
 * Reads the `.sql` files of a folder, or of its `sql` folder. Those that its `parallel_schedule` names
 * come first, in that order, and the rest by name.
 */
export function readSuite(folder: string): Suite {
  const scriptFolder = existsSync(`${folder}/sql`) ? `${folder}/sql` : folder;
  const present = Array.from(Deno.readDirSync(scriptFolder), ({ name }) => name)
    .filter((name) => name.endsWith(".sql")).sort();
  const scripts: Script[] = [];
  const leftOut: { name: string; reason: string }[] = [];
  for (const name of new Set([...scheduled(folder), ...present])) {
    if (!present.includes(name)) continue;
    const bytes = Deno.readFileSync(`${scriptFolder}/${name}`);
    const reason = hazardIn(new TextDecoder().decode(bytes));
    if (reason) leftOut.push({ name, reason });
    else scripts.push({ name, bytes });
  }
  return { scripts, leftOut, data: existsSync(`${folder}/data`) ? `${folder}/data` : undefined };
}

function scheduled(folder: string): string[] {
  const path = `${folder}/parallel_schedule`;
  if (!existsSync(path)) return [];
  return [...Deno.readTextFileSync(path).matchAll(/^test:(.*)$/gm)]
    .flatMap(([, names]) => names.trim().split(/\s+/)).map((name) => `${name}.sql`);
}
