// Joins an output, and a TOAST store if there is one, to the changes of a run.

import type { Output, ToastStore } from "../destinations/plugin.ts";
import { type ChangeOptions, ChangeStage } from "../run/change_stage.ts";
import type { Run } from "../run/stage.ts";

export interface Wiring {
  readonly output: Output;
  readonly toastStore?: ToastStore;
  readonly decoding: Omit<ChangeOptions, "selection" | "rewindLsn">;
}

export async function openChanges(
  run: Run,
  { output, toastStore, decoding }: Wiring,
): Promise<ChangeStage> {
  const toast = await toastStore?.open(run);
  let stage: ChangeStage | undefined;
  await output.open(run, {
    toast,
    files: decoding.files,
    initialLoad: decoding.initialLoad,
    backup: decoding.backup,
    spillDir: decoding.spillDir,
    async attach(destination, rewindLsn) {
      const options = { ...decoding, selection: output.selection, rewindLsn };
      stage = new ChangeStage(run, options, destination, toast);
      run.add(stage);
      await stage.open();
      return stage;
    },
  });
  return stage!;
}
