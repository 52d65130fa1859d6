import type { ByteSource } from "../byte_source.ts";
import { decodeWithLiblzma, LZMA_CONCATENATED } from "./liblzma.ts";

/** Decodes xz streams, and the padding between them. */
export function decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  return decodeWithLiblzma(source, LZMA_CONCATENATED);
}
