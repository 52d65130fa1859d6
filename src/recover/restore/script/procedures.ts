// The temporary procedures that scripts call. They look up their own names only in `pg_catalog`.

const PLPGSQL = "LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp";

/** Those of every script. The guard comes before anything that changes the database. */
export const COMMON = String.raw`
-- If the script is cut short, this trigger fails the COMMIT that psql -1 would send.
CREATE TEMP TABLE restore_state (is_whole bool, skipped int) ON COMMIT DROP;
CREATE FUNCTION pg_temp.restore_guard() RETURNS trigger ${PLPGSQL} AS $$
BEGIN
  IF NOT (SELECT is_whole FROM restore_state) THEN
    RAISE 'The script was cut short, so nothing was changed';
  END IF;
  RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER restore_guard AFTER INSERT ON pg_temp.restore_state INITIALLY DEFERRED
  FOR EACH ROW EXECUTE FUNCTION pg_temp.restore_guard();
ALTER TABLE pg_temp.restore_state ENABLE ALWAYS TRIGGER restore_guard;
INSERT INTO pg_temp.restore_state VALUES (false, 0);

CREATE PROCEDURE pg_temp.restore_finish() ${PLPGSQL} AS $$
DECLARE total int;
BEGIN
  UPDATE restore_state SET is_whole = true RETURNING skipped INTO total;
  SET CONSTRAINTS ALL IMMEDIATE;
  IF total > 0 THEN
    RAISE WARNING 'The rows are back. Parts that are not, and are named above: %', total;
  END IF;
  EXECUTE (SELECT 'DROP ROUTINE ' || string_agg('pg_temp.' || proname, ', ') || ' CASCADE'
    FROM pg_proc WHERE pronamespace = pg_my_temp_schema() AND proname ~ '^restore_');
END $$;

CREATE PROCEDURE pg_temp.restore_skip(what text, reason text) ${PLPGSQL} AS $$
BEGIN
  UPDATE restore_state SET skipped = skipped + 1;
  RAISE WARNING '%', regexp_replace(format('Skipped, since %s: %s', reason, what),
    '[[:cntrl:]]+ *', ' ', 'g');
END $$;

-- Runs statements with the search path that their expressions were printed for.
CREATE PROCEDURE pg_temp.restore_run(statements text) LANGUAGE plpgsql
  SET search_path = pg_catalog, public, pg_temp AS $$ BEGIN EXECUTE statements; END $$;

-- A sequence that was there before only goes forward. ALTER keeps others from using it meanwhile,
-- and makes setval a part of this transaction.
CREATE PROCEDURE pg_temp.restore_set_sequence(name text, value bigint, is_called bool, is_new bool)
${PLPGSQL} AS $$
DECLARE
  step bigint := (SELECT seqincrement FROM pg_sequence WHERE seqrelid = to_regclass(name));
  is_behind bool := true;
  test text := format('SELECT (sign($1) * last_value::numeric, is_called) < (sign($1) * $2, $3) FROM %s',
    name);
BEGIN
  IF step IS NULL THEN
    CALL pg_temp.restore_skip('the value of sequence ' || name, 'that does not exist');
    RETURN;
  END IF;
  IF NOT is_new THEN
    EXECUTE test INTO is_behind USING step::numeric, value, is_called;
    IF NOT is_behind THEN RETURN; END IF;
    EXECUTE format('ALTER SEQUENCE %s INCREMENT %s', name, step);
    EXECUTE test INTO is_behind USING step::numeric, value, is_called;
  END IF;
  IF is_behind THEN PERFORM setval(name, value, is_called); END IF;
END $$;
`;

