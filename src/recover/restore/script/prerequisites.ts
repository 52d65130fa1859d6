// Puts the tables, and whatever they need, in an order in which they can be created. It follows
// `pg_depend`. All but the tables are created only where the database lacks them.

import { CatalogOid, FIRST_USER_OID } from "../../../catalog/system_catalogs.ts";
import { literal } from "../../psql_text.ts";
import { CATALOG_OIDS, type CatalogName, type CatalogRow } from "./catalogs.ts";
import { createFunction, signatureOf } from "./functions.ts";
import { ownerAndGrants } from "./privileges.ts";
import { createSequence, isSequence } from "./sequences.ts";
import type { Source } from "./source.ts";
import { attempt, attemptUnless, ifMissing, missingVariable } from "./statements.ts";
import { createCollation, createType, domainConstraints } from "./types.ts";

/** `PG_PUBLIC_NAMESPACE`. initdb makes it, but it can be dropped. */
const PUBLIC_SCHEMA = 2200;
const { pg_class, pg_collation, pg_extension, pg_namespace, pg_proc, pg_type } = CATALOG_OIDS;

export class Prerequisites {
  readonly beforeRows: string[] = [];
  readonly afterRows: string[] = [];
  /** By OID, an SQL expression for whether the script has created the sequence. */
  readonly sequences = new Map<number, string>();
  /** By catalog and OID, whether the object is certain to be there once its statements have run. */
  readonly #known = new Map<string, boolean>();

  /** @param createTable Gives the statements for a table of the script, and undefined for another. */
  constructor(
    private readonly source: Source,
    private readonly createTable: (oid: number) => string[] | undefined,
  ) {}

  /** Provides all that an object needs, and returns whether that is certain to be there. */
  provideFor(catalog: CatalogName, oid: number): boolean {
    return this.provideAll(this.source.needsOf(catalog, oid));
  }

  /** @param links Rows of `pg_depend`. */
  provideAll(links: readonly CatalogRow[]): boolean {
    return links.map((link) => this.provide(link.number("refclassid"), link.number("refobjid")))
      .every(Boolean);
  }

  provide(catalog: number, oid: number): boolean {
    if (oid < FIRST_USER_OID && (catalog !== pg_namespace || oid !== PUBLIC_SCHEMA)) return true;
    const key = `${catalog}/${oid}`;
    if (!this.#known.has(key)) {
      // An object's parts depend on the object, which ends here.
      this.#known.set(key, true);
      this.#known.set(key, this.#add(catalog, oid));
    }
    return this.#known.get(key)!;
  }

