// Runs a user's commands in a private folder's lifetime, so that neither outlasts this process.
//
// One supervising shell starts every command. It leads a process group, and reads its orders from a
// pipe. When that pipe closes, as it does even if we are killed, it ends its group and removes the
// folder. Ctrl-C does not reach that group, so a stream can finish the fetch that it has in hand.

import { resolve } from "node:path";
import { attemptIo } from "../../fs/io_error.ts";
import { isPlainWord } from "./command_line.ts";
import { spawnInOwnSession } from "./own_session.ts";

/**
 * `$1` marks the line that gives a command's exit status. The other arguments are the folders. A
 * command travels in the environment, because every user can see a process's arguments.
 */
const SUPERVISOR = String.raw`
exec 2>&1
mark=$1; shift
trap : HUP INT PIPE TERM
while IFS= read -r line; do
  wait
  {
    WALSIEVE_COMMAND=$(printf %b "$line") /bin/sh -c 'eval "$WALSIEVE_COMMAND"' sh </dev/null
    printf '\n%s %s\n' "$mark" $?
  } &
done
trap '' TERM
kill -TERM -$$
rm -rf -- "$@"
sleep 1
rm -rf -- "$@"
kill -KILL -$$`;

/** How much of the end of a command's output is kept. */
const OUTPUT_CHARACTERS = 1000;

export interface Outcome {
  /** As a shell gives it: 128 and its number for a signal. Undefined if the supervisor was ended. */
  readonly status: number | undefined;
  /** The end of its standard output and error. Some tools log their errors to the first. */
  readonly output: string;
}

export class Shell {
  /** A private folder, by a path that is a plain word. */
  readonly folder: string;
  readonly #mark = crypto.randomUUID();
  readonly #folders: string[];
  readonly #child: Deno.ChildProcess;
  readonly #orders: WritableStreamDefaultWriter<Uint8Array>;
  readonly #output: ReadableStreamDefaultReader<Uint8Array>;

  constructor() {
    const real = makeFolder(undefined);
    this.folder = real;
    this.#folders = [real];
    if (!isPlainWord(real)) {
      // No quoting is right for every place in which the user may have put %p. A link needs none.
      const holder = makeFolder("/tmp");
      this.#folders.push(holder);
      this.folder = `${holder}/wal`;
      attemptIo("create", this.folder, () => Deno.symlinkSync(real, this.folder));
    }
    const child = this.#child = startSupervisor(this.#mark, this.#folders);
    this.#orders = child.stdin.getWriter();
    this.#output = child.stdout.getReader();
  }

  /** Runs one command at a time. */
  async run(command: string): Promise<Outcome> {
    // Between commands, the supervisor must not keep this process alive.
    this.#child.ref();
    return await this.#run(command).finally(() => this.#child.unref());
  }

  async #run(command: string): Promise<Outcome> {
    const line = command.replaceAll("\\", "\\\\").replaceAll("\n", "\\n");
    // If the supervisor is gone, its output ends too.
    await this.#orders.write(new TextEncoder().encode(`${line}\n`)).catch(() => {});
    const ending = new RegExp(`\\n${this.#mark} (\\d+)\\n`);
    const decoder = new TextDecoder();
    let text = "";
    while (true) {
      const { done, value } = await this.#output.read();
      text = text.slice(-2 * OUTPUT_CHARACTERS) + decoder.decode(value, { stream: !done });
      const end = ending.exec(text);
      if (!end && !done) continue;
      return { status: end ? Number(end[1]) : undefined, output: tidy(text.slice(0, end?.index)) };
    }
  }

  /** Ends whatever still runs, and removes the folder. */
  async close(): Promise<void> {
    await this.#orders.close().catch(() => {});
    await this.#output.cancel();
    // The supervisor removes them too, and may be first.
    for (const path of this.#folders) await Deno.remove(path, { recursive: true }).catch(() => {});
  }
}

/** The supervisor removes the folders when it ends. If it cannot start, they are removed here. */
function startSupervisor(mark: string, folders: readonly string[]): Deno.ChildProcess {
  const options: Deno.CommandOptions = {
    args: ["-c", SUPERVISOR, "walsieve-restore-command", mark, ...folders],
    stdin: "piped",
    stdout: "piped",
    stderr: "null",
  };
  try {
    const start = (): Deno.ChildProcess => spawnInOwnSession("/bin/sh", options);
    return attemptIo("start", "a shell for the restore command", start);
  } catch (error) {
    for (const path of folders) Deno.removeSync(path, { recursive: true });
    throw error;
  }
}

function makeFolder(parent: string | undefined): string {
  return attemptIo(
    "create a folder in",
    parent ?? "the temporary folder (TMPDIR)",
    () => resolve(Deno.makeTempDirSync({ dir: parent, prefix: "walsieve-wal-" })),
  );
}

/** Puts output on one line, and hides the passwords that tools are known to echo. */
function tidy(output: string): string {
  return output
    .replace(/(:\/\/[^\s/:@]*:)\S*@/g, "$1***@")
    .replace(/((?:pass\w*|secret\w*|token|signature|\bsig)=)[^\s&]+/gi, "$1***")
    .replace(/\s+/g, " ").trim().slice(-OUTPUT_CHARACTERS);
}
