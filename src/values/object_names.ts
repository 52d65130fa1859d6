// Types that store an OID and print a name: enums, `regclass` and its kin, and `aclitem`.

import { corruptValue } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { writeInteger } from "./digits.ts";
import { checked, expectSize, type Print } from "./payload.ts";
import { QUOTE } from "./quoting.ts";

type Names = ReadonlyMap<number, Uint8Array>;

const PUBLIC = 0;

/** One letter for each bit. PostgreSQL 17 added the last, MAINTAIN. */
const PRIVILEGES = "arwdDxtXUCTcsAm";

export function enumPrinter(labels: Names): Print {
  return (_bytes, view, start, end, out) => {
    expectSize(start, end, 4);
    const oid = view.getUint32(start, true);
    const label = labels.get(oid);
    if (!label) throw corruptValue("one of the enum's labels", `OID ${oid}`);
    out.append(label);
  };
}

/** `none` is the text of OID 0. An OID that names nothing prints as a number. */
export function objectNamePrinter(names: Names, none: string): Print {
  return checked((value, out) => {
    const oid = value.uint32(0);
    const name = names.get(oid);
    if (oid === 0) out.ascii(none);
    else if (name) out.append(name);
    else writeInteger(oid, out);
  });
}

function writeRole(roles: Names, oid: number, out: ByteWriter): void {
  const name = roles.get(oid);
  if (!name) return writeInteger(oid, out);
  if (/^\w*$/.test(String.fromCharCode(...name))) return out.append(name);
  out.byte(QUOTE);
  for (const byte of name) {
    if (byte === QUOTE) out.byte(QUOTE);
    out.byte(byte);
  }
  out.byte(QUOTE);
}

/** PostgreSQL 16 widened the privileges and their grant options from 16 bits each to 32. */
export function aclItemBytes(major: number): number {
  return major >= 16 ? 16 : 12;
}

/** The grantee, the grantor, the privileges, then their grant options. */
export function aclItemPrinter(roles: Names, major: number): Print {
  const letters = [...major >= 17 ? PRIVILEGES : PRIVILEGES.slice(0, -1)];
  return checked((value, out) => {
    const privileges = value.uint16(8);
    const options = value.uint16((8 + aclItemBytes(major)) / 2);
    if (value.uint32(0) !== PUBLIC) writeRole(roles, value.uint32(0), out);
    out.ascii("=");
    letters.forEach((letter, bit) => {
      if (privileges >> bit & 1) out.ascii(letter);
      if (options >> bit & 1) out.ascii("*");
    });
    out.ascii("/");
    writeRole(roles, value.uint32(4), out);
  });
}
