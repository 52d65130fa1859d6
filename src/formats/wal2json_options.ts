import { usageError } from "../base/errors.ts";
import { type FormatOptions, type OptionValues, readOptions, suggest } from "./options.ts";
import { type Selection, selectionOf } from "../decode/table_choice.ts";
import { splitList, TableList, unescape } from "../decode/table_list.ts";

const DEFAULTS = {
  "format-version": "2",
  "include-xids": false,
  "include-lsn": false,
  "include-timestamp": false,
  "include-origin": false,
  "include-schemas": true,
  "include-types": true,
  "include-type-oids": false,
  "include-not-null": false,
  "include-column-positions": false,
  "include-pk": false,
  "include-default": false,
  "include-domain-data-type": false,
  "numeric-data-types-as-string": false,
  "actions": "insert,update,delete,truncate",
  "add-tables": undefined,
  "filter-tables": undefined,
  "filter-origins": undefined,
  "add-msg-prefixes": undefined,
  "filter-msg-prefixes": undefined,
  // This does nothing in version 1.
  "include-transaction": true,
  // These three do nothing in version 2.
  "include-typmod": true,
  "pretty-print": false,
  "write-in-chunks": false,
  // This can only be turned off.
  "partition-root": false,
  "plugin-exact": false,
  // The plugin does not have this, since it sees one database.
  "include-database": false,
  // The plugin has none of these. Their defaults depend on the options above them.
  "strict-names": true,
  "include-truncate": true,
  "include-rewrites": true,
  "follow-ddl": true,
};

export const WAL2JSON_OPTIONS: readonly string[] = Object.keys(DEFAULTS);

type Wal2jsonValues = OptionValues<typeof DEFAULTS>;

/** In the order of `Action`. */
const ACTIONS = ["insert", "update", "delete", "truncate"];

export class Wal2jsonOptions {
  readonly settings: Wal2jsonValues;
  readonly version: 1 | 2;
  /** Whether each action is wanted. */
  readonly actions: readonly boolean[];
  /** The origins to leave out. */
  readonly origins: ReadonlySet<number>;
  readonly selection: Selection;

  constructor(options: FormatOptions) {
    const settings = this.settings = readSettings(options);
    this.version = versionOf(settings["format-version"]);
    if (settings["partition-root"]) {
      throw usageError("Option partition-root is not supported", "Leave it out");
    }
    const actions = splitList(settings.actions.toLowerCase());
    const unknown = actions.find((action) => !ACTIONS.includes(action));
    if (unknown) {
      throw usageError(
        `Option actions has no value "${unknown}"`,
        suggest(unknown, ACTIONS, "values"),
      );
    }
    this.actions = ACTIONS.map((action) => actions.includes(action));
    const origins = splitList(settings["filter-origins"] ?? "");
    if (!origins.every((origin) => /^\d+$/.test(origin))) {
      throw usageError(
        `Option filter-origins takes ids, found "${origins}"`,
        "Use roident from pg_replication_origin",
      );
    }
    // As in the plugin, local changes cannot be filtered out.
    this.origins = new Set(origins.map(Number).filter((origin) => origin !== 0));
    const isPluginExact = settings["plugin-exact"];
    const [named, excluded] = (["add-tables", "filter-tables"] as const).map((name) =>
      settings[name] === undefined
        ? undefined
        : TableList.ofPatterns(name, settings[name], !isPluginExact)
    );
    this.selection = selectionOf({
      named,
      excluded,
      isPluginExact,
      hasStrictNames: settings["strict-names"],
      wantsMessage: (prefix) => this.wantsMessage(prefix),
      wantsRewrites: settings["include-rewrites"],
      wantsDefaults: settings["include-default"],
      printsTruncates: actions.includes("truncate") && settings["include-truncate"],
      followsDdl: settings["follow-ddl"],
      schemaOption: settings["include-schemas"] ? undefined : "include-schemas",
    });
  }

  wantsMessage(prefix: string): boolean {
    // The plugin compares a prefix with its backslashes still in it.
    const prefixesIn = (list = ""): string[] =>
      splitList(list).flatMap((item) =>
        this.settings["plugin-exact"] ? item : [item, unescape(item)]
      );
    const added = prefixesIn(this.settings["add-msg-prefixes"]);
    const filtered = prefixesIn(this.settings["filter-msg-prefixes"]);
    return !filtered.includes(prefix) && (added.length === 0 || added.includes(prefix));
  }
}

function versionOf(text: string): 1 | 2 {
  if (text === "1") return 1;
  if (text === "2") return 2;
  throw usageError(
    `Expected format-version 1 or 2, found "${text}"`,
    "Version 1 has an object for each transaction, and version 2 has one for each change",
  );
}

function readSettings(options: FormatOptions): Wal2jsonValues {
  const given = readOptions("wal2json", DEFAULTS, options);
  const isExact = given["plugin-exact"];
  // Rewrites and other DDL are printed as truncates.
  const isTruncating = !isExact && given["include-truncate"] &&
    splitList(given.actions.toLowerCase()).includes("truncate");
  const defaults = {
    ...DEFAULTS,
    "strict-names": !isExact,
    // The plugin's version 1 has no truncates.
    "include-truncate": !isExact || versionOf(given["format-version"]) === 2,
    "include-rewrites": isTruncating,
    "follow-ddl": isTruncating,
  };
  const settings = readOptions("wal2json", defaults, options);
  // Of the plugin's lists, this one alone does not add up.
  const last = [options["add-tables"]].flat().at(-1);
  return isExact && typeof last === "string" ? { ...settings, "add-tables": last } : settings;
}
