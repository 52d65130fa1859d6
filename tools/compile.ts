// Builds the executable: `deno task compile [--out PATH] [--target TRIPLE] [--deno1]`.

import { dirname, resolve } from "node:path";
import { parseArgs } from "node:util";
import { bundle, TARGETS, WORKERS } from "./compile/bundle.ts";
import { condaInstall } from "./postgres/install.ts";
import { run } from "./process.ts";
import { V8_FLAGS } from "./v8_flags.ts";

/** The newest Deno that can serve as its own runtime base, and so needs no download to compile. */
const OLD_DENO = "1.41.0";

const USAGE = `Usage: deno task compile [--out PATH] [--target TRIPLE] [--deno1]

  --out PATH       Where to write the executable (default: dist/walsieve)
  --target TRIPLE  ${Object.keys(TARGETS).join("\n                   ")}
  --deno1          Build on conda-forge's Deno ${OLD_DENO}, for this machine only`;

interface Options {
  out: string;
  target: string;
  deno1: boolean;
}

const COMPILE = [
  "compile",
  "--allow-all",
  "--no-check",
  "--no-config",
  "--no-lock",
  V8_FLAGS,
  ...WORKERS.flatMap((name) => ["--include", name]),
];

/** Returns false if the runtime base cannot be downloaded. */
async function compileOnRunningDeno(folder: string, { out, target }: Options): Promise<boolean> {
  const args = [...COMPILE, "--target", target, "--output", out, "main.js"];
  const { code, stderr } = await run(Deno.execPath(), args, { cwd: folder, check: false });
  if (code !== 0 && !stderr.includes("denort")) throw new Error(`deno compile failed:\n${stderr}`);
  return code === 0;
}

async function compileOnOldDeno(folder: string, { out, target }: Options): Promise<void> {
  if (target !== Deno.build.target) {
    throw new Error(
      `Deno ${OLD_DENO} can build only for this machine. For ${target}, build where Deno can ` +
        "download its runtime base, or set DENORT_BIN to that target's denort.",
    );
  }
  const deno = `${await condaInstall(`deno-${OLD_DENO}`, [`deno=${OLD_DENO}`])}/deno`;
  await Deno.copyFile(new URL("compile/shim.js", import.meta.url), `${folder}/shim.js`);
  const threads = WORKERS.map((name) => [name, `bare_${name}`]);
  for (const [entry, module] of threads) {
    await Deno.rename(`${folder}/${entry}`, `${folder}/${module}`);
  }
  for (const [entry, module] of [["entry.js", "main.js"], ...threads]) {
    await Deno.writeTextFile(`${folder}/${entry}`, `import "./shim.js";\nimport "./${module}";\n`);
  }
  // Without the unstable flags, fsync ends the process and the C library cannot be called.
  const args = [...COMPILE, "--unstable-fs", "--unstable-ffi", "--output", out, "entry.js"];
  await run(deno, args, { cwd: folder, env: { DENORT_BIN: deno } });
}

async function build(options: Options): Promise<void> {
  // Deno 1 records where the modules lay, so that place should say nothing about this machine.
  const staging = await Deno.makeTempDir({ dir: "/tmp", prefix: "walsieve-" });
  try {
    const folder = await bundle(staging, options.target);
    await Deno.mkdir(dirname(options.out), { recursive: true });
    let version = Deno.version.deno;
    if (options.deno1 || !await compileOnRunningDeno(folder, options)) {
      if (!options.deno1) {
        console.error(`Cannot download Deno ${version}'s runtime base: using Deno ${OLD_DENO}.`);
      }
      await compileOnOldDeno(folder, options);
      version = OLD_DENO;
    }
    // Deno 1 leaves its output writable by everyone.
    await Deno.chmod(options.out, 0o755);
    console.error(`Built ${options.out} for ${options.target} on Deno ${version}.`);
  } finally {
    await Deno.remove(staging, { recursive: true });
  }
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
