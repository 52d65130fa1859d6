// `walsieve check` for lines: what `--file` and the format would refuse, and what is printed.

import { Namesakes } from "../../decode/namesakes.ts";
import { labelOf } from "../../decode/row_text.ts";
import type { Selection } from "../../decode/table_choice.ts";
import { exists, folderOf } from "../../fs/files.ts";
import { requireWritable } from "../../fs/writable.ts";
import { loadObstacles } from "../../load/load_rights.ts";
import { hexObstacles } from "../../load/text_rows.ts";
import { isLoading } from "../../run/change_stage.ts";
import { type Inspection, sourceColumn, type TableMapping } from "../../run/inspection.ts";
import { type LineKind, requireFormat, requireOrdinaryFile } from "./line_file.ts";

export async function inspectLines(
  { mirror, tables, progress, conninfo, initialLoad, unknownAsHex, findings }: Inspection,
  selection: Selection,
  { file, formatName }: { file?: string; formatName?: LineKind },
): Promise<TableMapping[]> {
  if (file !== undefined) await findings.attempt(() => inspectFile(file, formatName));
  if (!mirror) return [];
  if (conninfo !== undefined && isLoading({ progress }, { initialLoad })) {
    const obstacles = await findings.attempt(() =>
      loadObstacles(conninfo, mirror, tables, { needsPrimary: true })
    );
    for (const error of obstacles ?? []) findings.fail(error);
    for (const error of hexObstacles(tables, mirror.cluster.major, { unknownAsHex })) {
      findings.fail(error);
    }
  }
  const namesakes = Namesakes.of(mirror, selection);
  for (const { oid } of tables) await findings.attempt(() => namesakes?.require(oid));
  return tables.map((table) => ({
    table: labelOf(table),
    columns: table.columns.flatMap((column) =>
      sourceColumn(column, table, mirror.cluster.major) ?? []
    ),
  }));
}

/** It takes no lock, which a running stream has. */
function inspectFile(file: string, format: LineKind | undefined): void {
  if (!exists(file)) return requireWritable(folderOf(file));
  requireOrdinaryFile(file);
  requireWritable(file);
  if (format) requireFormat(file, format, ", or name a new file with --file");
}
