// The text of `regclass` values and their kin. PostgreSQL qualifies a name unless the search path
// finds it, and we take the path to be the default: `pg_catalog`, then `public`.

import { PROC_ARGUMENTS_OFFSET } from "./procedures.ts";
import { inconsistent } from "./heap.ts";
import type { Row } from "./row_page.ts";
import { charAt, nameAt, oidAt, readDatabaseRow } from "./rows.ts";
import { bytesOfName, nameOfBytes, quoteName, standardTypeName } from "./sql_names.ts";
import { CatalogOid, FIRST_USER_OID } from "./system_catalogs.ts";
import type { CatalogView } from "./view.ts";

type Names = Map<number, string>;

/** A row of a catalog whose first columns are an OID, a name and a schema. */
interface NamedObject {
  readonly oid: number;
  readonly name: string;
  readonly schema: string;
  readonly row: Row;
}

const SEARCH_PATH = ["pg_catalog", "public"];
const ANY_ENCODING = -1;
/** Offsets in `pg_type`, `pg_operator`, `pg_proc` and `pg_collation`. */
const Offset = {
  typeLength: 76,
  typeElement: 92,
  typeStorage: 129,
  left: 80,
  right: 84,
  argumentCount: 104,
  encoding: 80,
} as const;

const TABLES: Readonly<Record<string, (catalogs: Catalogs) => Names>> = {
  aclitemout: (catalogs) => catalogs.bare(CatalogOid.authid, (name) => name),
  regroleout: (catalogs) => catalogs.bare(CatalogOid.authid),
  regdatabaseout: (catalogs) => catalogs.bare(CatalogOid.database),
  regnamespaceout: (catalogs) => catalogs.bare(CatalogOid.namespace),
  regclassout: (catalogs) => catalogs.qualified(CatalogOid.class),
  regconfigout: (catalogs) => catalogs.qualified(CatalogOid.tsConfig),
  regdictionaryout: (catalogs) => catalogs.qualified(CatalogOid.tsDictionary),
  regcollationout: (catalogs) => catalogs.collations(),
  regtypeout: (catalogs) => catalogs.types(),
  regprocout: (catalogs) => catalogs.routines(CatalogOid.proc, false),
  regprocedureout: (catalogs) => catalogs.routines(CatalogOid.proc, true),
  regoperout: (catalogs) => catalogs.routines(CatalogOid.operator, false),
  regoperatorout: (catalogs) => catalogs.routines(CatalogOid.operator, true),
};

/**
 * The names that an output function prints, by OID, or undefined if it prints none. Each catalog that
 * was read is added to `dependencies`, as its OID negated.
 */
export function objectNames(
  outputFunction: string,
  view: CatalogView,
  dependencies: Set<number>,
): ReadonlyMap<number, Uint8Array> | undefined {
  if (!Object.hasOwn(TABLES, outputFunction)) return undefined;
  const names = TABLES[outputFunction](new Catalogs(view, dependencies));
  return new Map(Array.from(names, ([oid, name]) => [oid, bytesOfName(name)]));
}

/** By major, the names of the types in `pg_catalog`. initdb makes the same ones in every database. */
const builtInTypes = new Map<number, ReadonlySet<string>>();

/** Whether the search path finds a type by its bare name. */
export function isTypeOnSearchPath(
  schema: Uint8Array,
  name: Uint8Array,
  view: CatalogView,
): boolean {
  if (nameOfBytes(schema) !== "public") return nameOfBytes(schema) === "pg_catalog";
  let builtIn = builtInTypes.get(view.layout.major);
  if (!builtIn) {
    const types = new Catalogs(view, new Set()).objects(CatalogOid.type);
    const fromInitdb = types.filter(({ schema, oid }) =>
      schema === "pg_catalog" && oid < FIRST_USER_OID
    );
    builtIn = new Set(fromInitdb.map(({ name }) => name));
    builtInTypes.set(view.layout.major, builtIn);
  }
  return !builtIn.has(nameOfBytes(name));
}

class Catalogs {
  constructor(readonly view: CatalogView, readonly dependencies: Set<number>) {}

  readonly quote = (name: string): string => quoteName(name, this.view.layout.major);

  bare(catalog: number, write: (name: string) => string = this.quote): Names {
    return new Map(
      this.#rows(catalog).map((row) => [oidAt(row, 0), write(nameOfBytes(nameAt(row, 4)))]),
    );
  }

