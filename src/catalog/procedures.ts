// Reads rows of `pg_proc`, as far as the mirror keeps them.

/** Where `proargtypes`, an `oidvector`, starts. */
export const PROC_ARGUMENTS_OFFSET = 112;

const Offset = { language: 76, returnType: 108 } as const;
const INTERNAL_LANGUAGE = 12;
const CSTRING = 2275;

/** The built-in function that a `LANGUAGE internal` function stands for, and where its name ends. */
interface BuiltIn {
  readonly name: string;
  readonly end: number;
}

function argumentsEnd(data: DataView): number {
  return PROC_ARGUMENTS_OFFSET + (data.getUint32(PROC_ARGUMENTS_OFFSET, true) >>> 2);
}

/** Reads `prosrc`, if the function is internal and could be a type's output function. */
export function builtInBehind(data: DataView): BuiltIn | undefined {
  if (
    data.getUint32(Offset.language, true) !== INTERNAL_LANGUAGE ||
    data.getUint32(Offset.returnType, true) !== CSTRING
  ) return undefined;
  // The optional columns before it are arrays and node trees, which never look like a C name. Short
  // varlenas have a header of one byte, and any longer one ends the search.
  for (let at = argumentsEnd(data); at < data.byteLength && data.getUint8(at) & 1;) {
    const end = at + (data.getUint8(at) >>> 1);
    if (end <= at || end > data.byteLength) break;
    const payload = new Uint8Array(data.buffer, data.byteOffset + at + 1, end - at - 1);
    const name = String.fromCharCode(...payload);
    if (/^\w+$/.test(name)) return { name, end };
    at = end;
  }
  return undefined;
}

/** A function's body may hold secrets. The name of a built-in function is none. */
export function keptProcedureBytes(data: DataView): number {
  return builtInBehind(data)?.end ?? argumentsEnd(data);
}
