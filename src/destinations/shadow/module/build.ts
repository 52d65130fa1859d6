// Compiles the module with the host's C compiler. PGXS is not used: it needs make, and it names the
// compiler and the flags of the machine that PostgreSQL was built on.

import { attemptIo } from "../../../fs/io_error.ts";
import { folderOf } from "../../../fs/files.ts";
import { makeFolder, publishFile, withScratchFolder } from "../../../fs/pending_file.ts";
import { WalsieveError } from "../../../base/errors.ts";
import { findHeaders, type Headers } from "./headers.ts";
import { defaultModulePath, examine } from "./module_file.ts";
import { mismatchOf } from "./protocol.ts";
import { MODULE_SOURCE } from "./source.ts";

export interface BuildOptions {
  /** The `bin` folder of the PostgreSQL to build for. */
  readonly pgBin?: string;
  /** With neither this nor `pgBin`, the newest PostgreSQL on the host is taken. */
  readonly major?: number;
  /** By default, {@link defaultModulePath}. Only an earlier module is replaced. */
  readonly out?: string;
  /** A program, with no arguments. By default `CC`, or else the first of cc, gcc and clang. */
  readonly compiler?: string;
}

export interface BuiltModule {
  readonly path: string;
  readonly major: number;
}

const COMPILERS = ["cc", "gcc", "clang"];
const MAX_COMPLAINT_LINES = 20;

/** Builds the module and publishes it whole, so a failed build leaves an earlier one in place. */
export async function buildModule(options: BuildOptions = {}): Promise<BuiltModule> {
  const headers = await findHeaders(options.major, options.pgBin);
  const path = options.out ?? defaultModulePath(headers.major);
  if (options.out !== undefined && await examine(path) === "other") {
    throw new WalsieveError(
      "TOAST_MODULE",
      `Expected no file or an earlier module at ${path}, found something else`,
      "Remove it, or name another file with --out",
    );
  }
  const bytes = await compile(headers, options.compiler ?? (Deno.env.get("CC") || undefined));
  await makeFolder(folderOf(path));
  await publishFile(path, [bytes], 0o644);
  return { path, major: headers.major };
}

function compile(headers: Headers, compiler: string | undefined): Promise<Uint8Array> {
  return withScratchFolder("module", undefined, async (folder) => {
    attemptIo("write to", folder, () => {
      Deno.writeTextFileSync(`${folder}/walsieve.c`, MODULE_SOURCE);
      // A PostgreSQL built against an old glibc, as conda-forge's is, asks for this removed header.
      Deno.writeTextFileSync(`${folder}/xlocale.h`, "#include <locale.h>\n");
    });
    await runCompiler(compiler === undefined ? COMPILERS : [compiler], flagsFor(headers), folder);
    const built = await examine(`${folder}/walsieve.so`);
    if (typeof built === "string") throw failed("expected a library, found that it wrote none");
    const mismatch = mismatchOf(built, headers.major);
    if (mismatch) throw failed(mismatch);
    return built.bytes;
  });
}

function flagsFor({ server, others }: Headers): string[] {
  return [
    // PostgreSQL's headers count on these semantics.
    ...["-O2", "-fPIC", "-fno-strict-aliasing", "-fwrapv", "-D_GNU_SOURCE", "-I", server],
    // These come after the system's folders, so that they only fill in what is missing there.
    ...[...others, "."].flatMap((folder) => ["-idirafter", folder]),
    ...Deno.build.os === "darwin" ? ["-bundle", "-undefined", "dynamic_lookup"] : ["-shared"],
    ...["-o", "walsieve.so", "walsieve.c"],
  ];
}

/** Runs the first of the compilers that can be started. */
async function runCompiler(compilers: string[], args: string[], cwd: string): Promise<void> {
  for (const compiler of compilers) {
    const program = /^[^/]+\//.test(compiler) ? `${Deno.cwd()}/${compiler}` : compiler;
    let result: Deno.CommandOutput;
    try {
      result = await new Deno.Command(program, { args, cwd, stdin: "null" }).output();
    } catch (error) {
      if (error instanceof Deno.errors.NotFound) continue;
      throw failed(`${compiler} does not run: ${(error as Error).message}`);
    }
    if (result.success) return;
    const complaint = new TextDecoder().decode(result.stderr).split("\n", MAX_COMPLAINT_LINES);
    throw failed(`${compiler} exited with status ${result.code}\n${complaint.join("\n")}`.trim());
  }
  throw new WalsieveError(
    "TOAST_MODULE",
    `The module needs a C compiler: expected a program named ${compilers.join(" or ")}, found none`,
    "Install one (gcc and libc6-dev on Debian, gcc on Red Hat, `xcode-select --install` on macOS) " +
      "or name one in CC. Or build on another host with the same system and copy the file here",
  );
}

function failed(problem: string): WalsieveError {
  return new WalsieveError(
    "TOAST_MODULE",
    `The compiler did not build the module: ${problem}`,
    "Install the C library's headers (libc6-dev on Debian, glibc-devel on Red Hat), name gcc or " +
      "clang in CC, or compile what `walsieve module source` prints by your own means",
  );
}