  #add(catalog: number, oid: number): boolean {
    const { source } = this;
    const table = catalog === pg_class ? this.createTable(oid) : undefined;
    if (table) return this.beforeRows.push("", ...table) > 0;
    const links = source.catalogs.where("pg_depend", "objid", oid)
      .filter((link) => link.number("classid") === catalog);
    const extension = links.filter((link) => link.text("deptype") === "e");
    if (extension.length > 0) return this.provideAll(extension);
    // An array type comes with its element's, a row type with its table, and so on.
    const whole = links.filter((link) => link.text("deptype") === "i" && !link.number("objsubid"));
    if (whole.length > 0) return this.provideAll(whole);
    if (catalog === pg_namespace) return this.#addSchema(source.row("pg_namespace", oid));
    if (catalog === pg_class) return isSequence(source, oid) && this.#addSequence(oid);
    if (catalog === pg_type) return this.#addType(source.row("pg_type", oid));
    if (catalog === pg_collation) this.#addCollation(source.row("pg_collation", oid));
    if (catalog === pg_extension) this.#addExtension(source.row("pg_extension", oid));
    if (catalog === pg_proc) this.#addFunction(source.row("pg_proc", oid));
    this.#noteUncreated(catalog, oid);
    // The server may lack an extension's files or a locale, and a function may call what is gone.
    return false;
  }

  #noteUncreated(catalog: number, oid: number): void {
    const { source } = this;
    const { names } = source;
    const what = catalog === CATALOG_OIDS.pg_opclass
      ? `Operator class ${source.qualifiedName(source.row("pg_opclass", oid), "opc")}`
      : catalog === CatalogOid.tsConfig
      ? `Text search configuration ${source.mirroredName(catalog, oid)}`
      : catalog === CatalogOid.operator && `Operator ${names.nameOf(names.row(catalog, oid))}`;
    if (what) source.omissions.add(`${what}, which is used if it still exists`);
  }

  #addSchema(row: CatalogRow): boolean {
    const name = this.source.name(row, "nspname");
    return this.#create("SCHEMA", row.oid, name, true, () => [
      `CREATE SCHEMA ${name};`,
      ...ownerAndGrants(this.source, "SCHEMA", name, row),
      ...this.source.comment(`SCHEMA ${name}`, "pg_namespace", row.oid),
    ]);
  }

  #addSequence(oid: number): boolean {
    const { source } = this;
    this.provide(pg_namespace, source.relation(oid).number("relnamespace"));
    this.sequences.set(oid, `:'${missingVariable("SEQUENCE", oid)}'`);
    const name = source.relationName(oid);
    return this.#create("SEQUENCE", oid, name, true, () => createSequence(source, oid));
  }

  #addType(row: CatalogRow): boolean {
    const { source } = this;
    const constraints = source.catalogs.where("pg_constraint", "contypid", row.oid);
    const isCertain = this.provideAll([
      ...source.needsOf("pg_type", row.oid),
      ...source.needsOf("pg_class", row.number("typrelid")),
      ...constraints.flatMap(({ oid }) => source.needsOf("pg_constraint", oid)),
    ]);
    const invalid = attempt(domainConstraints(source, row, false));
    if (invalid.length > 0) {
      this.afterRows.push(`\\if :${missingVariable("TYPE", row.oid)}`, ...invalid, "\\endif");
    }
    const name = source.qualifiedName(row, "typ");
    return this.#create("TYPE", row.oid, name, isCertain, () => createType(source, row));
  }

  #addCollation(row: CatalogRow): void {
    const { source } = this;
    this.provideFor("pg_collation", row.oid);
    const name = source.qualifiedName(row, "coll");
    const owner = source.names.quote(source.roleName(row.number("collowner")));
    this.#create("COLLATION", row.oid, name, false, () => [
      ...createCollation(source, row),
      ...attempt([`ALTER COLLATION ${name} OWNER TO ${owner};`]),
    ]);
  }

  #addExtension(row: CatalogRow): void {
    const { source } = this;
    this.provideFor("pg_extension", row.oid);
    const schema = source.schemaName(row.number("extnamespace"));
    const create = `CREATE EXTENSION ${source.name(row, "extname")} SCHEMA ${schema};`;
    this.#create("EXTENSION", row.oid, row.text("extname"), false, () => [create]);
  }

  #addFunction(row: CatalogRow): void {
    const { source } = this;
    const isCertain = this.provideFor("pg_proc", row.oid) && !row.flag("prosecdef");
    const name = signatureOf(source, row);
    this.#create("FUNCTION", row.oid, name, isCertain, () => createFunction(source, row));
  }

  #create(
    kind: string,
    oid: number,
    name: string,
    isCertain: boolean,
    print: () => string[],
  ): boolean {
    const what = `${kind[0]}${kind.slice(1).toLowerCase()} ${name}`;
    const statements = this.source.orOmit(`${what}, which is used if it still exists`, print);
    const warning = `CALL pg_temp.restore_skip(${literal(what)}, 'the script cannot create it');`;
    const block = statements ? attemptUnless(isCertain, statements) : [warning];
    this.beforeRows.push(...ifMissing(kind, oid, name, block));
    return isCertain && statements !== undefined;
  }
}
