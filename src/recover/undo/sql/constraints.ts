// The part of every script that finds the rows which a constraint keeps from going back. Each check looks
// at the tables as they would be afterwards: the rows that stay, and those that are restored.

export const CONSTRAINTS = String.raw`
-- No row may come back where another has taken its place.
CREATE PROCEDURE pg_temp.undo_check_keys(target undo_tables, skip_conflicts bool) LANGUAGE plpgsql
  AS $$
DECLARE
  k record;
  pairs text;
BEGIN
  FOR k IN SELECT * FROM undo_keys WHERE stage = target.stage ORDER BY indisprimary DESC, name LOOP
    pairs := format('%s b JOIN %s a ON %s', pg_temp.undo_restored(k.rel, k.expressions,
      k.predicate),
      pg_temp.undo_present(k.rel, k.expressions, k.predicate), k.matches);
    CALL pg_temp.undo_conflict(target.stage,
      format('SELECT b.id FROM %s WHERE %s', pairs, pg_temp.undo_stays('a')),
      format('cannot go back, since another row has its key in %s', k.name));
    -- The server checks an index after each row, so rows that exchange keys must all leave first.
    IF target.updates > 0 AND k.indimmediate THEN
      PERFORM pg_temp.undo_run(format($q$
        UPDATE pg_temp.undo_found f SET is_replaced = true FROM %s
        WHERE f.at = a.at AND f.rel = a.rel AND f.id <> b.id$q$, pairs));
    END IF;
    -- Otherwise the server's own error names the key.
    IF skip_conflicts OR NOT k.indimmediate THEN
      CALL pg_temp.undo_conflict(target.stage,
        format('SELECT b.id FROM %s b JOIN %1$s a ON %s AND a.id <> b.id',
          pg_temp.undo_restored(k.rel, k.expressions, k.predicate), k.matches),
        format('cannot go back, since another that goes back has its key in %s', k.name));
    END IF;
  END LOOP;
  -- With no key, this is what keeps a second run from adding the rows again.
  IF target.key_numbers IS NULL THEN
    CALL pg_temp.undo_conflict(target.stage, format(
      $q$SELECT ctid FROM %s s WHERE action <> '--delete'
        AND %s IN (SELECT k1 FROM %s a WHERE %s)$q$,
      target.stage, pg_temp.undo_print(target.stage, 'old'),
      pg_temp.undo_present(target.rel, ARRAY[pg_temp.undo_print(target.stage, 'present')],
        pg_temp.undo_written_since(target.first_xid)),
      pg_temp.undo_stays('a')),
      'may be back already, since an equal row has been written since');
  END IF;
END $$;

-- A row that is to be skipped must be found before the server refuses it.
CREATE PROCEDURE pg_temp.undo_check_constraints() LANGUAGE plpgsql AS $$
DECLARE c record;
BEGIN
  FOR c IN
    SELECT stage, rel, quote_ident(conname) AS name, pg_get_expr(conbin, conrelid) AS condition
    FROM undo_members JOIN pg_constraint ON conrelid = rel AND contype = 'c'
    WHERE (conislocal OR rel IN (SELECT rel FROM undo_tables))
      AND to_jsonb(pg_constraint) -> 'conenforced' IS DISTINCT FROM 'false'
    UNION ALL
    SELECT stage, rel, 'NOT NULL on ' || quote_ident(attname),
      format('pg_catalog.num_nulls(%I) = 0', attname)
    FROM undo_tables JOIN pg_attribute ON attrelid = rel AND attnum > 0 AND attnotnull
      AND attgenerated = ''
  LOOP
    -- A virtual column has no staged value, so only the server can judge a constraint on one.
    BEGIN
      CALL pg_temp.undo_conflict(c.stage,
        format('SELECT id FROM %s b', pg_temp.undo_restored(c.rel, ARRAY['1'],
          format('NOT (%s)', c.condition))),
        format('cannot go back, since it would break %s', c.name));
    EXCEPTION WHEN undefined_column THEN NULL;
    END;
  END LOOP;
END $$;

-- No row may come back without the row that it refers to, and none may leave while others refer to it.
-- Returns a foreign key whose action would change rows that are right already, if there is one.
CREATE FUNCTION pg_temp.undo_check_foreign_keys() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  fk record;
  columns text;
  referred_to text;
  provided text;
  hazard text;
BEGIN
  FOR fk IN
    SELECT format('foreign key %I of %s', conname, conrelid::regclass) AS name,
      conrelid AS child, confrelid AS parent, confdeltype, confupdtype,
      c.stage AS child_stage, p.stage AS parent_stage,
      pg_temp.undo_values(conrelid, conkey) AS child_key,
      pg_temp.undo_values(confrelid, confkey) AS parent_key,
      pg_temp.undo_match(conpfeqop, collations) AS refers,
      pg_temp.undo_match(conppeqop, collations) AS equals
    FROM pg_constraint k
    LEFT JOIN undo_members c ON c.rel = conrelid LEFT JOIN undo_members p ON p.rel = confrelid,
    LATERAL (SELECT array_agg(attcollation ORDER BY array_position(confkey, attnum)) AS collations
      FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey)) l
    WHERE contype = 'f' AND conparentid = 0 AND coalesce(c.stage, p.stage) IS NOT NULL
      AND to_jsonb(k) -> 'conenforced' IS DISTINCT FROM 'false'
    ORDER BY k.oid
  LOOP
    -- As on the server, a reference that does not change is not checked.
    IF EXISTS (SELECT FROM undo_tables WHERE stage = fk.child_stage AND inserts + updates > 0) THEN
      columns := (SELECT string_agg('@.k' || n, ', ') FROM generate_subscripts(fk.child_key, 1) n);
      CALL pg_temp.undo_conflict(fk.child_stage, format($q$
        SELECT id FROM %1$s b WHERE pg_catalog.num_nulls(%2$s) = 0
          AND NOT EXISTS (SELECT FROM %3$s a WHERE %4$s AND %5$s)
        INTERSECT SELECT id FROM %1$s b WHERE NOT EXISTS (SELECT FROM %6$s a WHERE %4$s)
        EXCEPT SELECT b.id FROM %1$s b JOIN pg_temp.undo_found f ON f.stage = %7$L AND f.id = b.id
          JOIN %8$s a ON a.at = f.at AND a.rel = f.rel WHERE ROW(%9$s)::text = ROW(%2$s)::text$q$,
        pg_temp.undo_restored(fk.child, fk.child_key), replace(columns, '@', 'b'),
        pg_temp.undo_present(fk.parent, fk.parent_key), fk.refers, pg_temp.undo_stays('a'),
        pg_temp.undo_restored(fk.parent, fk.parent_key),
        fk.child_stage, pg_temp.undo_present(fk.child, fk.child_key), replace(columns, '@', 'a')),
        format('cannot go back, since the row that it refers to by %s is not there', fk.name));
    END IF;

    CONTINUE WHEN NOT EXISTS (SELECT FROM undo_found WHERE stage = fk.parent_stage);
    columns := (SELECT string_agg('@.k' || n, ', ') FROM generate_subscripts(fk.parent_key, 1) n);
    -- The rows that give up their key, each with the action that this sets off.
    IF pg_temp.undo_run(format($q$
      CREATE TEMP TABLE undo_leaving AS
      SELECT f.id, CASE WHEN f.is_replaced OR b.id IS NULL THEN %L ELSE %L END AS action, %s
      FROM pg_temp.undo_found f JOIN %s a ON a.at = f.at AND a.rel = f.rel
      LEFT JOIN %s b ON b.id = f.id
      WHERE f.is_replaced OR ROW(%3$s)::text <> ROW(%6$s)::text$q$,
      fk.confdeltype, fk.confupdtype, replace(columns, '@', 'a'),
      pg_temp.undo_present(fk.parent, fk.parent_key),
      pg_temp.undo_restored(fk.parent, fk.parent_key), replace(columns, '@', 'b'))) > 0
    THEN
      ANALYZE undo_leaving;
      referred_to := format($q$(
        SELECT id FROM pg_temp.undo_leaving a WHERE EXISTS (SELECT FROM %s b WHERE %s AND %s)
        UNION SELECT id FROM pg_temp.undo_leaving a WHERE EXISTS (SELECT FROM %s b WHERE %2$s))$q$,
        pg_temp.undo_present(fk.child, fk.child_key), fk.refers, pg_temp.undo_stays('b'),
        pg_temp.undo_restored(fk.child, fk.child_key));
      provided := format(
        'SELECT id FROM pg_temp.undo_leaving a WHERE EXISTS (SELECT FROM %s b WHERE %s)',
        pg_temp.undo_restored(fk.parent, fk.parent_key), fk.equals);
      IF pg_temp.undo_run(format($q$%s AND action <> 'a' INTERSECT %s$q$,
        provided, referred_to)) > 0
      THEN
        hazard := fk.name;
      END IF;
      CALL pg_temp.undo_conflict(fk.parent_stage, format('%s EXCEPT %s', referred_to, provided),
        format('cannot give up its key, since other rows refer to it by %s', fk.name));
      -- An action runs a statement on the referring table, even if that finds no row.
      IF pg_temp.undo_run($q$SELECT FROM pg_temp.undo_leaving
        WHERE action NOT IN ('a', 'r') LIMIT 1$q$) > 0
      THEN
        CALL pg_temp.undo_pause_triggers(fk.child, with_row_triggers => false);
      END IF;
    END IF;
    DROP TABLE undo_leaving;
  END LOOP;
  RETURN hazard;
END $$;
`;
