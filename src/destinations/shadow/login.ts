// Chooses the role with which walsieve logs in to the shadow. The shadow trusts its socket, so the
// cluster's first superuser will do, and we need no privilege on the source beyond REPLICATION.

import type { Mirror } from "../../catalog/mirror.ts";
import { displayName, nameAt } from "../../catalog/rows.ts";
import { BOOTSTRAP_SUPERUSER, CatalogOid } from "../../catalog/system_catalogs.ts";
import { WalsieveError } from "../../base/errors.ts";
import { REBUILD_SHADOW } from "./remedies.ts";
import { sessionOptions } from "./session_options.ts";
import { superuserNamesOnDisk } from "./superuser_names.ts";
import type { Supervisor } from "./supervisor.ts";
import { connect, type Connection, ServerError } from "../../pg/connection.ts";
import { mayNotRead } from "./toast/sql_dialect.ts";

/** No such role or database, or one that may not be used. */
const WRONG_LOGIN = /^(28000|3D000|42501|55000)/;

/** For the preflight: that superuser must be able to log in, or else our own role to read TOAST. */
export async function requireLogin(sql: Connection): Promise<void> {
  const [[mayRead] = []] = await sql.query(
    `SELECT rolcanlogin OR pg_has_role(session_user, 'pg_read_all_data', 'USAGE')
     FROM pg_roles WHERE oid = $1`,
    [BOOTSTRAP_SUPERUSER],
  );
  if (mayRead === "f") throw mayNotRead(sql.user);
}

export class ShadowLogin {
  readonly #mirror: Mirror;
  readonly #folder: string;
  readonly #sourceUser: string;
  /** The shadow is behind the mirror, so it may know a role or the database by an older name. */
  readonly #superusers = new Set<string>();
  readonly #databases = new Set<string>();

  /** @param folder The shadow's folder. */
  constructor(mirror: Mirror, folder: string, sourceUser: string) {
    this.#mirror = mirror;
    this.#folder = folder;
    this.#sourceUser = sourceUser;
    this.noteNames();
  }

  /**
   * The names that the first superuser may have on the shadow. Its files supply those that the
   * mirror does not: a name from before this run, or any name if version 0.1.0 saved the mirror.
   */
  superusers(): ReadonlySet<string> {
    const onDisk = superuserNamesOnDisk(this.#folder, this.#mirror.layout);
    return new Set([...this.#superusers, ...onDisk]);
  }

  /** Remembers what the superuser and the followed database are called now. */
  noteNames(): void {
    const shared = this.#mirror.view(0);
    const [role] = shared.rows(CatalogOid.authid, BOOTSTRAP_SUPERUSER);
    const database = shared.databases().find(({ oid }) => oid === this.#mirror.database);
    if (role) this.#superusers.add(displayName(nameAt(role, 4)));
    if (database) this.#databases.add(database.name);
  }

  /** A session in the followed database. */
  async connect(server: Supervisor): Promise<Connection> {
    this.noteNames();
    let reason = "";
    const superusers = this.superusers();
    for (const user of [...superusers, this.#sourceUser]) {
      const isSuperuser = superusers.has(user);
      const env = { PGOPTIONS: sessionOptions(this.#mirror.cluster.major, isSuperuser) };
      for (const database of this.#databases) {
        try {
          const connection = await connect(server.url(user, database), { env });
          const [[oid]] = await connection.query(
            "SELECT oid FROM pg_database WHERE datname = current_database()",
          );
          if (Number(oid) === this.#mirror.database) return connection;
          await connection.close();
        } catch (error) {
          if (!(error instanceof ServerError) || !WRONG_LOGIN.test(error.sqlState)) throw error;
          reason = `: ${error.message}`;
        }
      }
    }
    throw new WalsieveError(
      "SHADOW_SETUP",
      `Cannot log in to the followed database on the shadow${reason}`,
      "On the source, let that database allow connections, and give its first superuser or our role " +
        `LOGIN. If a commit before that change needs a value, ${REBUILD_SHADOW}`,
    );
  }
}
