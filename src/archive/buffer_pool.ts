// An archive is thousands of files read one after another. Fresh buffers for each would cost more
// in page faults than reading does, so a few are kept from one file to the next.

const MAX_SPARES = 4;
const MAX_SPARE_BYTES = 32 * 1024 * 1024;

const spares: Uint8Array[] = [];

/** Lends a buffer of this size, with any content, until {@link returnBuffer} takes it back. */
export function borrowBuffer(size: number): Uint8Array {
  const index = spares.findIndex((spare) => spare.length === size);
  return index < 0 ? new Uint8Array(size) : spares.splice(index, 1)[0];
}

/** Takes back a buffer that nobody will look at again. */
export function returnBuffer(buffer: Uint8Array): void {
  if (buffer.length === 0 || buffer.length > MAX_SPARE_BYTES) return;
  spares.push(buffer);
  if (spares.length > MAX_SPARES) spares.shift();
}
