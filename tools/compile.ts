// Builds the executable: `deno task compile [--out PATH] [--target TRIPLE] [--deno1]`.

import { dirname, resolve } from "node:path";
import { parseArgs } from "node:util";
import { bundle, COMPILE_FLAGS, TARGETS } from "./compile/bundle.ts";
import { compileOnDeno1, DENO1_LIMITS, DENO1_VERSION } from "./compile/deno1/build.ts";
import { run } from "./process.ts";

const USAGE = `Usage: deno task compile [--out PATH] [--target TRIPLE] [--deno1]

  --out PATH       Where to write the executable (default: dist/walsieve)
  --target TRIPLE  ${Object.keys(TARGETS).join("\n                   ")}
  --deno1          Build on conda-forge's Deno ${DENO1_VERSION}, for this machine only`;

interface Options {
  out: string;
  target: string;
  deno1: boolean;
}

/** Returns false if the runtime base cannot be downloaded. */
async function compile(staging: string, target: string, out: string): Promise<boolean> {
  const folder = await bundle(staging, target);
  const args = ["compile", ...COMPILE_FLAGS, "--target", target, "--output", out, "main.js"];
  const { code, stderr } = await run(Deno.execPath(), args, { cwd: folder, check: false });
  if (code !== 0 && !stderr.includes("denort")) throw new Error(`deno compile failed:\n${stderr}`);
  return code === 0;
}

async function inStagingFolder<Result>(work: (path: string) => Promise<Result>): Promise<Result> {
  // An executable may record where its modules lay, so that path must not describe this machine.
  const staging = await Deno.makeTempDir({ dir: "/tmp", prefix: "walsieve-" });
  try {
    return await work(staging);
  } finally {
    await Deno.remove(staging, { recursive: true });
  }
}

async function build({ out, target, deno1 }: Options): Promise<void> {
  await Deno.mkdir(dirname(out), { recursive: true });
  if (!deno1) {
    const version = Deno.version.deno;
    if (await inStagingFolder((staging) => compile(staging, target, out))) {
      return console.error(`Built ${out} for ${target} on Deno ${version}.`);
    }
    console.error(`Cannot download Deno ${version}'s runtime base: using Deno ${DENO1_VERSION}.`);
  }
  await inStagingFolder((staging) => compileOnDeno1(staging, target, out));
  console.error(`Built ${out} for ${target} on Deno ${DENO1_VERSION}.\n${DENO1_LIMITS}`);
}

function parseOptions(): Options {
  try {
    const { values } = parseArgs({
      args: Deno.args,
      options: {
        out: { type: "string", default: "dist/walsieve" },
        target: { type: "string", default: Deno.build.target },
        deno1: { type: "boolean", default: false },
        help: { type: "boolean", short: "h" },
      },
    });
    if (values.help) {
      console.log(USAGE);
      Deno.exit(0);
    }
    if (!Object.hasOwn(TARGETS, values.target)) throw new Error(`Unknown target ${values.target}`);
    return { ...values, out: resolve(values.out) };
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${USAGE}`);
    Deno.exit(2);
  }
}

await build(parseOptions()).catch((error: Error) => {
  console.error(error.message);
  Deno.exit(1);
});
