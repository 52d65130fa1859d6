// Which codec serves which base type. A type is known by its output function and not by its name or
// OID, so an extension may live in any schema and a type may be renamed.

import type { BaseType } from "../catalog/shape.ts";
import { corruptValue } from "../heap/varlena.ts";
import type { Alphabet, Codec } from "./codec.ts";
import * as datetime from "./datetime.ts";
import { printFloat4, printFloat8 } from "./floats.ts";
import { printPath, printPolygon, shapePrinter } from "./geometry.ts";
import { printHstore } from "./hstore.ts";
import * as integers from "./integers.ts";
import { printJsonb } from "./jsonb.ts";
import { printJsonpath } from "./jsonpath.ts";
import { printLquery, printLtree, printLtxtquery } from "./ltree.ts";
import { moneyPrinter } from "./money.ts";
import { macAddressPrinter, printCidr, printInet } from "./network.ts";
import { printNumeric } from "./numeric.ts";
import { aclItemBytes, aclItemPrinter, objectNamePrinter } from "./object_names.ts";
import type { Print } from "./payload.ts";
import { denseVectorPrinter, printSparseVector } from "./pgvector.ts";
import { printGeometry } from "./postgis.ts";
import { printBox2d, printBox3d } from "./postgis_boxes.ts";
import * as statistics from "./statistics.ts";
import * as strings from "./strings.ts";
import { printTsquery, printTsvector } from "./text_search.ts";
import { printXml } from "./xml.ts";

type Entry = readonly [length: number, alphabet: Alphabet, print: Print];

const VARLENA = -1;
const TEXT: Entry = [VARLENA, "any", strings.printText];

/** A table can have a column of a type that only indexes make values of, but it is always NULL. */
const INDEX_ONLY: Entry = [VARLENA, "any", (_bytes, _view, start, end) => {
  throw corruptValue("NULL, since only an index can hold this type", `${end - start} bytes`);
}];

const BY_OUTPUT_FUNCTION = new Map(Object.entries<Entry>({
  boolout: [1, "word", integers.printBool],
  int2out: [2, "word", integers.printInt2],
  int4out: [4, "word", integers.printInt4],
  int8out: [8, "word", integers.printInt8],
  oidout: [4, "word", integers.printUint4],
  oid8out: [8, "word", integers.printUint8],
  xidout: [4, "word", integers.printUint4],
  cidout: [4, "word", integers.printUint4],
  xid8out: [8, "word", integers.printUint8],
  tidout: [6, "plain", integers.printTid],
  pg_lsn_out: [8, "word", integers.lsnPrinter(1)],
  pg_snapshot_out: [VARLENA, "plain", integers.printSnapshot],
  txid_snapshot_out: [VARLENA, "plain", integers.printSnapshot],
  int2vectorout: [VARLENA, "plain", integers.integerVectorPrinter(2, integers.printInt2)],
  oidvectorout: [VARLENA, "plain", integers.integerVectorPrinter(4, integers.printUint4)],
  numeric_out: [VARLENA, "word", printNumeric],
  float4out: [4, "word", printFloat4],
  float8out: [8, "word", printFloat8],

  textout: TEXT,
  varcharout: TEXT,
  bpcharout: TEXT,
  json_out: TEXT,
  pg_node_tree_out: TEXT,
  charout: [1, "any", strings.printChar],
  nameout: [64, "any", strings.printName],
  byteaout: [VARLENA, "any", strings.printBytea],
  uuid_out: [16, "word", strings.printUuid],
  bit_out: [VARLENA, "plain", strings.printBits],
  varbit_out: [VARLENA, "plain", strings.printBits],
  xml_out: [VARLENA, "any", printXml],
  jsonb_out: [VARLENA, "any", printJsonb],
  jsonpath_out: [VARLENA, "any", printJsonpath],
  tsvectorout: [VARLENA, "any", printTsvector],
  tsqueryout: [VARLENA, "any", printTsquery],

  date_out: [4, "plain", datetime.printDate],
  time_out: [8, "word", datetime.printTime],
  timetz_out: [12, "word", datetime.printTimetz],
  timestamp_out: [8, "plain", datetime.printTimestamp],
  timestamptz_out: [8, "plain", datetime.printTimestamptz],
  interval_out: [16, "plain", datetime.printInterval],

  inet_out: [VARLENA, "word", printInet],
  cidr_out: [VARLENA, "word", printCidr],
  macaddr_out: [6, "word", macAddressPrinter(6)],
  macaddr8_out: [8, "word", macAddressPrinter(8)],

  point_out: [16, "plain", shapePrinter("(#,#)")],
  line_out: [24, "plain", shapePrinter("{#,#,#}")],
  lseg_out: [32, "plain", shapePrinter("[(#,#),(#,#)]")],
  box_out: [32, "plain", shapePrinter("(#,#),(#,#)")],
  circle_out: [24, "plain", shapePrinter("<(#,#),#>")],
  path_out: [VARLENA, "plain", printPath],
  poly_out: [VARLENA, "plain", printPolygon],

  pg_ndistinct_out: [VARLENA, "any", statistics.printNdistinct],
  pg_dependencies_out: [VARLENA, "any", statistics.printDependencies],
  pg_mcv_list_out: [VARLENA, "any", strings.printBytea],
  gtsvectorout: INDEX_ONLY,
  brin_bloom_summary_out: INDEX_ONLY,
  brin_minmax_multi_summary_out: INDEX_ONLY,

  citextout: TEXT,
  hstore_out: [VARLENA, "any", printHstore],
  ltree_out: [VARLENA, "any", printLtree],
  lquery_out: [VARLENA, "any", printLquery],
  ltxtq_out: [VARLENA, "any", printLtxtquery],
  vector_out: [VARLENA, "plain", denseVectorPrinter(4)],
  halfvec_out: [VARLENA, "plain", denseVectorPrinter(2)],
  sparsevec_out: [VARLENA, "plain", printSparseVector],
  geometry_out: [VARLENA, "word", printGeometry],
  geography_out: [VARLENA, "word", printGeometry],
  box2d_out: [65, "plain", printBox2d],
  box3d_out: [52, "plain", printBox3d],
}));

