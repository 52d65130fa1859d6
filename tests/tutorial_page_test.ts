// Follows docs/tutorial.md as it is written, and looks for each output that it shows.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { until } from "../tools/poll.ts";
import { Cluster } from "../tools/postgres/cluster.ts";
import { ensurePostgres } from "../tools/postgres/install.ts";
import { run } from "../tools/process.ts";
import { testOnOneMajor } from "./support/majors.ts";
import { bashFor, blocksIn } from "./support/manual.ts";
import { read } from "./support/sources.ts";

/** What differs from run to run: positions, times, sizes and transaction ids. */
const VARYING =
  /\b0\/[0-9A-F]+|[0-9A-F]{16}-[-0-9A-F]+|\d{4}-\d\d-\d\d[ T][\d:.+]+|[\d.]+ k?B\b|\b\d{3}\b/g;

/** Whether a terminal has the page's lines, in order. `…` stands for any text. */
function shows(terminal: string, expected: string) {
  const plain = (text: string) => text.replace(VARYING, "#").replace(/\s+/g, " ");
  const text = plain(terminal);
  let from = 0;
  return expected.split("…").map((part) => plain(part).trim()).every((part) => {
    const at = text.indexOf(part, from);
    from = at + part.length;
    return at >= 0;
  });
}

/** The second terminal, whose command runs until Ctrl-C. */
function startStream(cluster: Cluster, setUp: string, command: string) {
  const path = `${cluster.folder}/terminal`;
  Deno.writeTextFileSync(path, "");
  const script = `${setUp}exec >>${path} 2>&1 ${command.replace("walsieve", '"$@"')}`;
  const child = new Deno.Command("bash", bashFor(cluster, script)).spawn();
  let isRunning = true;
  const status = child.status.finally(() => isRunning = false);
  return {
    text: () => Deno.readTextFileSync(path),
    stop(signal: Deno.Signal) {
      if (isRunning) child.kill(signal);
      return status;
    },
  };
}

testOnOneMajor(2, "The tutorial does what it shows", async (major) => {
  await using cluster = new Cluster(major, await ensurePostgres(major));
  const page = read("docs/tutorial.md").replaceAll("/tmp/walsieve-tutorial", cluster.folder);
  const [{ text: setUp }, ...blocks] = blocksIn(page);
  let first = "";
  let second: ReturnType<typeof startStream> | undefined;
  try {
    for (const { lead, language, text } of blocks) {
      if (lead.includes("Ctrl-C")) {
        assert.equal((await second!.stop("SIGINT")).code, 0, second!.text());
      }
      if (language === "text") {
        const both = () => `${first}\n${second?.text()}`;
        await until(() => `${text}\nin:\n${both()}`, () => shows(both(), text));
      } else if (text.startsWith("walsieve stream")) {
        second = startStream(cluster, setUp, text);
      } else {
        const script = text.replace(/--xid \d+/, () => /--xid \d+/.exec(first)![0]);
        const { args, ...options } = bashFor(cluster, setUp + script);
        // PostgreSQL does not run as root.
        const { stdout, stderr } = text.includes("pg_ctl")
          ? await cluster.asOwner("bash", args, options)
          : await run("bash", args, options);
        first = stdout + stderr;
      }
    }
    assert(!existsSync(cluster.folder));
  } finally {
    await second?.stop("SIGKILL");
    // The cluster expects to remove its own folder.
    Deno.mkdirSync(cluster.folder, { recursive: true });
  }
});
