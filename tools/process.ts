import { existsSync } from "node:fs";

export interface RunOptions
  extends Pick<Deno.CommandOptions, "cwd" | "env" | "uid" | "gid" | "signal"> {
  input?: Uint8Array | string;
  /** Whether a non-zero exit throws. It does by default. */
  check?: boolean;
}

export interface RunResult {
  code: number;
  bytes: Uint8Array;
  stdout: string;
  stderr: string;
}

/** Runs a program to its end, with no shell, and collects what it prints. */
export async function run(
  program: string,
  args: string[],
  { input, check = true, ...options }: RunOptions = {},
): Promise<RunResult> {
  const stdin = input === undefined ? "null" : "piped";
  const child = new Deno.Command(program, {
    args,
    stdin,
    stdout: "piped",
    stderr: "piped",
    ...options,
  }).spawn();
  const bytes = typeof input === "string" ? new TextEncoder().encode(input) : input;
  // A program may exit without reading all its input; its exit code then tells why.
  const fed = bytes && ReadableStream.from([bytes]).pipeTo(child.stdin).catch(() => {});
  const [{ code, stdout, stderr }] = await Promise.all([child.output(), fed]);
  const errors = new TextDecoder().decode(stderr);
  if (check && code !== 0) {
    throw new Error(`${[program, ...args].join(" ")} exited with ${code}:\n${errors}`);
  }
  return {
    code,
    bytes: stdout,
    get stdout() {
      return new TextDecoder().decode(stdout);
    },
    stderr: errors,
  };
}

export function onPath(program: string): boolean {
  return (Deno.env.get("PATH") ?? "").split(":").some((dir) => existsSync(`${dir}/${program}`));
}
