// Seeded random schemas, mistakes and migrations.

import type { Random } from "../support/random.ts";
import type { Case } from "./support.ts";

/** Each makes a value from the integer `#`. Few integers are used, so that equal rows are common. */
const TYPES: Record<string, string> = {
  "int": "#",
  "text": String.raw`repeat(E'a\t\\', # % 3)`,
  "text ": "CASE WHEN # % 3 = 0 THEN 'short' ELSE big(150 + #) END",
  "text  ": "repeat('squeezed', 400 * (1 + # % 2) + 40000 * (# % 3 / 2))",
  "float8": "# / 7.0::float8",
  "numeric": "round(1, # % 3)",
  "json": "json_build_object('n', #)",
  "jsonb": "jsonb_build_array(#, big(# % 2 * 150))",
  "point": "point(#, 0.5)",
  "int[]": "ARRAY[#, NULL]",
  "timestamptz": "to_timestamp(# * 1e7)",
  "bytea": "int4send(#)",
};

interface Table {
  readonly name: string;
  /** By name, their types. Each table also has `id`, `part` and `u`, and perhaps `ref`. */
  readonly columns: Map<string, string>;
  readonly hasKey: boolean;
  readonly isPartitioned: boolean;
  readonly parent: Table | undefined;
}

export class RandomCase implements Case {
  readonly setUp: string;
  readonly mistake: string[];
  readonly since: string;
  /** The DDL within the mistake, which is not taken back. */
  kept = "";
  readonly #random: Random;
  readonly #tables: Table[] = [];
  #serial = 0;

  constructor(random: Random) {
    this.#random = random;
    this.setUp = `CREATE TABLE audit (what text);
      CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO public.audit VALUES (TG_OP); RETURN coalesce(NEW, OLD); END $$;
      ${this.#times(2, 4, () => this.#create()).join("\n")}
      ${this.#times(0, 3, () => this.#migration()).join("\n")}`;
    this.mistake = this.#times(1, 3, () => this.#times(2, 8, () => this.#statement()).join("\n"));
    this.mistake[0] += "INSERT INTO audit VALUES ('mistake');";
    this.since = this.#times(0, 3, () => this.#migration(true)).join("\n");
  }

  #times<Item>(least: number, most: number, make: () => Item) {
    return Array.from({ length: least + this.#random.below(most - least + 1) }, make);
  }

  #value(type: string, number: string) {
    return `CASE WHEN (${number}) % 5 <> 4 THEN ${TYPES[type].replaceAll("#", `(${number})`)} END`;
  }

  #create() {
    const random = this.#random;
    const name = `t${this.#tables.length}`;
    const types = this.#times(1, 3, () => random.pick(Object.keys(TYPES)));
    const columns = new Map(types.map((type) => [`c${this.#serial++}`, type]));
    const [hasKey, isPartitioned] = [random.chance(65), random.chance(25)];
    const table: Table = { name, columns, hasKey, isPartitioned, parent: undefined };
    const parents = [...this.#tables, table].filter((each) => each.hasKey && !each.isPartitioned);
    const parent = random.chance(70) ? random.pick(parents) : undefined;
    this.#tables.push(Object.assign(table, { parent }));
    const action = () => random.pick(["CASCADE", "CASCADE", "SET NULL", "NO ACTION", "RESTRICT"]);
    const keyEnd = isPartitioned ? ", part)" : ")";
    const identity = hasKey && !isPartitioned && random.chance(30);
    const parts = [
      `id int ${
        identity ? "GENERATED ALWAYS AS IDENTITY (START 1000)" : ""
      }, part int, u int, ref int`,
      ...Array.from(columns, (column) => column.join(" ")),
      random.chance(30) && "twice int GENERATED ALWAYS AS (u * 2) STORED",
      hasKey && `PRIMARY KEY (id${keyEnd}`,
      hasKey && random.chance(50) && `UNIQUE (u${keyEnd} ${random.chance(30) ? "DEFERRABLE" : ""}`,
      parent &&
      `FOREIGN KEY (ref) REFERENCES ${parent.name} ON DELETE ${action()} ON UPDATE ${action()}`,
    ];
    return [
      `CREATE TABLE ${name} (${parts.filter(Boolean)})`,
      isPartitioned && `PARTITION BY LIST (part); CREATE TABLE ${name}_0 PARTITION OF ${name}
        FOR VALUES IN (0); CREATE TABLE ${name}_1 PARTITION OF ${name} DEFAULT`,
      ";",
      random.chance(25) && `CREATE TRIGGER audit ${random.pick(["BEFORE", "AFTER"])}
        INSERT OR UPDATE OR DELETE ON ${name} FOR EACH ROW EXECUTE FUNCTION audit();`,
      random.chance(15) && `ALTER TABLE ${name} REPLICA IDENTITY FULL;`,
      this.#insert(table, 1, 12),
    ].filter(Boolean).join(" ");
  }

