// The part of every script that finds the rows to change. One that is not as the mistake left it is a
// conflict, and is taken out of its staging table, so that what is left there can be applied.

export const FINDING = String.raw`
-- Sets aside the staged rows whose ids a query gives.
CREATE PROCEDURE pg_temp.undo_conflict(target_stage text, ids text, reason text) LANGUAGE plpgsql
  AS $$
DECLARE
  row_key int2[] := (SELECT key_numbers FROM undo_tables WHERE stage = target_stage);
  label text := (
    SELECT format('%L || left(%s, 200)',
      coalesce('(' || string_agg(name, ', ' ORDER BY number) FILTER (WHERE row_key IS NOT NULL)
        || ')=', ''),
      pg_temp.undo_text(array_agg(format(
        'CASE action WHEN ''--insert'' THEN old_%s ELSE new_%1$s END', number) ORDER BY number)))
    FROM undo_columns WHERE stage = target_stage AND (row_key IS NULL OR number = ANY (row_key)));
BEGIN
  PERFORM pg_temp.undo_run(format($q$
    WITH gone AS (DELETE FROM %s WHERE ctid IN (%s) RETURNING ctid AS id, %s AS label),
      lost AS (DELETE FROM pg_temp.undo_found WHERE stage = %1$L AND id IN (SELECT id FROM gone))
    INSERT INTO pg_temp.undo_conflicts SELECT %1$L, label, %4$L FROM gone$q$,
    target_stage, ids, label, reason));
END $$;

-- The text of a row's columns that the WAL always has, or else of the others.
CREATE FUNCTION pg_temp.undo_print(target_stage text, side text, are_known bool = true)
RETURNS text LANGUAGE sql AS $$
  SELECT pg_temp.undo_text(array_agg(
    CASE side WHEN 'present' THEN present ELSE format('s.%s_%s', side, number) END ORDER BY number))
  FROM undo_cells WHERE stage = target_stage AND is_always_known = are_known AND NOT is_generated
$$;

-- A row that was deleted before a column was added, with a rewrite, gets the column's default.
CREATE PROCEDURE pg_temp.undo_fill_defaults(target undo_tables) LANGUAGE plpgsql AS $$
DECLARE cell record;
BEGIN
  FOR cell IN
    SELECT number, CASE WHEN a.attidentity <> ''
      THEN format('nextval(%L::regclass)', pg_get_serial_sequence(target.rel::text, name))
      ELSE coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)) END AS expression
    FROM undo_cells JOIN pg_attribute a ON attrelid = target.rel AND attnum = number
    JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    WHERE stage = target.stage AND NOT is_always_known AND NOT is_generated
  LOOP
    CONTINUE WHEN cell.expression IS NULL;
    PERFORM pg_temp.undo_run(format(
      $q$UPDATE %s SET old_%s = %s WHERE action = '--insert' AND %2$s = ANY (unknown)$q$,
      target.stage, cell.number, cell.expression));
  END LOOP;
END $$;

-- With no key, a row is sought among those written since the mistake began. If more of them are
-- equal than the mistake wrote, or they differ only where the WAL is silent, none is taken.
CREATE PROCEDURE pg_temp.undo_find_without_key(target undo_tables) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_temp.undo_run(format($q$
    INSERT INTO pg_temp.undo_found SELECT %L, s.ctid, t.tableoid, t.ctid FROM %1$s s
    JOIN %s t ON t.ctid = s.at AND pg_relation_filenode(t.tableoid::regclass) = s.file
    WHERE s.at IS NOT NULL AND %s AND %s = %s$q$,
    target.stage, pg_temp.undo_table(target.rel), pg_temp.undo_written_since(target.first_xid),
    pg_temp.undo_print(target.stage, 'present'), pg_temp.undo_print(target.stage, 'new')));
  ANALYZE undo_found;
  PERFORM pg_temp.undo_run(format($q$
    WITH staged AS (
      SELECT s.ctid AS id, s.action, s.unknown, %2$s AS k1, %3$s AS k2, ROW(s.action, %4$s, %5$s, %3$s)::text
        AS whole
      FROM %1$s s WHERE s.action <> '--insert'
        AND NOT EXISTS (SELECT FROM pg_temp.undo_found f WHERE f.stage = %1$L AND f.id = s.ctid)
    ), s AS (
      SELECT id, k1, row_number() OVER (equal ORDER BY k2) AS place, count(*) OVER equal AS total,
        min(whole) OVER equal <> max(whole) OVER equal AS differ,
        bool_or(unknown IS NOT NULL) OVER equal AND bool_or(action = '--update') OVER equal AS is_blind
      FROM staged WINDOW equal AS (PARTITION BY k1)
    ), t AS (
      SELECT rel, at, k1, row_number() OVER (equal ORDER BY k2) AS place, count(*) OVER equal
        AS total,
        min(k2) OVER equal <> max(k2) OVER equal AS differ
      FROM %6$s a WHERE %7$s WINDOW equal AS (PARTITION BY k1)
    ), pairs AS MATERIALIZED (
      -- A full join cannot be a nested loop, whatever the planner expects.
      SELECT id, rel, at, (t.total = s.total OR t.total < s.total AND NOT s.differ)
        AND NOT (s.is_blind AND s.differ AND t.differ) AS is_certain
      FROM s FULL JOIN t USING (k1, place))
    INSERT INTO pg_temp.undo_found SELECT %1$L, id, rel, at FROM pairs WHERE is_certain$q$,
    target.stage,
    pg_temp.undo_print(target.stage, 'new'), pg_temp.undo_print(target.stage, 'new', false),
    pg_temp.undo_print(target.stage, 'old'), pg_temp.undo_print(target.stage, 'old', false),
    pg_temp.undo_present(target.rel,
      ARRAY[pg_temp.undo_print(target.stage, 'present'),
        pg_temp.undo_print(target.stage, 'present', false)],
      pg_temp.undo_written_since(target.first_xid)),
    pg_temp.undo_stays('a')));
END $$;

-- Finds the rows that the mistake inserted or updated. Each must still be as the mistake left it.
CREATE PROCEDURE pg_temp.undo_find(target undo_tables, last_xid xid) LANGUAGE plpgsql AS $$
DECLARE
  row_key record;
  -- Each row that has been found, as it is staged and as it is.
  pairs text := format('pg_temp.undo_found f JOIN %s s ON f.stage = %1$L AND s.ctid = f.id
    JOIN %s t ON t.tableoid = f.rel
      AND t.ctid = f.at', target.stage, pg_temp.undo_table(target.rel));
  cell record;
  is_any_missing bool;
BEGIN
  SELECT * INTO row_key FROM undo_keys WHERE rel = target.rel AND names_rows AND numbers <@ ARRAY(
    SELECT number FROM undo_columns WHERE stage = target.stage AND is_always_known)
  ORDER BY indisprimary DESC, name LIMIT 1;
  UPDATE undo_tables SET key_numbers = row_key.numbers WHERE stage = target.stage;
  IF target.updates + target.deletes = 0 THEN RETURN; END IF;

  IF row_key.numbers IS NULL THEN
    CALL pg_temp.undo_find_without_key(target);
  ELSE
    PERFORM pg_temp.undo_run(format($q$
      INSERT INTO pg_temp.undo_found SELECT %1$L, b.id, a.rel, a.at
      FROM (SELECT ctid AS id, %2$s, %3$s AS known FROM %1$s s WHERE action <> '--insert') b
      JOIN %4$s a ON %5$s AND a.k%6$s = b.known$q$,
      target.stage,
      pg_temp.undo_key(ARRAY(SELECT 'new_' || number FROM unnest(row_key.numbers) number)),
      pg_temp.undo_print(target.stage, 'new'),
      pg_temp.undo_present(target.rel, row_key.expressions
        || pg_temp.undo_print(target.stage, 'present')),
      row_key.matches, cardinality(row_key.numbers) + 1));
    CALL pg_temp.undo_conflict(target.stage, format($q$
      SELECT id FROM (SELECT id, count(*) OVER (PARTITION BY at, rel) AS claims
        FROM pg_temp.undo_found WHERE stage = %L) f WHERE claims > 1$q$, target.stage),
      'was changed by others between the transactions that are undone');
  END IF;
  ANALYZE undo_found;
  is_any_missing := target.updates + target.deletes >
    (SELECT count(*) FROM undo_found WHERE stage = target.stage);

  -- With no key, a row that was written since may be another, which differs in a long value.
  IF row_key.numbers IS NULL AND target.lacks_long_values THEN
    CALL pg_temp.undo_conflict(target.stage, format($q$
      SELECT f.id FROM %s WHERE s.unknown IS NOT NULL AND %s AND t.xmin <> %L::xid$q$,
      pairs, pg_temp.undo_written_since(last_xid), last_xid),
      'has been written since, and cannot be told from another row');
  END IF;
  -- One row's new values may be another's old ones. If such a row was written after the mistake, it
  -- may be that other row, which an earlier run has put back.
  IF is_any_missing OR EXISTS (SELECT FROM undo_columns WHERE stage = target.stage
    AND NOT is_always_known) THEN
    CALL pg_temp.undo_conflict(target.stage, format($q$
      SELECT f.id FROM %1$s WHERE (%7$L OR s.unknown IS NOT NULL) AND %2$s AND t.xmin <> %3$L::xid
      INTERSECT SELECT s.ctid FROM %4$s s WHERE %5$s IN (
        SELECT %6$s FROM %4$s s WHERE s.action = '--insert' OR s.action = '--update'
          AND %5$s <> %6$s)$q$,
      pairs, pg_temp.undo_written_since(last_xid), last_xid, target.stage,
      pg_temp.undo_print(target.stage, 'new'), pg_temp.undo_print(target.stage, 'old'),
        is_any_missing),
      'has been written since, and cannot be told from another row');
  END IF;
  IF is_any_missing THEN
    CALL pg_temp.undo_conflict(target.stage, format($q$
      SELECT ctid FROM %1$s s WHERE action <> '--insert'
        AND NOT EXISTS (SELECT FROM pg_temp.undo_found f WHERE f.stage = %1$L AND f.id = s.ctid)$q$,
      target.stage),
      'has been changed or deleted since' ||
        CASE WHEN row_key.numbers IS NULL THEN ', or cannot be told from another row' ELSE '' END);
  END IF;

  FOR cell IN SELECT * FROM undo_cells WHERE stage = target.stage AND NOT is_generated LOOP
    IF NOT cell.is_always_known THEN
      CALL pg_temp.undo_conflict(target.stage, format(
        'SELECT f.id FROM %s WHERE (%s = ANY (s.unknown)) IS NOT TRUE AND %s <> %s', pairs,
          cell.number,
        pg_temp.undo_text(ARRAY[cell.present]), pg_temp.undo_text(ARRAY['s.new_' || cell.number])),
        'has been changed since');
    END IF;
    IF cell.attidentity = 'a' THEN
      PERFORM pg_temp.undo_run(format($q$
        UPDATE pg_temp.undo_found SET is_replaced = true WHERE stage = %L
          AND id IN (SELECT ctid FROM %1$s WHERE old_%s <> new_%2$s)$q$, target.stage,
            cell.number));
    END IF;
  END LOOP;
END $$;
`;
