// Cuts filtered WAL into segment files and manifests.

import { exists, folderOf } from "../../fs/files.ts";
import type { PendingFile } from "../../fs/pending_file.ts";
import { clock } from "../../base/clock.ts";
import { WalsieveError } from "../../base/errors.ts";
import { ManifestWriter } from "../../sieve/manifest.ts";
import type { ClassifiedBatch } from "../../classify/classified_batch.ts";
import { firstRecordFrom } from "../../wal/batch.ts";
import { type Lsn, minLsn } from "../../wal/lsn.ts";
import { segmentStart } from "../../wal/segment_name.ts";
import { type Access, createOutputFile } from "./output_access.ts";
import type { OutputFolder } from "./output_folder.ts";

/** The file name of the segment that starts at `lsn`, once it is complete. */
export type SegmentNamer = (lsn: Lsn, timeline: number, segmentBytes: number) => string;

export interface SegmentSinkOptions {
  /** Without one, only a manifest with a path of its own is written. */
  folder: OutputFolder | undefined;
  /** A path for the only segment's manifest, or whether each segment gets one beside it. */
  manifest: string | boolean;
  /** For a manifest outside the folder. */
  access: Access;
  seededFiles: number;
  nameOf: SegmentNamer;
}

/** How many completed segments may be on their way to the disk while the next is filtered. */
const MAX_UNPUBLISHED = 3;

interface OpenSegment {
  readonly lsn: Lsn;
  readonly segmentBytes: number;
  file?: PendingFile;
  manifestFile?: PendingFile;
  manifest?: ManifestWriter;
  timeline: number;
}

export class SegmentSink {
  /** How many segments have been completed. */
  count = 0;
  readonly #options: SegmentSinkOptions;
  #open: OpenSegment | undefined;
  /** The publishing of the last few segments, oldest first. Each waits for the one before. */
  readonly #publishing: Promise<void>[] = [];
  readonly #unpublishedNames = new Set<string>();

  constructor(options: SegmentSinkOptions) {
    this.#options = options;
  }

  /** Takes the part of a batch's output that lies from `from` up to `to`. */
  async write(batch: ClassifiedBatch, output: Uint8Array, from: Lsn, to: Lsn): Promise<void> {
    const { segmentBytes } = batch.cluster;
    for (let start = from; start < to;) {
      const segment = this.#open ?? this.#begin(batch, segmentStart(start, segmentBytes));
      const segmentEnd = segment.lsn + BigInt(segmentBytes);
      const end = minLsn(to, segmentEnd);
      segment.timeline = batch.timeline;
      segment.file?.write(
        output.subarray(Number(start - batch.startLsn), Number(end - batch.startLsn)),
      );
      segment.manifest?.add(batch, firstRecordFrom(batch, start), firstRecordFrom(batch, end));
      if (end === segmentEnd) await this.#complete(segment);
      start = end;
    }
    // Reading and filtering never wait, so publishing takes its next step only if it gets a turn.
    if (this.#options.folder && this.#unpublishedNames.size > 0) await clock.yield();
  }

  /** Publishes a segment that the input stopped in, padded as pg_receivewal pads it. */
  async finishPartial(): Promise<void> {
    const segment = this.#open;
    segment?.file?.padTo(segment.segmentBytes);
    if (segment) await this.#complete(segment, { isPartial: true });
  }

  /** Waits until the segments completed so far are durable. */
  published(): Promise<void> {
    return this.#publishing.at(-1) ?? Promise.resolve();
  }

  /** Gives up the unfinished segment, and waits until the finished ones are durable. */
  async close(): Promise<void> {
    this.#open?.file?.discard();
    this.#open?.manifestFile?.discard();
    this.#open = undefined;
    await this.published();
  }

  #begin({ cluster, timeline }: ClassifiedBatch, lsn: Lsn): OpenSegment {
    const { folder, manifest, access } = this.#options;
    if (typeof manifest === "string" && this.count > 0) throw tooManyForManifest();
    // `#open` is set first, so that `close` removes the segment's file if the manifest's fails.
    const segment: OpenSegment = this.#open = { lsn, timeline, segmentBytes: cluster.segmentBytes };
    segment.file = folder?.create();
    if (typeof manifest === "string") {
      segment.manifestFile = createOutputFile(folderOf(manifest), access);
    } else if (manifest) segment.manifestFile = folder?.create();
    const { manifestFile } = segment;
    segment.manifest = manifestFile &&
      new ManifestWriter((bytes) => manifestFile.write(bytes), cluster, lsn);
    return segment;
  }

  async #complete(segment: OpenSegment, { isPartial = false } = {}): Promise<void> {
    const { folder, manifest, seededFiles, nameOf } = this.#options;
    const { file, manifestFile } = segment;
    let name = nameOf(segment.lsn, segment.timeline, segment.segmentBytes);
    if (isPartial && !name.endsWith(".partial")) name += ".partial";
    const manifestPath = typeof manifest === "string" ? manifest : `${folder?.path}/${name}.json`;
    if (typeof manifest === "string" && folder?.isPathOf(name, manifest)) {
      const message = `--manifest names ${manifest}, where the segment goes`;
      throw new WalsieveError("USAGE", message, "Give the manifest another name");
    }
    segment.manifest?.finish(name, seededFiles);
    // Inputs in different folders can have one name, and the later must not replace the earlier unseen.
    if (this.#unpublishedNames.has(name)) await this.published();
    const isNew = !file || folder?.accepts(file, name);
    const hasNewManifest = isNew || typeof manifest === "string" || !exists(manifestPath);
    if (hasNewManifest) manifestFile?.startSync();
    if (isNew) file?.startSync();
    if (this.#publishing.length === MAX_UNPUBLISHED) await this.#publishing.shift();
    this.#open = undefined;
    this.count++;
    this.#unpublishedNames.add(name);
    const publishing = this.published().then(async () => {
      // The manifest goes first, so that whoever finds a segment finds its manifest too.
      if (hasNewManifest) await manifestFile?.publish(manifestPath);
      if (isNew) await file?.publish(`${folder?.path}/${name}`);
    }).finally(() => {
      this.#unpublishedNames.delete(name);
      file?.discard();
      manifestFile?.discard();
    });
    // It is awaited with a later segment, and must not count as unhandled until then.
    publishing.catch(() => {});
    this.#publishing.push(publishing);
  }
}

export function tooManyForManifest(): WalsieveError {
  return new WalsieveError(
    "USAGE",
    "--manifest names one file, but the input has more than one segment",
    "Leave it out: with --out-dir each segment gets a manifest beside it",
  );
}
