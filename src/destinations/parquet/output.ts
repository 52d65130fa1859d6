// Turns the flags into an output, and opens that for a run.

import type { Mirror } from "../../catalog/mirror.ts";
import { selectionOf } from "../../decode/table_choice.ts";
import { readOptions } from "../../formats/options.ts";
import { exists, folderOf, namesIn } from "../../fs/files.ts";
import { requireWritable } from "../../fs/writable.ts";
import type { Progress } from "../../run/cursor.ts";
import { absolute } from "../../store/location.ts";
import { isRemote, stat } from "../../store/store.ts";
import type { Output, OutputOptions } from "../plugin.ts";
import { ParquetDestination } from "./destination.ts";
import { DEFAULTS, type ParquetFlags } from "./flags.ts";
import { Lake } from "./lake.ts";
import { filesOwner, streamOwner } from "./owner.ts";

export function configureParquet(flags: ParquetFlags, options: OutputOptions): Output {
  const root = absolute(flags.parquet!);
  const { "strict-names": hasStrictNames } = readOptions(
    "parquet",
    { "strict-names": true },
    options.formatOptions,
  );
  const selection = selectionOf({
    choice: options.choice,
    hasStrictNames,
    wantsRewrites: true,
    wantsDefinitions: true,
    wantsMessage: () => false,
    printsTruncates: true,
    followsDdl: true,
    namesRoots: true,
  });
  const limits = {
    fileBytes: (flags.parquetMb ?? DEFAULTS.parquetMb) * 2 ** 20,
    milliseconds: (flags.parquetSeconds ?? DEFAULTS.parquetSeconds) * 1000,
  };
  return {
    selection,
    loadsByDefault: true,
    fixed: { parquet: true },
    check: () => requireReachable(root),

    async inspect(inspection) {
      const { inspectParquet } = await import("./inspect.ts");
      const { mirror, progress, findings } = inspection;
      await findings.attempt(() => requireReachable(root));
      if (!mirror) return [];
      return await inspectParquet(inspection, new Lake(root, nameOf(mirror, progress)), options);
    },

    async open(run, { files, spillDir, attach }) {
      const { mirror, progress, state } = run;
      // A run over files moves the mirror on, so its owner is worked out now.
      const owner = files && filesOwner(mirror, files, options);
      const destination = new ParquetDestination(run, {
        lake: new Lake(root, nameOf(mirror, progress, files?.database)),
        limits,
        selection,
        place: state ? { state: state.path, database: mirror.database! } : { scratch: spillDir },
        ownerOf: (id) => owner ?? streamOwner(mirror.cluster.systemId, mirror.database!, id),
      });
      destination.useLedger((await attach(destination)).ledger);
    },
  };
}

/** A state keeps the name that its database had at first. */
function nameOf(mirror: Mirror, progress?: Progress, wanted?: string | number): string {
  if (progress?.database) return progress.database;
  const database = mirror.database ?? wanted;
  return mirror.view(0).databases().find(({ oid }) => oid === database)?.name ?? `${database}`;
}

/** Throws unless the store answers, or the folder can be made and written to. It changes nothing. */
async function requireReachable(root: string): Promise<void> {
  if (isRemote(root)) return void await stat(root);
  let folder = root;
  while (!exists(folder)) folder = folderOf(folder);
  namesIn(folder);
  requireWritable(folder);
}
