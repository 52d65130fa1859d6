// Booleans, integers, and the types that are integers underneath.

import { corruptValue } from "../heap/varlena.ts";
import {
  divideMagnitudeByMillion,
  MINUS,
  putSixDigits,
  putUnsigned,
  quotient,
  remainder,
  writeInteger,
} from "./digits.ts";
import { checked, expectSize, type Print } from "./payload.ts";

export const printBool: Print = (bytes, _view, start, end, out) => {
  expectSize(start, end, 1);
  out.byte(bytes[start] === 0 ? 0x66 : 0x74);
};

export const printInt2: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 2);
  writeInteger(view.getInt16(start, true), out);
};

export const printInt4: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 4);
  writeInteger(view.getInt32(start, true), out);
};

export const printUint4: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 4);
  writeInteger(view.getUint32(start, true), out);
};

export const printInt8: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 8);
  const low = view.getInt32(start, true);
  if (view.getInt32(start + 4, true) === low >> 31) return writeInteger(low, out);
  out.reserve(24);
  let at = out.length;
  if (divideMagnitudeByMillion(view, start)) out.bytes[at++] = MINUS;
  at = putUnsigned(out.view, at, quotient());
  out.length = putSixDigits(out.view, at, remainder());
};

export const printUint8: Print = checked((value, out) => out.ascii(String(value.uint64(0))));

export const printTid: Print = checked((value, out) => {
  out.ascii(`(${value.uint16(0) * 0x10000 + value.uint16(2)},${value.uint16(4)})`);
});

/** @param lowDigits The least number of digits after the slash. */
export function lsnPrinter(lowDigits: number): Print {
  return checked((value, out) => {
    const low = value.uint32(0).toString(16).padStart(lowDigits, "0");
    out.ascii(`${value.uint32(4).toString(16)}/${low}`.toUpperCase());
  });
}

/** `pg_snapshot` and `txid_snapshot`: a count, xmin, xmax and the running transactions. */
export const printSnapshot: Print = checked((value, out) => {
  const count = value.uint32(0);
  expectSize(0, value.size, 20 + 8 * count);
  out.ascii(`${value.uint64(4)}:${value.uint64(12)}:`);
  for (let index = 0; index < count; index++) {
    out.ascii(`${index > 0 ? "," : ""}${value.uint64(20 + 8 * index)}`);
  }
});

/** `int2vector` and `oidvector` are stored as arrays of one dimension without NULLs. */
export function integerVectorPrinter(width: number, printElement: Print): Print {
  return checked((value, out) => {
    if (value.int32(0) !== 1) throw corruptValue("a vector of one dimension", value.int32(0));
    const count = value.uint32(12);
    expectSize(0, value.size, 20 + width * count);
    for (let index = 0; index < count; index++) {
      if (index > 0) out.ascii(" ");
      const at = value.position(20 + width * index, width);
      printElement(value.bytes, value.view, at, at + width, out);
    }
  });
}
