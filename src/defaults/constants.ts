// Prints the constants of an expression.

import { ByteWriter } from "../base/byte_writer.ts";
import { viewOf } from "../base/bytes.ts";
import { readDatabaseRow } from "../catalog/rows.ts";
import { TypeOid } from "../catalog/sql_names.ts";
import { CatalogOid } from "../catalog/system_catalogs.ts";
import { inflateDatum, isCompressed, varlenaEnd, varlenaHeaderBytes } from "../heap/varlena.ts";
import { printerFor } from "../values/printer.ts";
import { type CatalogNames, REGCLASS } from "./catalog_names.ts";
import { type TreeNode, Unprintable } from "./node_tree.ts";

/** The type of a literal that nothing has given a type. It is stored as a C string. */
const UNKNOWN = 705;
const VARLENA = -1;

/** A string with one character for each byte. */
export function textOfBytes(bytes: Uint8Array): string {
  // The printing thread loads this file, and its bundle can import no `node:` module.
  return Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
}

/**
 * A constant as a literal, with a cast unless the parser would give the literal that type anyway.
 *
 * @param isCastNext Whether the caller adds a cast to the same type.
 */
export function printConstant(names: CatalogNames, node: TreeNode, isCastNext = false): string {
  const [type, modifier] = [node.number("consttype"), node.number("consttypmod")];
  const withCast = (literal: string): string =>
    isCastNext ? literal : `${literal}::${names.typeName(type, modifier)}`;
  if (node.flag("constisnull")) return withCast("NULL");
  const text = valueOf(names, node);
  if (type === TypeOid.bool) return text === "t" ? "true" : "false";
  // With a sign, a number would be read as an operator and a constant.
  if (type === TypeOid.int4 && !text.startsWith("-")) return text;
  if (type === TypeOid.numeric && /^\d+\./.test(text)) return modifier < 0 ? text : withCast(text);
  const quoted = `'${text.replaceAll("'", "''")}'`;
  return type === UNKNOWN ? quoted : withCast(quoted);
}

/** The text that the type's output function gives for a constant that is not NULL. */
export function valueOf(names: CatalogNames, node: TreeNode): string {
  const type = node.number("consttype");
  const value = payloadOf(node.bytes("constvalue"), node.number("constlen"));
  if (type === UNKNOWN) return textOfBytes(value);
  if (type === REGCLASS && value.length === 4) {
    return names.relation(viewOf(value).getUint32(0, true));
  }
  const { encoding } = readDatabaseRow(names.row(CatalogOid.database, names.view.database));
  const { print } = printerFor(names.type(type), { major: names.major, encoding });
  const out = new ByteWriter(64);
  print(value, viewOf(value), 0, value.length, out);
  return textOfBytes(out.written());
}

/** A datum without its header, its terminator, or the padding of one that is passed by value. */
function payloadOf(datum: Uint8Array, length: number): Uint8Array {
  if (datum.length < Math.max(length, 1)) {
    throw new Unprintable("One of its constants is cut short");
  }
  if (length !== VARLENA) return datum.subarray(0, length > 0 ? length : -1);
  const [start, end] = [varlenaHeaderBytes(datum[0]), varlenaEnd(datum, 0, datum.length)];
  return isCompressed(datum[0]) ? inflateDatum(datum, start, end) : datum.subarray(start, end);
}
