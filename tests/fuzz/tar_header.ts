/** A ustar header with these fields, each cut to its size, and a right checksum. */
export function tarHeader({ name, size, type }: Record<"name" | "size" | "type", Uint8Array>) {
  const block = new Uint8Array(512).fill(0x20, 148, 156);
  block.set(name.subarray(0, 100));
  block.set(size.subarray(0, 12), 124);
  block.set(type.subarray(0, 1), 156);
  const sum = block.reduce((sum, byte) => sum + byte, 0);
  block.set(new TextEncoder().encode(`${sum.toString(8).padStart(6, "0")}\0`), 148);
  return block;
}
