// Names functions and operators as PostgreSQL does: with their schema, unless the bare name and the
// arguments' types would lead the parser to the same one.
//
// The parser first looks along the search path for an exact match of types, which is done here too. If
// there is none, it ranks the candidates that can take the arguments. That ranking is not repeated here,
// so a call that users' objects make depend on it is refused, or in a script is qualified.

import { remember } from "../base/remember.ts";
import { argumentTypesOf } from "../catalog/object_names.ts";
import type { Row } from "../catalog/row_page.ts";
import { charAt, oidAt } from "../catalog/rows.ts";
import { CatalogOid, FIRST_UNPINNED_OID } from "../catalog/system_catalogs.ts";
import { type CatalogNames, SEARCH_PATH } from "./catalog_names.ts";
import { Unprintable } from "./node_tree.ts";

/** Offsets in `pg_proc`, `pg_operator`, `pg_type` and `pg_cast`. */
const Offset = {
  variadic: 88,
  defaultCount: 106,
  left: 80,
  right: 84,
  typeKind: 79,
  castTarget: 8,
  castContext: 16,
} as const;
const UNKNOWN = 705;

/** A function or an operator. */
interface Routine {
  readonly oid: number;
  readonly name: string;
  readonly schema: string;
  readonly parameters: readonly number[];
  /** The type of each of its variadic arguments, or 0. */
  readonly variadic: number;
  readonly defaultCount: number;
}

export interface Call {
  readonly argumentTypes: readonly number[];
  /** Whether its last argument is an array, marked `VARIADIC`. */
  readonly passesArray?: boolean;
  /** Whether any argument is given as `name => value`. */
  readonly hasNames?: boolean;
}

/** By major and catalog, the built-in routines by name. They are the same in every database. */
const builtIn = new Map<string, Map<string, Routine[]>>();

export function functionName(names: CatalogNames, oid: number, call: Call): string {
  const routine = routineOf(names, CatalogOid.proc, names.row(CatalogOid.proc, oid));
  const name = names.quote(routine.name);
  const isFound = isFoundByName(names, CatalogOid.proc, routine, call);
  return isFound ? name : `${names.quote(routine.schema)}.${name}`;
}

export function operatorName(names: CatalogNames, oid: number, argumentTypes: number[]): string {
  const routine = routineOf(names, CatalogOid.operator, names.row(CatalogOid.operator, oid));
  const isFound = isFoundByName(names, CatalogOid.operator, routine, { argumentTypes });
  return isFound ? routine.name : `OPERATOR(${names.quote(routine.schema)}.${routine.name})`;
}

function routineOf(names: CatalogNames, catalog: number, row: Row): Routine {
  const isFunction = catalog === CatalogOid.proc;
  return {
    oid: oidAt(row, 0),
    name: names.nameOf(row),
    schema: names.schemaOf(row),
    parameters: isFunction
      ? argumentTypesOf(row)
      : [oidAt(row, Offset.left), oidAt(row, Offset.right)].filter((type) => type !== 0),
    variadic: isFunction ? oidAt(row, Offset.variadic) : 0,
    defaultCount: isFunction ? row.data.getUint16(Offset.defaultCount, true) : 0,
  };
}

function isFoundByName(names: CatalogNames, catalog: number, own: Routine, call: Call): boolean {
  const isBuiltIn = ({ oid }: Routine): boolean => oid < FIRST_UNPINNED_OID;
  const isExact = (routine: Routine): boolean =>
    !call.hasNames && `${parametersFor(routine, call)}` === `${call.argumentTypes}`;
  if (isBuiltIn(own) && isExact(own)) return true;
  names.dependencies.add(-catalog);
  if (!SEARCH_PATH.includes(own.schema)) return false;
  const rivals = namesakes(names, catalog, own.name)
    .filter((other) => other.oid !== own.oid && parametersFor(other, call));
  const isAhead = (a: Routine, b: Routine): boolean =>
    a.schema === b.schema ? !isSpread(a, call) && isSpread(b, call) : a.schema === SEARCH_PATH[0];
  if (isExact(own)) return rivals.filter(isExact).every((other) => isAhead(own, other));
  if (rivals.some(isExact)) return false;
  const isContested = rivals.some((other) => {
    // The parser chose among the built-in ones when the default was made, and they have not changed.
    if (isBuiltIn(own) && isBuiltIn(other)) return false;
    if (call.hasNames) return true;
    const parameters = parametersFor(other, call)!;
    if (`${parameters}` === `${parametersFor(own, call)}` && isAhead(own, other)) return false;
    return parameters.every((type, index) => mayCoerce(names, call.argumentTypes[index], type));
  });
  if (!isContested || names.isForScript) return !isContested;
  throw new Unprintable(
    `It calls ${own.name} with types that another ${
      catalog === CatalogOid.proc ? "function" : "operator"
    } of that name may take too`,
  );
}

/** Those with this name in the schemas of the search path. */
function namesakes(names: CatalogNames, catalog: number, name: string): Routine[] {
  const rows = (test: (oid: number) => boolean): Row[] => names.view.rowsWhere(catalog, test);
  const known = remember(builtIn, `${names.major}/${catalog}`, () => {
    const all = rows((oid) => oid < FIRST_UNPINNED_OID).map((row) =>
      routineOf(names, catalog, row)
    );
    return Map.groupBy(all, (routine) => routine.name);
  });
  const added = rows((oid) => oid >= FIRST_UNPINNED_OID)
    .filter((row) => names.nameOf(row) === name)
    .map((row) => routineOf(names, catalog, row));
  return [...known.get(name) ?? [], ...added].filter(({ schema }) => SEARCH_PATH.includes(schema));
}

/** Whether the call's last arguments would be gathered into the routine's variadic parameter. */
function isSpread({ variadic, parameters }: Routine, call: Call): boolean {
  return variadic !== 0 && !call.passesArray && parameters.length <= call.argumentTypes.length;
}

/** The type that a routine wants for each argument. Undefined if it cannot take that many. */
function parametersFor(routine: Routine, call: Call): number[] | undefined {
  const { parameters, variadic, defaultCount } = routine;
  const count = call.argumentTypes.length;
  if (isSpread(routine, call)) {
    return call.argumentTypes.map((_, at) =>
      at < parameters.length - 1 ? parameters[at] : variadic
    );
  }
  const fits = count <= parameters.length && count + defaultCount >= parameters.length;
  return fits ? parameters.slice(0, count) : undefined;
}

/** False only if it is certain that no implicit cast leads from one type to the other. */
function mayCoerce(names: CatalogNames, from: number, to: number): boolean {
  const isPseudo = (oid: number): boolean =>
    charAt(names.row(CatalogOid.type, oid), Offset.typeKind) === "p";
  if (from === to || from === UNKNOWN || isPseudo(from) || isPseudo(to)) return true;
  const [source, target] = [names.baseType(from), names.baseType(to)];
  // A table's row type can stand for that of its parent.
  if (source.oid === target.oid || (source.kind === "composite" && target.kind === "composite")) {
    return true;
  }
  names.dependencies.add(-CatalogOid.cast);
  const cast = names.view.rows(CatalogOid.cast, source.oid)
    .find((row) => oidAt(row, Offset.castTarget) === target.oid);
  if (cast) return charAt(cast, Offset.castContext) === "i";
  return source.kind === "array" && target.kind === "array" &&
    mayCoerce(names, source.element.oid, target.element.oid);
}
