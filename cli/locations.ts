// Refuses a URL where it would be taken for a path, and would make a local folder such as `s3:`.

import { usageError } from "../src/base/errors.ts";
import { requireLocal, schemeOf } from "../src/store/location.ts";
import type { Command } from "./commander.ts";

const LOCAL = [
  "--copy-dir",
  "--file",
  "--manifest",
  "--out",
  "--out-dir",
  "--spill-dir",
  "--state",
];
const LOCAL_OR_S3 = ["--archive", "--backup", "--catalog", "--in", "--load-backup", "--parquet"];

export function checkLocations(command: Command): void {
  const takesInputs = command.registeredArguments[0]?.name() === "input";
  for (const input of takesInputs ? command.args : []) requireKnownStore("an input", input);
  for (const option of command.options) {
    const flag = option.long ?? "";
    for (const value of [command.getOptionValue(option.attributeName())].flat()) {
      if (typeof value !== "string") continue;
      if (LOCAL.includes(flag)) requireLocal(flag, value);
      if (LOCAL_OR_S3.includes(flag)) requireKnownStore(flag, value);
    }
  }
}

function requireKnownStore(what: string, location: string): void {
  const scheme = schemeOf(location);
  if (scheme === undefined || scheme === "s3") return;
  throw usageError(
    `Expected a path or an s3:// URL as ${what}, found a URL of ${scheme}://`,
    "If the store has an S3 API, write s3://BUCKET/PREFIX and set AWS_ENDPOINT_URL. Otherwise " +
      "use a local folder, or read WAL with --restore-command",
  );
}
