import assert from "node:assert/strict";
import { enclose } from "../tools/compile/enclose.ts";
import { fromRoot } from "../tools/root.ts";

Deno.test("An enclosed chunk has the same imports and exports", async () => {
  const chunk = 'import{sep as s,join}from"node:path";import"node:os";var a=join("a",s);' +
    'function f(){return a}import u from"node:util";var b=typeof u;export{a,f as default,b as c};\n';
  const enclosed = enclose(chunk);
  assert.match(enclosed, /\(\(s,join\)=>\{var a=/);
  const module = await import(`data:text/javascript,${encodeURIComponent(enclosed)}`);
  assert.deepEqual(Object.keys(module), ["a", "c", "default"]);
  assert.deepEqual([module.a, module.c, module.default()], ["a/", "object", "a/"]);
});

Deno.test("A chunk is left alone if its code cannot stand in a function", () => {
  for (const code of ["var a=await f();", "var a=await(f);", 'import a,{b}from"c";']) {
    assert.equal(enclose(`${code}export{a};`), `${code}export{a};`);
  }
  assert.match(enclose("var a=async()=>await import(import.meta.url);export{a};"), /^const\[/);
});

Deno.test("No module exports a variable, whose changes an enclosed chunk would hide", () => {
  const check = (folder: string): void => {
    for (const { name, isDirectory } of Deno.readDirSync(folder)) {
      const path = `${folder}/${name}`;
      if (isDirectory) check(path);
      // The kernels' AssemblyScript is compiled to WebAssembly, and never bundled.
      else if (!name.endsWith(".as")) {
        assert.ok(!/^export (let|var) /m.test(Deno.readTextFileSync(path)), path);
      }
    }
  };
  for (const folder of ["src", "cli"]) check(fromRoot(folder));
});
