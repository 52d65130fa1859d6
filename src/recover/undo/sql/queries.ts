// The part of every script that makes pieces of queries from the server's catalogs. The script asks the
// server, since only that knows the constraints and triggers as they are when it runs.

export const QUERIES = String.raw`
-- The rows of the tables that staged rows stand for. A replaced row is deleted and inserted again,
-- since no UPDATE could put it back.
CREATE TEMP TABLE undo_found (stage text, id tid, rel oid, at tid, is_replaced bool DEFAULT false)
  ON COMMIT DROP;
CREATE INDEX ON undo_found (id);
CREATE INDEX ON undo_found (at);
CREATE TEMP TABLE undo_conflicts (stage text, label text, reason text) ON COMMIT DROP;
-- The statements that turn triggers, rules and row-level security on again.
CREATE TEMP TABLE undo_resume (statement text) ON COMMIT DROP;

-- Each table, and its partitions.
CREATE TEMP VIEW undo_members AS
  SELECT stage, rel FROM undo_tables
  UNION SELECT stage, relid FROM undo_tables, pg_partition_tree(rel);

-- Runs a statement and counts its rows. Functions in constraints and indexes may need schema public.
CREATE FUNCTION pg_temp.undo_run(statement text) RETURNS bigint LANGUAGE plpgsql
SET search_path = pg_catalog, public, pg_temp AS $$
DECLARE total bigint;
BEGIN
  EXECUTE statement;
  GET DIAGNOSTICS total = ROW_COUNT;
  RETURN total;
END $$;

-- Alters a table until the end of the script.
CREATE PROCEDURE pg_temp.undo_pause(rel regclass, pause text, resume text) LANGUAGE plpgsql AS $$
DECLARE table_owner regrole := (SELECT relowner FROM pg_class WHERE oid = rel);
BEGIN
  IF NOT pg_has_role(table_owner, 'USAGE') THEN
    RAISE 'Only the owner of % can % while the script runs', rel, pause
      USING HINT = format('Run the script as %s, or as a superuser.', table_owner);
  END IF;
  EXECUTE format('ALTER TABLE ONLY %s %s', rel, pause);
  INSERT INTO undo_resume VALUES (format('ALTER TABLE ONLY %s %s', rel, resume));
END $$;

-- A table for a FROM clause: with its partitions, but not with tables that inherit from it.
CREATE FUNCTION pg_temp.undo_table(rel regclass) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  IF NOT has_table_privilege(rel, 'SELECT') THEN
    RAISE 'The script must read % to check its keys', rel
      USING HINT = format('GRANT SELECT ON %s TO %I', rel, current_user);
  END IF;
  IF row_security_active(rel) THEN
    CALL pg_temp.undo_pause(rel, 'NO FORCE ROW LEVEL SECURITY', 'FORCE ROW LEVEL SECURITY');
  END IF;
  RETURN (SELECT CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END FROM pg_class WHERE oid = rel)
    || rel;
END $$;

CREATE FUNCTION pg_temp.undo_base_type(type_id oid) RETURNS text LANGUAGE sql AS $$
  SELECT CASE typtype WHEN 'd' THEN pg_temp.undo_base_type(typbasetype)
    ELSE format_type(oid, -1) END
  FROM pg_type WHERE oid = type_id
$$;

CREATE FUNCTION pg_temp.undo_collate(collation_id oid) RETURNS text LANGUAGE sql AS $$
  SELECT CASE WHEN collation_id <> 0 THEN ' COLLATE ' || collation_id::regcollation ELSE '' END
$$;

-- Some of a table's columns, as expressions that are not of a domain.
CREATE FUNCTION pg_temp.undo_values(rel oid, numbers int2[]) RETURNS text[] LANGUAGE sql AS $$
  SELECT array_agg(format('%I::%s', attname, pg_temp.undo_base_type(atttypid)) ORDER BY place)
  FROM unnest(numbers) WITH ORDINALITY k(number, place)
  JOIN pg_attribute ON attrelid = rel AND attnum = number
$$;

-- Each column's value in the table t, and the value that the staged row s gives it.
CREATE TEMP VIEW undo_cells AS
  SELECT stage, number, name, is_always_known, attgenerated <> '' AS is_generated, attidentity,
    attcollation, present,
    CASE WHEN is_always_known THEN 's.old_' || number ELSE format(
      'CASE WHEN s.action = ''--update'' AND %s = ANY (s.unknown) THEN %s ELSE s.old_%1$s END',
      number, present) END AS restored
  FROM undo_columns JOIN undo_tables USING (stage)
  JOIN pg_attribute ON attrelid = rel AND attnum = number,
  format('t.%I::%s', name, pg_temp.undo_base_type(atttypid)) present;

-- Values as one text. Rows are compared in this form, since some types have no = and others a loose one.
CREATE FUNCTION pg_temp.undo_text(expressions text[]) RETURNS text LANGUAGE sql AS $$
  SELECT format('(ROW(%s)::text COLLATE "C")', array_to_string(expressions, ', '))
$$;

-- Names the expressions of a key k1, k2 and so on.
CREATE FUNCTION pg_temp.undo_key(expressions text[]) RETURNS text LANGUAGE sql AS $$
  SELECT string_agg(format('%s AS k%s', expression, place), ', ' ORDER BY place)
  FROM unnest(expressions) WITH ORDINALITY k(expression, place)
$$;

-- Compares the keys of rows a and b with a constraint's own operators.
CREATE FUNCTION pg_temp.undo_match(operators oid[], collations oid[], nulls_are_equal bool = false)
RETURNS text LANGUAGE sql AS $$
  SELECT string_agg(format('(a.k%1$s%2$s%3$s OPERATOR(%4$s.%5$s) b.k%1$s%6$s%7$s)', place,
    CASE WHEN l.typtype <> 'p' THEN '::' || format_type(l.oid, -1) END,
    CASE WHEN l.typcollation <> 0 THEN pg_temp.undo_collate(collation_id) END,
    oprnamespace::regnamespace, oprname,
    CASE WHEN r.typtype <> 'p' THEN '::' || format_type(r.oid, -1) END,
    CASE WHEN nulls_are_equal THEN format(' OR pg_catalog.num_nulls(a.k%s, b.k%1$s) = 2',
      place) END), ' AND ')
  FROM unnest(operators, collations) WITH ORDINALITY k(operator_id, collation_id, place)
  JOIN pg_operator o ON o.oid = operator_id
  JOIN pg_type l ON l.oid = oprleft JOIN pg_type r ON r.oid = oprright
$$;

-- A subquery with the key of each row that a table has now.
CREATE FUNCTION pg_temp.undo_present(rel regclass, expressions text[], predicate text = 'true')
RETURNS text LANGUAGE sql AS $$
  SELECT format('(SELECT tableoid AS rel, ctid AS at, %s FROM %s t WHERE %s)',
    pg_temp.undo_key(expressions), pg_temp.undo_table(rel), predicate)
$$;

-- A subquery with the key of each row that the script puts into a table, or changes back.
CREATE FUNCTION pg_temp.undo_restored(member regclass, expressions text[], predicate text = 'true')
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  target undo_tables := (SELECT t FROM undo_tables t JOIN undo_members m USING (stage)
    WHERE m.rel = member);
BEGIN
  IF target.stage IS NULL THEN
    RETURN format('(SELECT ctid AS id, %s FROM %s WHERE false)',
      pg_temp.undo_key(expressions), pg_temp.undo_table(member));
  END IF;
  RETURN format($q$(SELECT s.ctid AS id, k.* FROM %s s %s,
      LATERAL (SELECT %s FROM (SELECT %s) t WHERE %s AND %s) k WHERE s.action <> '--delete')$q$,
    target.stage,
    CASE WHEN EXISTS (SELECT FROM undo_columns WHERE stage = target.stage AND NOT is_always_known)
      THEN format('LEFT JOIN pg_temp.undo_found f ON f.stage = %L AND f.id = s.ctid
        LEFT JOIN %s t ON t.tableoid = f.rel AND t.ctid = f.at',
        target.stage, pg_temp.undo_table(target.rel)) END,
    pg_temp.undo_key(expressions),
    (SELECT string_agg(format('%s%s AS %I', restored, pg_temp.undo_collate(attcollation), name),
      ', ')
      FROM undo_cells WHERE stage = target.stage),
    predicate, coalesce(pg_get_partition_constraintdef(member), 'true'));
END $$;

-- Whether the script leaves alone the row of a subquery from undo_present.
CREATE FUNCTION pg_temp.undo_stays(alias text) RETURNS text LANGUAGE sql AS $$
  SELECT format('NOT EXISTS (SELECT FROM pg_temp.undo_found f WHERE f.at = %s.at AND f.rel = %1$s.rel)',
    alias)
$$;

-- Whether a row was written by the transaction with this xid, or by a later one.
CREATE FUNCTION pg_temp.undo_written_since(first_xid xid) RETURNS text LANGUAGE sql AS $$
  SELECT format('age(t.xmin) BETWEEN %s AND %s',
    age(pg_snapshot_xmax(pg_current_snapshot())::xid), age(first_xid))
$$;

-- The unique indexes and exclusion constraints.
CREATE TEMP VIEW undo_keys AS
  SELECT m.stage, m.rel, indexrelid::regclass AS name, indimmediate, indisprimary, k.*,
    coalesce(pg_get_expr(indpred, indrelid), 'true') AS predicate,
    pg_temp.undo_match(coalesce(conexclop, operators), collations, indnullsnotdistinct) AS matches,
    indisvalid AND conexclop IS NULL AND indpred IS NULL AND is_never_null AS names_rows
  FROM undo_members m JOIN undo_tables t USING (stage)
  JOIN pg_index ON indrelid = m.rel AND indisready AND (indisunique OR indisexclusion)
  JOIN pg_class i ON i.oid = indexrelid AND (m.rel = t.rel OR NOT i.relispartition)
  LEFT JOIN pg_constraint ON conindid = indexrelid AND conrelid = indrelid
    AND conexclop IS NOT NULL,
  LATERAL (
    SELECT array_agg(attnum ORDER BY place) AS numbers,
      array_agg(coalesce((pg_temp.undo_values(indrelid, ARRAY[attnum]))[1],
        pg_get_indexdef(indexrelid, place + 1, false)) ORDER BY place) AS expressions,
      array_agg(amopopr ORDER BY place) AS operators,
      array_agg(indcollation[place] ORDER BY place) AS collations,
      bool_and(coalesce(attnotnull, false)) AS is_never_null
    FROM generate_series(0, indnkeyatts - 1) place
    JOIN pg_opclass c ON c.oid = indclass[place]
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
    LEFT JOIN pg_amop ON amopfamily = opcfamily AND amopstrategy = 3
      AND amoplefttype = opcintype AND amoprighttype = opcintype) k;
`;