/** Those of the scripts that create tables. */
export const CREATING = String.raw`
CREATE PROCEDURE pg_temp.restore_require_absent(names text[], hint text) ${PLPGSQL} AS $$
DECLARE taken text := (SELECT n FROM unnest(names) n WHERE to_regclass(n) IS NOT NULL LIMIT 1);
BEGIN
  IF taken IS NOT NULL THEN
    RAISE 'Nothing was changed, since % exists', taken USING HINT = hint;
  END IF;
END $$;

CREATE FUNCTION pg_temp.restore_find(kind text, name text) RETURNS oid LANGUAGE plpgsql
  SET search_path = pg_catalog, public, pg_temp AS $$
BEGIN
  RETURN CASE kind
    WHEN 'SCHEMA' THEN to_regnamespace(name)::oid
    WHEN 'TYPE' THEN to_regtype(name)::oid
    WHEN 'COLLATION' THEN to_regcollation(name)::oid
    WHEN 'FUNCTION' THEN to_regprocedure(name)::oid
    WHEN 'EXTENSION' THEN (SELECT oid FROM pg_extension WHERE extname = name)
    ELSE to_regclass(name)::oid END;
EXCEPTION WHEN undefined_object OR invalid_schema_name THEN RETURN NULL;
END $$;

CREATE FUNCTION pg_temp.restore_can_inherit(child text, parents text[]) RETURNS bool ${PLPGSQL} AS $$
DECLARE lost text := (SELECT n FROM unnest(parents) n WHERE to_regclass(n) IS NULL LIMIT 1);
BEGIN
  IF lost IS NOT NULL THEN
    CALL pg_temp.restore_skip('the inheritance of ' || child, lost || ' does not exist');
  END IF;
  RETURN lost IS NULL;
END $$;

-- For statements that need what may be gone, such as a role. The rows come back without them.
-- A fault that another run may not meet, such as a lock or a full disk, still ends the script.
CREATE PROCEDURE pg_temp.restore_try(statements text, as_role text DEFAULT NULL) ${PLPGSQL} AS $$
BEGIN
  CALL pg_temp.restore_run(CASE WHEN as_role IS NULL THEN statements ELSE
    format('SET LOCAL ROLE %I; %s SET LOCAL role = %L', as_role, statements, current_setting('role')) END);
EXCEPTION
  WHEN lock_not_available OR transaction_rollback OR insufficient_resources OR io_error THEN RAISE;
  WHEN OTHERS THEN CALL pg_temp.restore_skip(statements, SQLERRM);
END $$;

-- Takes back what default privileges have granted on a new object, and gives it its owner.
CREATE PROCEDURE pg_temp.restore_own(kind text, name text, owner text) ${PLPGSQL} AS $$
DECLARE
  object oid := pg_temp.restore_find(kind, name);
  acl aclitem[];
  holder oid;
  role oid;
BEGIN
  CASE kind
    WHEN 'SCHEMA' THEN SELECT nspacl, nspowner INTO acl, holder FROM pg_namespace WHERE oid = object;
    WHEN 'TYPE' THEN SELECT typacl, typowner INTO acl, holder FROM pg_type WHERE oid = object;
    WHEN 'FUNCTION' THEN SELECT proacl, proowner INTO acl, holder FROM pg_proc WHERE oid = object;
    ELSE SELECT relacl, relowner INTO acl, holder FROM pg_class WHERE oid = object;
  END CASE;
  IF acl IS NOT NULL THEN
    FOR role IN SELECT DISTINCT grantee FROM aclexplode(acl) LOOP
      CALL pg_temp.restore_run(format('REVOKE ALL ON %s %s FROM %s', kind, name,
        CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END));
    END LOOP;
    CALL pg_temp.restore_run(format('GRANT ALL ON %s %s TO %s%s', kind, name,
      CASE WHEN kind IN ('TYPE', 'FUNCTION') THEN 'PUBLIC, ' END, holder::regrole));
  END IF;
  IF owner <> pg_get_userbyid(holder) THEN
    CALL pg_temp.restore_try(format('ALTER %s %s OWNER TO %I;', kind, name, owner));
  END IF;
END $$;

CREATE PROCEDURE pg_temp.restore_use_tablespace(name text) ${PLPGSQL} AS $$
DECLARE wanted oid := (SELECT oid FROM pg_tablespace WHERE spcname = name);
BEGIN
  IF wanted IS NULL THEN
    CALL pg_temp.restore_skip(format('TABLESPACE %I', name), 'that does not exist');
  ELSIF wanted <> (SELECT dattablespace FROM pg_database WHERE datname = current_database()) THEN
    PERFORM set_config('default_tablespace', name, true);
  END IF;
END $$;

-- Adds a constraint unless the table has it. If rows break it, it holds for new rows only.
CREATE PROCEDURE pg_temp.restore_add_constraint(rel text, name text, rule text,
  refers_to text DEFAULT NULL, is_inherited bool DEFAULT false, then_run text DEFAULT '') ${PLPGSQL} AS $$
DECLARE
  statement text := format('ALTER TABLE %s ADD CONSTRAINT %I %s', rel, name, rule);
  detail text;
BEGIN
  IF EXISTS (SELECT FROM pg_constraint WHERE conrelid = to_regclass(rel) AND conname = name
    AND confrelid = coalesce(to_regclass(refers_to), 0) AND (contype = 'f' OR is_inherited))
  THEN RETURN; END IF;
  CALL pg_temp.restore_run(format('%s; %s', statement, then_run));
EXCEPTION
  WHEN lock_not_available OR transaction_rollback OR insufficient_resources OR io_error THEN RAISE;
  WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    IF SQLSTATE LIKE '23%' THEN
      CALL pg_temp.restore_skip(format('ALTER TABLE %s VALIDATE CONSTRAINT %I;', rel, name),
        SQLERRM || coalesce(' (' || nullif(detail, '') || ')', ''));
      CALL pg_temp.restore_try(format('%s NOT VALID; %s', statement, then_run));
    ELSE
      CALL pg_temp.restore_skip(statement || ';', SQLERRM);
    END IF;
END $$;
`;

