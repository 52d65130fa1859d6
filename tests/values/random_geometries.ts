// Seeded random geometries, as the well-known text that PostGIS reads.

import type { Random } from "../support/random.ts";

/** The kinds that a `geography` can be. */
export const SIMPLE_KINDS = [
  ...["Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon"],
  "GeometryCollection",
];
export const KINDS = [
  ...SIMPLE_KINDS,
  ...["CircularString", "CompoundCurve", "CurvePolygon", "MultiCurve", "MultiSurface"],
  ...["PolyhedralSurface", "Triangle", "Tin"],
];
export const DIMENSIONS = ["", "Z", "M", "ZM"];

/** A finite number of any size, with few digits or with all. */
export function anyCoordinate(random: Random): number {
  const digits = Array.from({ length: 1 + random.below(17) }, () => random.below(10)).join("");
  const exponent = random.chance(90) ? random.below(40) - 20 : random.below(600) - 300;
  return Number(`${random.pick(["", "-"])}0.${digits}e${exponent}`);
}

export function randomGeometry(random: Random, kind: string, isGeography = false): string {
  const dimensions = random.pick(DIMENSIONS);
  const kinds = isGeography ? SIMPLE_KINDS : KINDS;
  const coordinate = () => isGeography ? random.below(160_000) / 1000 - 80 : anyCoordinate(random);
  const position = () => Array.from({ length: 2 + dimensions.length }, coordinate).join(" ");
  const positions = (count: number) => Array.from({ length: count }, position);
  const some = (member: () => string) => `(${Array.from({ length: 1 + random.below(3) }, member)})`;
  const orEmpty = (body: () => string) => random.chance(15) ? "EMPTY" : body();
  const closed = (between: number, start = position()) =>
    `(${start},${positions(between)},${start})`;
  const ring = () => closed(2 + random.below(4));
  const tagged = (name: string, body: string) => `${name} ${dimensions} ${body}`;
  const named = (name: string, depth = 0): string => tagged(name, bare(name, depth));

  function bare(name: string, depth = 0): string {
    const joint = position();
    const bodies: Record<string, () => string> = {
      Point: () => `(${position()})`,
      LineString: () => `(${positions(2 + random.below(5))})`,
      Polygon: () => some(ring),
      MultiPoint: () => some(() => bare("Point")),
      MultiLineString: () => some(() => bare("LineString")),
      MultiPolygon: () => some(() => bare("Polygon")),
      GeometryCollection: () =>
        some(() => named(depth > 3 ? "Point" : random.pick(kinds), depth + 1)),
      CircularString: () => `(${positions(random.pick([3, 5]))})`,
      CompoundCurve: () =>
        `((${position()},${joint}),${tagged("CircularString", `(${joint},${positions(2)})`)})`,
      CurvePolygon: () =>
        some(() => random.chance(50) ? ring() : tagged("CircularString", closed(3))),
      MultiCurve: () =>
        some(() =>
          random.pick([bare("LineString"), named("CircularString"), named("CompoundCurve")])
        ),
      MultiSurface: () => some(() => random.chance(50) ? bare("Polygon") : named("CurvePolygon")),
      PolyhedralSurface: () => some(() => some(ring)),
      Triangle: () => `(${closed(2)})`,
      Tin: () => some(() => `(${closed(2)})`),
    };
    return orEmpty(bodies[name]);
  }

  const srid = random.pick(isGeography ? [4326, 4269] : [0, 0, 1, 4326, 3857, 65_536, 998_999]);
  return `SRID=${srid};${named(kind)}`;
}