  objects(catalog: number): NamedObject[] {
    const schemas = this.bare(CatalogOid.namespace, (name) => name);
    return this.#rows(catalog).map((row) => ({
      oid: oidAt(row, 0),
      name: nameOfBytes(nameAt(row, 4)),
      schema: schemas.get(oidAt(row, 68)) ?? "",
      row,
    }));
  }

  qualified(catalog: number): Names {
    const objects = this.objects(catalog);
    return this.#write(objects, foundOnPath(objects, ({ name }) => name));
  }

  /** In each schema, one for the database's encoding comes before one for any encoding. */
  collations(): Names {
    const [database] = this.view.rows(CatalogOid.database, this.view.database);
    if (!database) throw inconsistent(`database ${this.view.database} is not in pg_database`);
    const { encoding } = readDatabaseRow(database);
    const objects = this.objects(CatalogOid.collation);
    const usable = [encoding, ANY_ENCODING].flatMap((wanted) =>
      objects.filter(({ row }) => row.data.getInt32(Offset.encoding, true) === wanted)
    );
    return this.#write(objects, foundOnPath(usable, ({ name }) => name));
  }

  types(): Names {
    const names = this.qualified(CatalogOid.type);
    for (const [oid, name] of names) names.set(oid, standardTypeName(oid) ?? name);
    for (const row of this.#rows(CatalogOid.type)) {
      // Types such as `point` and `oidvector` have an element too, and are stored plain.
      const isArray = row.data.getInt16(Offset.typeLength, true) === -1 &&
        charAt(row, Offset.typeStorage) !== "p";
      const element = isArray && names.get(oidAt(row, Offset.typeElement));
      if (element) names.set(oidAt(row, 0), `${element}[]`);
    }
    return names;
  }

  /** Functions and operators. Without its arguments, a name must be the only one on the path. */
  routines(catalog: number, hasArguments: boolean): Names {
    const objects = this.objects(catalog);
    const isOperator = catalog === CatalogOid.operator;
    const argumentsOf = ({ row }: NamedObject): number[] =>
      isOperator ? [oidAt(row, Offset.left), oidAt(row, Offset.right)] : argumentTypesOf(row);
    const found = foundOnPath(objects, (object) => `${argumentsOf(object)} ${object.name}`);
    const write = isOperator ? (name: string) => name : this.quote;
    if (!hasArguments) {
      const alone = Object.values(Object.groupBy(found, ({ name }) => name)).filter((all) =>
        all!.length === 1
      );
      return this.#write(objects, new Set(alone.map((all) => all![0])), write);
    }
    const names = this.#write(objects, found, write);
    const types = this.types();
    for (const object of objects) {
      const list = argumentsOf(object).map((oid) => oid === 0 ? "NONE" : types.get(oid) ?? "???");
      names.set(object.oid, `${names.get(object.oid)}(${list.join(",")})`);
    }
    return names;
  }

  #write(
    objects: readonly NamedObject[],
    found: ReadonlySet<NamedObject>,
    write = this.quote,
  ): Names {
    return new Map(objects.map((object) => {
      const prefix = found.has(object) ? "" : `${this.quote(object.schema)}.`;
      return [object.oid, prefix + write(object.name)];
    }));
  }

  #rows(catalog: number): Row[] {
    this.dependencies.add(-catalog);
    return [...this.view.allRows(catalog)];
  }
}

export function argumentTypesOf(routine: Row): number[] {
  const length = routine.data.getUint16(Offset.argumentCount, true);
  const first = PROC_ARGUMENTS_OFFSET + 24;
  if (first + length * 4 > routine.data.byteLength) {
    throw inconsistent(`function ${oidAt(routine, 0)} has fewer arguments than it counts`);
  }
  return Array.from({ length }, (_, index) => oidAt(routine, first + index * 4));
}

/** The first object with each key along the search path. */
function foundOnPath(
  objects: readonly NamedObject[],
  keyOf: (object: NamedObject) => string,
): Set<NamedObject> {
  const first = new Map<string, NamedObject>();
  for (const schema of SEARCH_PATH) {
    for (const object of objects) {
      if (object.schema === schema && !first.has(keyOf(object))) first.set(keyOf(object), object);
    }
  }
  return new Set(first.values());
}