  #insert({ name, columns, hasKey, parent }: Table, first: number, last: number) {
    const id = hasKey ? "g" : "g % 3";
    const ref = parent ? `(SELECT max(id) FROM ${parent.name} WHERE id <= ${id})` : "NULL";
    const values = Array.from(
      columns.values(),
      (type) => this.#value(type, hasKey ? "g" : "g % 6"),
    );
    return `INSERT INTO ${name} (id, part, u, ref, ${[...columns.keys()]}) OVERRIDING SYSTEM VALUE
      SELECT ${id}, g % 2, ${id}, ${ref}, ${values} FROM generate_series(${first}, ${last}) g;`;
  }

  /** A statement may break a constraint. It is then rolled back, which is a case too. */
  #statement() {
    const random = this.#random;
    if (random.chance(8)) {
      const migration = this.#migration();
      this.kept += migration;
      return migration;
    }
    const table = random.pick(this.#tables);
    const { name } = table;
    const some = random.pick([
      "true",
      `id % 3 = ${random.below(3)}`,
      `hashtext(ctid::text) % 3 = 0`,
    ]);
    const [column, type] = random.pick([...table.columns]);
    const [a, b] = [random.below(12), random.below(20)];
    const swap = (key: string) =>
      `UPDATE ${name} SET ${key} = -1 WHERE ${key} = ${a}; UPDATE ${name} SET ${key} = ${a}
        WHERE ${key} = ${a + 2}; UPDATE ${name} SET ${key} = ${a + 2} WHERE ${key} = -1;`;
    const statement = random.pick([
      this.#insert(table, b + 5, b + 5 + random.below(4)),
      `DELETE FROM ${name} WHERE ${some};`,
      `DELETE FROM ${name} WHERE id = ${a}; ${this.#insert(table, a, a)}`,
      `UPDATE ${name} SET ${column} = ${
        this.#value(type, `coalesce(u, 0) % 4 + ${a}`)
      } WHERE ${some};`,
      `UPDATE ${name} SET id = ${
        random.pick(["id + 100", "id - 1", "DEFAULT", "0"])
      } WHERE ${some};`,
      `UPDATE ${name} SET u = ${random.pick(["u + 1", "NULL", "u"])} WHERE ${some};`,
      `UPDATE ${name} SET part = 1 - part WHERE ${some};`,
      `UPDATE ${name} SET ref = ${a} WHERE ${some};`,
      swap("id"),
      swap("u"),
    ]);
    return `DO $do$ BEGIN ${statement} ${random.chance(8) ? "RAISE check_violation;" : ""}
      EXCEPTION WHEN integrity_constraint_violation OR generated_always THEN END $do$;
      ${random.chance(8) ? "CHECKPOINT;" : ""}`;
  }

  /** @param isLast Whether it comes after the mistake, which may not drop a column itself. */
  #migration(isLast = false) {
    const random = this.#random;
    const { name, columns } = random.pick(this.#tables);
    const [column, type] = random.pick([...columns]);
    const fresh = `c${this.#serial++}`;
    if (isLast && random.chance(35) && columns.size > 1) {
      columns.delete(column);
      return `ALTER TABLE ${name} DROP ${column};`;
    }
    if (random.chance(50)) {
      columns.set(fresh, "int");
      return `ALTER TABLE ${name} ADD ${fresh} int ${random.pick(["", "DEFAULT 5"])};`;
    }
    columns.delete(column);
    columns.set(fresh, type);
    return `ALTER TABLE ${name} RENAME ${column} TO ${fresh};`;
  }
}
