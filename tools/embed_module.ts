// `deno task module`: copies the module's C source into source.ts. The result is committed, so that
// the source travels in the executable and by URL; a test checks that it is up to date.

import { fromRoot } from "./root.ts";

if (import.meta.main) {
  const text = Deno.readTextFileSync(fromRoot("src/destinations/shadow/module/walsieve.c"));
  Deno.writeTextFileSync(
    fromRoot("src/destinations/shadow/module/source.ts"),
    "// Generated from walsieve.c by `deno task module`. Do not edit.\n\n" +
      `export const MODULE_SOURCE: string = \`${text.replace(/[\\`$]/g, "\\$&")}\`;\n`,
  );
}
