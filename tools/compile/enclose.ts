// The bundler turns each top-level constant into a `var`. V8 folds such a variable into optimised
// code only if it belongs to a function, and it never folds an import. So the code of a chunk is
// moved into a function that takes its imports and returns its exports.

import { Script } from "node:vm";

/** The forms that the bundler's minified output has. A default or namespace import stays outside. */
const IMPORT = /(?<=^|[;}])import(?:\{([^{}]*)\} ?from ?|(?: [\w$]+|\*as [\w$]+) from)?"[^"]+";/g;
const EXPORT = /export\{([^{}]*)\};\s*$/;
const PREFIX = "$enclosed$";

/**
 * Rewrites a minified chunk, unless its code cannot stand in a function. It and its importers see
 * each export as it was when its module had run, so none may be assigned later.
 */
export function enclose(chunk: string): string {
  const exported = EXPORT.exec(chunk);
  if (!exported) return chunk;
  const imports: string[] = [];
  const parameters: string[] = [];
  const body = chunk.slice(0, exported.index).replace(IMPORT, (statement, list?: string) => {
    imports.push(statement);
    parameters.push(...specifiers(list ?? "").map((names) => names.at(-1)!));
    return "";
  });
  if (!fitsInFunction(body)) return chunk;
  const exports = specifiers(exported[1]);
  const inner = exports.map(([local]) => local);
  const outer = exports.map((_, index) => PREFIX + index);
  const renamed = exports.map((names, index) => `${outer[index]} as ${names.at(-1)}`);
  return `${imports.join("")}const[${outer}]=((${parameters})=>{${body}\n` +
    `return[${inner}]})(${parameters});export{${renamed}};\n`;
}

/** Parses the code without running it. A static block refuses `await`, `import` and `export`. */
function fitsInFunction(body: string): boolean {
  try {
    new Script(`(class{static{${body.replaceAll("import.meta", "importMeta")}\n}})`);
    return true;
  } catch (error) {
    if ((error as Error).name === "SyntaxError") return false;
    throw error;
  }
}

/** Splits `a as b,c` into `[["a", "b"], ["c"]]`. */
function specifiers(list: string): string[][] {
  return list.split(",").filter(Boolean).map((specifier) => specifier.split(" as "));
}