/** The types that PostgreSQL 19 began to print differently. */
const SINCE_19 = new Map(Object.entries<Entry>({
  pg_lsn_out: [8, "word", integers.lsnPrinter(8)],
  pg_ndistinct_out: [VARLENA, "any", statistics.printNdistinctArray],
  pg_dependencies_out: [VARLENA, "any", statistics.printDependenciesArray],
}));

/** The text of OID 0 in each type that names an object. For operators, `-` would be a name. */
const NO_OBJECT = new Map(Object.entries({
  regclassout: "-",
  regcollationout: "-",
  regconfigout: "-",
  regdatabaseout: "-",
  regdictionaryout: "-",
  regnamespaceout: "-",
  regoperatorout: "0",
  regoperout: "0",
  regprocedureout: "-",
  regprocout: "-",
  regroleout: "-",
  regtypeout: "-",
}));

function entryFor(type: BaseType, major: number): Entry | undefined {
  const { outputFunction, names } = type;
  if (outputFunction === "cash_out") return [8, "plain", moneyPrinter(type)];
  const none = NO_OBJECT.get(outputFunction);
  if (names && none) return [4, "any", objectNamePrinter(names, none)];
  if (names && outputFunction === "aclitemout") {
    return [aclItemBytes(major), "any", aclItemPrinter(names, major)];
  }
  if (major < 17 && outputFunction === "interval_out") {
    return [16, "plain", datetime.printFiniteInterval];
  }
  if (major >= 19 && SINCE_19.has(outputFunction)) return SINCE_19.get(outputFunction);
  return BY_OUTPUT_FUNCTION.get(outputFunction);
}

/** The codec of a base type, unless its output function is unknown or its size is not the usual. */
export function baseCodec(type: BaseType, major: number): Codec | undefined {
  const entry = entryFor(type, major);
  if (entry?.[0] !== type.length) return undefined;
  return { length: type.length, alignment: type.alignment, alphabet: entry[1], print: entry[2] };
}
