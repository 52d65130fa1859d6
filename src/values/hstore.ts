// `hstore` (hstore.h): a count, a word for each key and each value in turn that says where its
// text ends, then the texts.

import { corruptValue } from "../heap/varlena.ts";
import { checked, type Print } from "./payload.ts";
import { writeQuoted } from "./quoting.ts";

const CURRENT_FORMAT = 0x80000000;
const COUNT_MASK = 0x0fffffff;
const IS_NULL = 0x40000000;
const END_MASK = 0x3fffffff;

export const printHstore: Print = checked((value, out) => {
  const header = value.uint32(0);
  if (header !== 0 && (header & CURRENT_FORMAT) === 0) {
    throw corruptValue("an hstore in the format of PostgreSQL 9.0 and later", "another format");
  }
  const entries = 2 * (header & COUNT_MASK);
  const texts = 4 + 4 * entries;
  for (let index = 0, offset = 0; index < entries; index++) {
    const entry = value.uint32(4 + 4 * index);
    const text = value.slice(texts + offset, (entry & END_MASK) - offset);
    if (index > 0) out.ascii(index % 2 === 0 ? ", " : "=>");
    if (entry & IS_NULL) out.ascii("NULL");
    else writeQuoted(text, '"', "\\", out);
    offset += text.length;
  }
});
