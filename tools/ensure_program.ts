import { aptInstall, condaInstall } from "./postgres/install.ts";
import { onPath } from "./process.ts";

/** The package that holds each program, on conda-forge and in Debian. */
const PACKAGES = {
  brotli: { conda: "brotli", apt: "brotli" },
  bzip2: { conda: "bzip2", apt: "bzip2" },
  gzip: { conda: "gzip", apt: "gzip" },
  jq: { conda: "jq", apt: "jq" },
  lz4: { conda: "lz4-c", apt: "lz4" },
  lzop: { conda: "lzop", apt: "lzop" },
  node: { conda: "nodejs", apt: "nodejs" },
  xz: { conda: "xz", apt: "xz-utils" },
  zstd: { conda: "zstd", apt: "zstd" },
} as const;

/** A program that {@link ensureProgram} can install. */
export type Program = keyof typeof PACKAGES;

/** Returns the command that runs a program, installing it with micromamba or apt if need be. */
export async function ensureProgram(program: Program): Promise<string> {
  const { conda, apt } = PACKAGES[program];
  if (onPath(program)) return program;
  if (onPath("micromamba")) return `${await condaInstall(conda, [conda])}/${program}`;
  if (await aptInstall([apt])) return program;
  throw new Error(`${program} is missing. Install it, or install micromamba, and run this again.`);
}
