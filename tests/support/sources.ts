// The project's own files, by their paths from its root.

import { fromRoot } from "../../tools/root.ts";

export function read(path: string): string {
  return Deno.readTextFileSync(fromRoot(path));
}

export function sourcesIn(folder: string): string[] {
  return [...Deno.readDirSync(fromRoot(folder))].flatMap(({ name, isDirectory }) => {
    const path = `${folder}/${name}`;
    return isDirectory ? sourcesIn(path) : /\.[jt]s$/.test(name) ? [path] : [];
  });
}