/** Those of the script for `--data-only`. */
export const FILLING = String.raw`
CREATE TEMP TABLE restore_tables (stage regclass, rel regclass) ON COMMIT DROP;

CREATE PROCEDURE pg_temp.restore_require_present(name text) ${PLPGSQL} AS $$
BEGIN
  IF to_regclass(name) IS NULL THEN
    RAISE 'Nothing was changed, since % does not exist', name
      USING HINT = 'Run walsieve restore without --data-only, and the script creates it.';
  END IF;
END $$;

-- A table may have gained columns. Any other change could alter the values on their way in.
CREATE PROCEDURE pg_temp.restore_require_columns(stage regclass, rel regclass) ${PLPGSQL} AS $$
DECLARE changed text := (
  SELECT format('%I %s', attname, format_type(atttypid, atttypmod)) FROM pg_attribute s
  WHERE attrelid = stage AND attnum > 0 AND NOT EXISTS (SELECT FROM pg_attribute t
    WHERE t.attrelid = rel AND (t.attname, t.atttypid, t.atttypmod) = (s.attname, s.atttypid, s.atttypmod))
  LIMIT 1);
BEGIN
  IF changed IS NOT NULL THEN
    RAISE 'Nothing was changed, since % no longer has the column %', rel, changed
      USING HINT = 'Run walsieve restore with --into SCHEMA, and insert the rows from that copy.';
  END IF;
END $$;

CREATE PROCEDURE pg_temp.restore_stage(stage regclass, rel regclass) ${PLPGSQL} AS $$
BEGIN
  CALL pg_temp.restore_require_columns(stage, rel);
  INSERT INTO restore_tables VALUES (stage, rel);
END $$;

-- One statement fills all tables. The server checks foreign keys at its end, so neither the order of
-- the tables nor a cycle matters. What triggers and rules once did must not happen again.
CREATE PROCEDURE pg_temp.restore_insert(allow_equal_rows bool) ${PLPGSQL} AS $$
DECLARE
  target record;
  item record;
  steps text[];
  resumptions text[] := '{}';
  has_equal_rows bool;
  detail text;
BEGIN
  FOR target IN
    SELECT t.*, CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END || rel AS own_rows
    FROM restore_tables t JOIN pg_class c ON c.oid = rel ORDER BY rel
  LOOP
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', target.own_rows);
    CALL pg_temp.restore_require_columns(target.stage, target.rel);
    SELECT string_agg(quote_ident(s.attname), ', ' ORDER BY s.attnum) AS names INTO item
    FROM pg_attribute s JOIN pg_attribute t USING (attname)
    WHERE s.attrelid = target.stage AND s.attnum > 0 AND t.attrelid = target.rel AND t.attgenerated = '';
    steps := steps || format('step_%s AS (INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM %s)',
      target.stage::oid, target.rel, '(' || item.names || ')', item.names, target.stage);
    -- With no key, this is what keeps a second run from adding the rows again.
    CONTINUE WHEN allow_equal_rows
      OR EXISTS (SELECT FROM pg_index WHERE indrelid = target.rel AND indisprimary);
    EXECUTE format('SELECT EXISTS (SELECT FROM %s) AND EXISTS (SELECT ROW(%s)::text FROM %1$s
      INTERSECT SELECT ROW(%2$s)::text FROM %3$s)', target.own_rows, item.names, target.stage)
      INTO has_equal_rows;
    IF has_equal_rows THEN
      RAISE 'Nothing was changed, since % has some of these rows already', target.rel
        USING HINT = 'To add them all the same, set allow_equal_rows at the end of the script. To '
          'choose among them, run walsieve restore with --into SCHEMA.';
    END IF;
  END LOOP;
  FOR item IN
    WITH members AS (SELECT rel FROM restore_tables
      UNION SELECT relid FROM restore_tables, pg_partition_tree(rel))
    SELECT rel, format('TRIGGER %I', tgname) AS name, tgenabled AS mode
    FROM members JOIN pg_trigger ON tgrelid = rel AND NOT tgisinternal AND tgenabled <> 'D'
    UNION ALL SELECT rel, format('RULE %I', rulename), ev_enabled
    FROM members JOIN pg_rewrite ON ev_class = rel AND ev_enabled <> 'D'
  LOOP
    EXECUTE format('ALTER TABLE ONLY %s DISABLE %s', item.rel, item.name);
    resumptions := resumptions || format('ALTER TABLE ONLY %s ENABLE %s %s', item.rel,
      CASE item.mode WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, item.name);
  END LOOP;
  IF current_setting('session_replication_role') = 'replica' THEN
    SET LOCAL session_replication_role = origin;
  END IF;
  CALL pg_temp.restore_run(format('WITH %s SELECT', array_to_string(steps, ', ')));
  -- A table with deferred checks pending cannot be altered. Running them uses up the guard too.
  UPDATE restore_state SET is_whole = true;
  SET CONSTRAINTS ALL IMMEDIATE;
  SET CONSTRAINTS pg_temp.restore_guard DEFERRED;
  DELETE FROM restore_state;
  INSERT INTO restore_state VALUES (false, 0);
  CALL pg_temp.restore_run(array_to_string(resumptions, '; '));
EXCEPTION WHEN integrity_constraint_violation THEN
  GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
  RAISE 'Nothing was changed: %', SQLERRM USING ERRCODE = SQLSTATE, DETAIL = detail,
    HINT = CASE SQLSTATE WHEN '23503' THEN 'Add the table that it refers to with --table. Or run'
      WHEN '23505' THEN 'The table has rows in their place. Run' ELSE 'Run' END
      || ' walsieve restore with --into SCHEMA, and insert the rows that you want from that copy.';
END $$;
`;
