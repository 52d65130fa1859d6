// Runs liblzma, the library behind the xz program, compiled to WebAssembly. This file calls its C
// interface (lzma/base.h), because the package's own streams miss a cut and do not read `.lzma`.

import type { ByteSource } from "../byte_source.ts";
import { BadData, checkWindow, CutShort, MAX_WINDOW_BYTES, unsupported } from "./codec.ts";
import { createLiblzma, wasm } from "./liblzma_package.js";

/** One instance of the library. Growing its memory replaces both views of it. */
interface Liblzma {
  readonly HEAPU8: Uint8Array;
  readonly HEAPU32: Uint32Array;
  _malloc(size: number): number;
  _free(address: number): void;
  _lzma_auto_decoder(stream: number, memoryLimit: bigint, flags: number): number;
  _lzma_code(stream: number, action: number): number;
  _lzma_memusage(stream: number): bigint;
  _lzma_end(stream: number): void;
}

/** `lzma_ret`. */
const Result = {
  ok: 0,
  streamEnd: 1,
  unsupportedCheck: 3,
  memoryLimit: 6,
  badOptions: 8,
  noProgress: 10,
} as const;
const LZMA_RUN = 0;
const LZMA_FINISH = 3;
const LZMA_TELL_UNSUPPORTED_CHECK = 0x02;
export const LZMA_CONCATENATED = 0x08;

/** The fields of `lzma_stream` that the caller sets, as indexes of 32-bit words. */
const Field = { nextIn: 0, availIn: 1, nextOut: 4, availOut: 5 } as const;
const STREAM_BYTES = 128;
const INPUT_BYTES = 64 * 1024;
const OUTPUT_BYTES = 256 * 1024;
const MEGABYTE = 2 ** 20;
/** A decoder needs its window, and less than a megabyte beside it. */
const MEMORY_LIMIT = BigInt(MAX_WINDOW_BYTES + MEGABYTE);
const MAX_SPARE_BYTES = 64 * MEGABYTE;

/** An instance is kept from one file to the next, which then has no page faults to pay for. */
let spare: Liblzma | undefined;

/** Decodes one xz or lzma stream, or with {@link LZMA_CONCATENATED} all xz streams that follow. */
export async function* decodeWithLiblzma(
  source: ByteSource,
  flags = 0,
): AsyncGenerator<Uint8Array> {
  const reused = spare;
  spare = undefined;
  const lzma = reused ?? await instantiate();
  const stream = lzma._malloc(STREAM_BYTES + INPUT_BYTES + OUTPUT_BYTES);
  try {
    lzma.HEAPU8.fill(0, stream, stream + STREAM_BYTES);
    let result = lzma._lzma_auto_decoder(stream, MEMORY_LIMIT, flags | LZMA_TELL_UNSUPPORTED_CHECK);
    let output: Uint8Array = new Uint8Array();
    while (result === Result.ok) {
      // After a full buffer, the decoder may have more to give without further input.
      if (output.length < OUTPUT_BYTES) await source.fill();
      ({ result, output } = step(lzma, stream, source));
      yield output;
    }
    if (result !== Result.streamEnd) fail(result, Number(lzma._lzma_memusage(stream)));
  } finally {
    lzma._lzma_end(stream);
    lzma._free(stream);
    if (lzma.HEAPU8.length <= MAX_SPARE_BYTES) spare = lzma;
  }
}

function instantiate(): Promise<Liblzma> {
  return createLiblzma({
    instantiateWasm: (imports: WebAssembly.Imports, use: (made: WebAssembly.Instance) => unknown) =>
      use(new WebAssembly.Instance(wasm, imports)),
  });
}

/** Calls `lzma_code` once. The input and output buffers lie behind the `lzma_stream`. */
function step(
  lzma: Liblzma,
  stream: number,
  source: ByteSource,
): { result: number; output: Uint8Array } {
  const fields = stream / 4;
  const inputAt = stream + STREAM_BYTES;
  const outputAt = inputAt + INPUT_BYTES;
  const input = source.available.subarray(0, INPUT_BYTES);
  lzma.HEAPU8.set(input, inputAt);
  lzma.HEAPU32[fields + Field.nextIn] = inputAt;
  lzma.HEAPU32[fields + Field.availIn] = input.length;
  lzma.HEAPU32[fields + Field.nextOut] = outputAt;
  lzma.HEAPU32[fields + Field.availOut] = OUTPUT_BYTES;
  const result = lzma._lzma_code(
    stream,
    source.ended && input.length === 0 ? LZMA_FINISH : LZMA_RUN,
  );
  source.consume(input.length - lzma.HEAPU32[fields + Field.availIn]);
  return { result, output: lzma.HEAPU8.subarray(outputAt, lzma.HEAPU32[fields + Field.nextOut]) };
}

function fail(result: number, neededBytes: number): never {
  if (result === Result.noProgress) throw new CutShort();
  if (result === Result.memoryLimit) checkWindow(neededBytes - neededBytes % MEGABYTE);
  if (result === Result.unsupportedCheck || result === Result.badOptions) {
    throw unsupported("expected known filters and a known kind of checksum, found others");
  }
  throw new BadData(`expected sound data, but liblzma reports error ${result}`);
}
