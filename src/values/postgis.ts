// PostGIS's `geometry` and `geography`. They are stored in the form that PostGIS calls GSERIALIZED,
// and printed as little-endian extended well-known binary (EWKB) in upper-case hex.
//
//   SRID (3 bytes)   flags (1)   [extended flags (8)]   [bounding box (float4s)]   geometry
//
// A geometry is its type, a count and then its points, its rings or its member geometries. Both
// forms put a collection's members straight after its count, so no recursion is needed.

import type { ByteWriter } from "../base/byte_writer.ts";
import { corruptValue } from "../heap/varlena.ts";
import { alignUp, checked, type Payload, type Print } from "./payload.ts";

/** In version 1 of the form, the bit of `isExtended` means something else, which takes no room. */
const Flag = {
  hasZ: 0x01,
  hasM: 0x02,
  hasBox: 0x04,
  isGeodetic: 0x08,
  isExtended: 0x10,
  isVersion2: 0x40,
  isLaterVersion: 0x80,
} as const;

/** The bits that EWKB adds to a type's number. */
const WkbFlag = { hasZ: 0x80000000, hasM: 0x40000000, hasSrid: 0x20000000 } as const;

type Layout = "point" | "points" | "triangle" | "rings" | "members";

/** By a type's stored number: its number in WKB, and what follows its count. */
const TYPES: ReadonlyMap<number, readonly [wkbType: number, layout: Layout]> = new Map([
  [1, [1, "point"]], // Point
  [2, [2, "points"]], // LineString
  [3, [3, "rings"]], // Polygon
  [4, [4, "members"]], // MultiPoint
  [5, [5, "members"]], // MultiLineString
  [6, [6, "members"]], // MultiPolygon
  [7, [7, "members"]], // GeometryCollection
  [8, [8, "points"]], // CircularString
  [9, [9, "members"]], // CompoundCurve
  [10, [10, "members"]], // CurvePolygon
  [11, [11, "members"]], // MultiCurve
  [12, [12, "members"]], // MultiSurface
  [13, [15, "members"]], // PolyhedralSurface
  [14, [17, "triangle"]], // Triangle
  [15, [16, "members"]], // Tin
]);

const LITTLE_ENDIAN = "01";
/** WKB has no count for a point, so an empty one has NaN for each coordinate. */
const NOT_A_NUMBER = "000000000000F87F";

const hexDigit = (value: number): number => value + (value < 10 ? 0x30 : 0x37);

/** The two hexadecimal digits of each byte, as little-endian half words. */
const HEX = new Uint16Array(256).map((_, byte) => hexDigit(byte >> 4) | hexDigit(byte & 15) << 8);

export const printGeometry: Print = checked((value, out) => {
  const flags = value.uint8(3);
  if (flags & Flag.isLaterVersion) {
    throw corruptValue("a geometry in version 1 or 2 of PostGIS's stored form", "a later one");
  }
  const dimensions = 2 + (flags & Flag.hasZ ? 1 : 0) + (flags & Flag.hasM ? 1 : 0);
  const wkbFlags = (flags & Flag.hasZ ? WkbFlag.hasZ : 0) | (flags & Flag.hasM ? WkbFlag.hasM : 0);
  // A signed number of 21 bits, highest byte first. Zero stands for none.
  let srid = (value.uint8(0) << 16 | value.uint8(1) << 8 | value.uint8(2)) << 11 >> 11;

  const reader = new GeometryReader(value, headerBytes(flags, dimensions), dimensions, out);
  for (let remaining = 1; remaining > 0; remaining--) {
    const storedType = reader.nextWord();
    const type = TYPES.get(storedType);
    if (!type) throw corruptValue(`a geometry type from 1 to ${TYPES.size}`, storedType);
    const [wkbType, layout] = type;
    out.ascii(LITTLE_ENDIAN);
    writeWord(wkbType | wkbFlags | (srid !== 0 ? WkbFlag.hasSrid : 0), out);
    if (srid !== 0) writeWord(srid, out);
    // Members inherit it.
    srid = 0;
    remaining += reader.printBody(layout);
  }
});

function headerBytes(flags: number, dimensions: number): number {
  const hasExtendedFlags = (flags & Flag.isVersion2) !== 0 && (flags & Flag.isExtended) !== 0;
  // The box of a geography is round points on the unit sphere, so it always has three dimensions.
  const boxDimensions = flags & Flag.isGeodetic ? 3 : dimensions;
  return 4 + (hasExtendedFlags ? 8 : 0) + (flags & Flag.hasBox ? 8 * boxDimensions : 0);
}

function writeWord(word: number, out: ByteWriter): void {
  out.reserve(8);
  for (let shift = 0; shift < 32; shift += 8, out.length += 2) {
    out.view.setUint16(out.length, HEX[word >>> shift & 0xff], true);
  }
}

/** Reads a value from front to back, and prints what it has read. */
class GeometryReader {
  readonly #value: Payload;
  readonly #dimensions: number;
  readonly #out: ByteWriter;
  #offset: number;

  constructor(value: Payload, offset: number, dimensions: number, out: ByteWriter) {
    this.#value = value;
    this.#offset = offset;
    this.#dimensions = dimensions;
    this.#out = out;
  }

  nextWord(): number {
    const word = this.#value.uint32(this.#offset);
    this.#offset += 4;
    return word;
  }

  /** Prints what follows a geometry's type, and returns how many members come after that. */
  printBody(layout: Layout): number {
    const out = this.#out;
    const count = this.nextWord();
    switch (layout) {
      case "members":
        writeWord(count, out);
        return count;
      case "point":
        if (count > 1) throw corruptValue("at most one position in a point", count);
        if (count === 0) out.ascii(NOT_A_NUMBER.repeat(this.#dimensions));
        else this.#printCoordinates(1);
        break;
      case "points":
        this.#printPoints(count);
        break;
      case "triangle":
        // In WKB, a triangle is a polygon with one ring, or with none.
        if (count > 0) writeWord(1, out);
        this.#printPoints(count);
        break;
      case "rings":
        this.#printRings(count);
    }
    return 0;
  }

  /** The sizes of all rings come first, padded to eight bytes, and then the points of all. */
  #printRings(count: number): void {
    const out = this.#out;
    const start = out.length;
    const sizes = this.#offset;
    this.#value.position(sizes, 4 * count);
    this.#offset += alignUp(4 * count, 8);
    writeWord(count, out);
    for (let ring = 0; ring < count; ring++) {
      this.#printPoints(this.#value.uint32(sizes + 4 * ring));
    }
    // PostGIS takes a polygon whose outer ring has no points for one with no rings.
    if (count > 0 && this.#value.uint32(sizes) === 0) {
      out.length = start;
      writeWord(0, out);
    }
  }

  #printPoints(count: number): void {
    writeWord(count, this.#out);
    this.#printCoordinates(count);
  }

  /** Both forms have the same float8s. */
  #printCoordinates(pointCount: number): void {
    const out = this.#out;
    const size = 8 * this.#dimensions * pointCount;
    const start = this.#value.position(this.#offset, size);
    this.#offset += size;
    out.reserve(2 * size);
    const { bytes } = this.#value;
    const target = out.view;
    let at = out.length;
    for (let from = start; from < start + size; from += 2, at += 4) {
      target.setInt32(at, HEX[bytes[from]] | HEX[bytes[from + 1]] << 16, true);
    }
    out.length = at;
  }
}
