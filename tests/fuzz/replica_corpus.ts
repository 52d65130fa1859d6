// The WAL at wal_level=replica of fixtures/fuzz, and its snapshot.

import { fixture, framesOf } from "./corpus.ts";
import { samplesOf } from "./records.ts";

export const REPLICA_WAL = fixture("replica_wal");
export const REPLICA_SNAPSHOT = framesOf(fixture("replica_snapshot"));
export const REPLICA_SAMPLES = samplesOf(REPLICA_WAL);
