import { readLines, reasonOf, statIfPresent } from "./files.ts";
import { type Environment, isKeyword, settingsError, type Values } from "./keywords.ts";

/** libpq has one such folder compiled in. These are Debian's, PGDG's, Red Hat's and the source's. */
const SYSTEM_FOLDERS = [
  "/etc/postgresql-common",
  "/etc/sysconfig/pgsql",
  "/etc",
  "/usr/local/pgsql/etc",
];

/** Reads a service's settings from the user's service file or, failing that, the system's. */
export async function readService(name: string, env: Environment, home: string): Promise<Values> {
  const files = [
    env.PGSERVICEFILE ?? `${home}/.pg_service.conf`,
    ...(env.PGSYSCONFDIR ? [env.PGSYSCONFDIR] : SYSTEM_FOLDERS)
      .map((folder) => `${folder}/pg_service.conf`),
  ];
  for (const file of files) {
    if (file !== env.PGSERVICEFILE && !await statIfPresent(file)) continue;
    const lines = await readLines(file).catch((error) => {
      throw settingsError(
        `Cannot read the service file ${file}: ${reasonOf(error)}`,
        "Make the file readable, or point PGSERVICEFILE at another",
      );
    });
    const values = parseSection(lines, name, file);
    if (values) return values;
  }
  throw settingsError(
    `The service "${name}" is not defined in ${files.join(", ")}`,
    `Add a [${name}] section to one of them, saved as UTF-8, or correct service or PGSERVICE`,
  );
}

function parseSection(lines: string[], name: string, file: string): Values | undefined {
  let values: Values | undefined;
  for (const [index, untrimmed] of lines.entries()) {
    const line = untrimmed.replace(/^[ \t-\r]+|[ \t-\r]+$/g, "");
    if (line.startsWith("[")) {
      if (values) break;
      if (line.startsWith(`[${name}]`)) values = {};
    } else if (values && line !== "" && !line.startsWith("#")) {
      const [, keyword = "", value] = /^([^=]*)=(.*)$/s.exec(line) ?? [];
      if (!isKeyword(keyword) || keyword === "service") {
        // The line is not quoted, because it may hold a password.
        throw settingsError(
          `Cannot read line ${index + 1} of the service file ${file}: expected keyword=value`,
          'Use a libpq keyword in lower case with no space before "=". A service cannot name ' +
            "another service, and LDAP lookups are not supported",
        );
      }
      values[keyword] ??= value;
    }
  }
  return values;
}
