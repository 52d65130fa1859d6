// Owners and grants.

import { literal } from "../../psql_text.ts";
import type { CatalogRow } from "./catalogs.ts";
import type { Source } from "./source.ts";
import { attemptUnless, call, dollarQuoted } from "./statements.ts";

const PRIVILEGES: Readonly<Record<string, string>> = {
  a: "INSERT",
  r: "SELECT",
  w: "UPDATE",
  d: "DELETE",
  D: "TRUNCATE",
  x: "REFERENCES",
  t: "TRIGGER",
  m: "MAINTAIN",
  X: "EXECUTE",
  U: "USAGE",
  C: "CREATE",
};

/** By kind of object, the prefix of its catalog's columns, and what `acldefault` gives to whom. */
const KINDS = {
  TABLE: { prefix: "rel", toOwner: "arwdDxtm", toPublic: "" },
  SEQUENCE: { prefix: "rel", toOwner: "rwU", toPublic: "" },
  SCHEMA: { prefix: "nsp", toOwner: "UC", toPublic: "" },
  TYPE: { prefix: "typ", toOwner: "U", toPublic: "U" },
  FUNCTION: { prefix: "pro", toOwner: "X", toPublic: "X" },
} as const;

const ROLE = String.raw`("(?:[^"]|"")*"|[^=/"]*)`;
const ACL_ITEM = new RegExp(`^${ROLE}=([a-zA-Z*]*)/${ROLE}$`);

interface Grant {
  /** Empty for PUBLIC. */
  readonly grantee: string;
  /** A letter for each privilege, and `*` after those that may be granted on. */
  readonly letters: string;
  readonly grantor: string;
}

/** Gives a new object its owner, and exactly its grants, whatever the default privileges are now. */
export function ownerAndGrants(
  source: Source,
  kind: keyof typeof KINDS,
  name: string,
  row: CatalogRow,
): string[] {
  const { prefix, toOwner, toPublic } = KINDS[kind];
  const owner = source.roleName(row.number(`${prefix}owner`));
  const statements = [call("own", `'${kind}'`, literal(name), literal(owner))];
  if (!row.has(`${prefix}acl`)) return statements;
  let grants = grantsIn(row, `${prefix}acl`);
  const usual = [["", toPublic], [owner, source.major < 17 ? toOwner.replace("m", "") : toOwner]];
  for (const [grantee, letters] of usual.filter(([, letters]) => letters)) {
    const others = grants.filter((grant) =>
      grant.grantee !== grantee || grant.grantor !== owner || grant.letters !== letters
    );
    if (others.length === grants.length) {
      const revoke = `REVOKE ALL ON ${kind} ${name} FROM ${roleOrPublic(source, grantee)};`;
      statements.push(...attemptUnless(grantee === "", [revoke]));
    }
    grants = others;
  }
  return [
    ...statements,
    ...grants.flatMap((each) => grant(source, each, `${kind} ${name}`, owner)),
  ];
}

/** They come after the table's own, since a REVOKE on a table also takes those of its columns. */
export function columnGrants(source: Source, table: number): string[] {
  const owner = source.roleName(source.relation(table).number("relowner"));
  const object = `TABLE ${source.relationName(table)}`;
  return source.columnsOf(table).flatMap((column) =>
    grantsIn(column, "attacl").flatMap((each) =>
      grant(source, each, object, owner, ` (${source.name(column, "attname")})`)
    )
  );
}

function grantsIn(row: CatalogRow, column: string): Grant[] {
  const unquote = (role: string): string => role.replace(/^"|"$/g, "").replaceAll('""', '"');
  return row.texts(column).map((item) => {
    const [, grantee, letters, grantor] = ACL_ITEM.exec(item)!;
    return { grantee: unquote(grantee), letters, grantor: unquote(grantor) };
  });
}

function grant(
  source: Source,
  { grantee, letters, grantor }: Grant,
  object: string,
  owner: string,
  column = "",
): string[] {
  const statements = [[/\w(?!\*)/g, ""], [/\w(?=\*)/g, " WITH GRANT OPTION"]].flatMap(
    ([pattern, option]) => {
      const list = letters.match(pattern)?.map((letter) => PRIVILEGES[letter] + column).join(", ");
      return list ? `GRANT ${list} ON ${object} TO ${roleOrPublic(source, grantee)}${option};` : [];
    },
  );
  if (grantor === owner) return attemptUnless(grantee === "", statements);
  return [call("try", dollarQuoted(statements.join("\n")), `as_role => ${literal(grantor)}`)];
}

function roleOrPublic(source: Source, role: string): string {
  return role === "" ? "PUBLIC" : source.names.quote(role);
}
