// The JSON files of a state folder that have no checksum: the shadow's limits, the manifests of
// staged segments, and the status of a running process.

import assert from "node:assert/strict";
import { StateFolder } from "../../../src/run/state_folder.ts";
import { readStatus } from "../../../src/commands/status.ts";
import { WalsieveError } from "../../../src/base/errors.ts";
import { readStoredLimits } from "../../../src/destinations/shadow/configuration.ts";
import { LIMIT_NAMES } from "../../../src/destinations/shadow/limits.ts";
import { StagedManifests } from "../../../src/destinations/shadow/staged_manifests.ts";
import { segmentName } from "../../../src/wal/segment_name.ts";
import { MEGABYTE } from "../../support/fixtures.ts";
import { kept, WalBuilder } from "../../support/wal_builder.ts";
import type { Prepare } from "../harness.ts";
import { mutatedJsonText, respelledJson } from "../mutate.ts";
import { attempt, HARMLESS, outcomeOf, refusal } from "../outcome.ts";

const [START, END] = [3n, 4n].map((count) => count * BigInt(MEGABYTE));

const json = (value: unknown) => new TextEncoder().encode(JSON.stringify(value));

export default (async (folder) => {
  for (const name of ["config", "staged"]) Deno.mkdirSync(`${folder}/${name}`);
  const segment = `${folder}/staged/${segmentName(0, START, MEGABYTE)}`;
  Deno.writeFileSync(segment, new WalBuilder({ major: 17 }).add(kept(100)).switch().wal);
  const recover = async () => {
    const manifests = new StagedManifests(folder, {
      major: 17,
      systemId: 77n,
      segmentBytes: MEGABYTE,
    });
    await manifests.recover(END);
    assert.equal(manifests.safeLsn(END), END, "The segment would never be published");
  };
  await recover();
  // With no cursor, a status asks no server.
  const running = await StateFolder.open(`${folder}/running`);
  const files = [{
    path: `${folder}/config/limits.json`,
    text: json({ format_version: 1, ...Object.fromEntries(LIMIT_NAMES.map((name) => [name, 10])) }),
    use() {
      const limits = attempt(() => readStoredLimits(folder)!);
      if (limits instanceof WalsieveError) return limits;
      for (const name of LIMIT_NAMES) assert.match(`${limits[name]}`, /^\d+$/);
    },
  }, {
    path: `${segment}.json`,
    text: Deno.readFileSync(`${segment}.json`),
    use: () => recover().catch(refusal),
  }, {
    path: `${running.path}/status`,
    text: json({
      ...{ command: "stream", phase: "running", pid: 7, source_lsn: "0/30", read_lsn: "0/20" },
      ...{ lag_seconds: 0.5, shadow: { state: "ready", replay_lsn: "0/10" } },
    }),
    use: () => readStatus(running.path).then(({ lag_seconds }) => lag_seconds?.toFixed(1), refusal),
  }];
  return async (random) => {
    const { path, text, use } = random.pick(files);
    const isHarmless = random.chance(5);
    Deno.writeFileSync(path, (isHarmless ? respelledJson : mutatedJsonText)(text, random));
    const result = await use();
    if (isHarmless) assert.equal(outcomeOf(result), "accepted");
    return isHarmless ? HARMLESS : outcomeOf(result);
  };
}) satisfies Prepare;
