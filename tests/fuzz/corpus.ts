// The WAL and the snapshot of fixtures/fuzz, and all that walsieve makes of such a pair.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { gunzipSync } from "node:zlib";
import type { Mirror } from "../../src/catalog/mirror.ts";
import type { StoredBatch } from "../../src/decode/change_batch.ts";
import type { DecodeOptions } from "../../src/decode/decode_options.ts";
import { Decoder } from "../../src/decode/decoder.ts";
import { Classifier } from "../../src/classify/classifier.ts";
import { Rewriter } from "../../src/sieve/rewriter.ts";
import { decodeMirror } from "../../src/seed/snapshot.ts";
import type { Format } from "../../src/formats/format.ts";
import { makeFormat } from "../../src/formats/formats.ts";
import { RowKernel } from "../../src/formats/kernel/row_kernel.ts";
import { chunkRecorderFor } from "../../src/destinations/clickhouse/chunks/events.ts";
import { ByteWriter } from "../../src/base/byte_writer.ts";
import { fromRoot } from "../../tools/root.ts";
import { dataView } from "../support/wal_format.ts";
import { attempt } from "./outcome.ts";
import { batchesOf } from "./records.ts";

export function fixture(name: string) {
  return new Uint8Array(gunzipSync(Deno.readFileSync(fromRoot(`fixtures/fuzz/${name}.gz`))));
}

/** The frames of a snapshot or a state file, and its first line. */
export function framesOf(file: Uint8Array) {
  const frames = [];
  const lineEnd = file.indexOf(0x0a) + 1;
  for (let at = lineEnd; at + 8 < file.length;) {
    const length = dataView(file).getUint32(at, true);
    frames.push(file.slice(at += 8, at += length));
  }
  const [, name, version] = /^(.*) (\d+)/.exec(
    new TextDecoder().decode(file.subarray(0, lineEnd)),
  )!;
  return { frames, format: { name, version: Number(version), code: "USAGE" as const, remedy: "" } };
}

export const WAL = fixture("wal");
export const SNAPSHOT = framesOf(fixture("snapshot"));

export function freshMirror({ frames } = SNAPSHOT) {
  let next = 0;
  return decodeMirror(() => frames[next++]);
}

/** Classifies, rewrites and decodes, with every option that reads more of the WAL. */
export function decoded(
  wal: Uint8Array,
  mirror: Mirror,
  pieceBytes?: number,
  more: DecodeOptions = {},
) {
  const { database } = mirror;
  const options = { database, keepToast: true, toleratesLoss: true, wantsDefinitions: true };
  // A classifier that reports files reads every record, and so takes no verdict from the kernel.
  const onFile = pieceBytes ? () => {} : undefined;
  const decoder = new Decoder(mirror, {
    chunkRecorder: chunkRecorderFor(() => true),
    rewrites: true,
    keepsValues: true,
    notesSkipped: true,
    ...more,
  });
  const classifier = new Classifier({ ...options, mirrors: [mirror], onFile });
  const rewriter = new Rewriter();
  const batches: StoredBatch[] = [];
  try {
    for (const batch of batchesOf(wal, pieceBytes)) {
      const classified = classifier.classify(batch);
      for (const event of decoder.decode(classified)) {
        if (event.kind !== "schema") batches.push(event.copy());
      }
      assert.equal(rewriter.rewrite(classified).length, batch.byteLength);
    }
    decoder.finish(database ?? "postgres");
    return batches;
  } finally {
    decoder.close();
  }
}

/** As of the end of the WAL. */
export function finalMirror() {
  const mirror = freshMirror();
  decoded(WAL, mirror);
  return mirror;
}

export function makeFormats() {
  return [
    makeFormat("deltaflood", { "include-truncate": true, "include-rewrites": true }),
    makeFormat("wal2json", { "include-pk": true, "include-timestamp": true }),
  ];
}

function textOf(batches: readonly StoredBatch[], format: Format) {
  const out = new ByteWriter();
  const result = attempt(() => batches.forEach((batch) => format.write(batch, out)));
  return result ?? Buffer.from(out.written()).toString("latin1");
}

/** Each format's text or error, which must be the same with the row kernel and without it. */
export function printed(batches: readonly StoredBatch[], formats = makeFormats()) {
  const { next } = RowKernel.prototype;
  assert(next, "The kernel can no longer be turned off this way");
  return formats.map((format) => {
    const quick = textOf(batches, format);
    RowKernel.prototype.next = (cursor) => cursor.next();
    try {
      assert.equal(`${quick}`, `${textOf(batches, format)}`);
    } finally {
      RowKernel.prototype.next = next;
    }
    return quick;
  });
}
