// The part of every script that does the work. All of it is one call, so that a script which is
// cut short cannot leave half of it for a later COMMIT.

export const APPLY = String.raw`
-- A table must be as it was at the end of the WAL, and its rows must all have been staged.
CREATE PROCEDURE pg_temp.undo_check_table(target undo_tables) LANGUAGE plpgsql AS $$
DECLARE
  lacking text := (
    SELECT string_agg(privilege, ', ')
      FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
    WHERE NOT has_table_privilege(target.rel, privilege));
  expected bigint := target.inserts + target.updates + target.deletes;
  staged bigint;
BEGIN
  CALL pg_temp.undo_check_definition(target);
  IF lacking IS NOT NULL THEN
    RAISE 'The script needs % on %', lacking, target.rel USING HINT = format(
      'Run it as the table''s owner, or GRANT %s ON %s TO %I', lacking, target.rel, current_user);
  END IF;
  EXECUTE format('ANALYZE %s', target.stage);
  EXECUTE format('SELECT count(*) FROM %s', target.stage) INTO staged;
  IF staged <> expected THEN
    RAISE 'Expected % staged rows for %, found %', expected, target.rel, staged
      USING HINT = 'If you took rows out of the script, lower their count in undo_tables too.';
  END IF;
END $$;

CREATE PROCEDURE pg_temp.undo_check_definition(target undo_tables) LANGUAGE plpgsql AS $$
DECLARE label text := format('%I.%I', target.schema_name, target.table_name);
BEGIN
  IF to_regclass(label) IS DISTINCT FROM target.rel
  OR pg_partition_root(target.rel) <> target.rel
  OR EXISTS (
    SELECT FROM (SELECT * FROM undo_columns WHERE stage = target.stage) c
    FULL JOIN (SELECT * FROM pg_attribute WHERE attrelid = target.rel AND attnum > 0
      AND NOT attisdropped AND attgenerated <> 'v') a ON attnum = number
    WHERE (attname::text, atttypid, atttypmod) IS DISTINCT FROM (name, type, modifier))
  THEN
    RAISE 'Table % is not defined as it was where the WAL ended', label
      USING HINT = 'Run walsieve undo again, with the WAL up to now.';
  END IF;
END $$;

-- Others can go on reading. They cannot write, or add a reference to one of these rows. Each attempt
-- is short, so that it neither keeps writers queueing nor makes one the victim of a deadlock.
CREATE PROCEDURE pg_temp.undo_lock(patience interval) LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
  deadline timestamptz := clock_timestamp() + patience;
  attempt int := (SELECT least(setting::int, 1000) / 2 FROM pg_settings WHERE name = 'deadlock_timeout');
  target undo_tables;
BEGIN
  -- This mode stops no writer. Autovacuum gives way to it, but only after a long wait.
  PERFORM set_config('lock_timeout', (1 + 1000 * extract(epoch FROM patience))::int::text, true);
  FOR target IN SELECT * FROM undo_tables ORDER BY rel LOOP
    EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', pg_temp.undo_table(target.rel));
  END LOOP;
  PERFORM set_config('lock_timeout', greatest(10, attempt / (SELECT count(*) FROM undo_tables))::text, true);
  LOOP
    BEGIN
      FOR target IN SELECT * FROM undo_tables ORDER BY rel LOOP
        EXECUTE format('LOCK TABLE %s IN EXCLUSIVE MODE', pg_temp.undo_table(target.rel));
      END LOOP;
      RETURN;
    EXCEPTION WHEN lock_not_available THEN
      IF clock_timestamp() > deadline THEN
        RAISE 'Could not lock % within %', target.rel, patience
          USING HINT = 'End the transactions that hold it in pg_locks, and run the script again.';
      END IF;
    END;
    PERFORM pg_sleep(random() / 4);
  END LOOP;
END $$;

-- What triggers and rules did is in the WAL as rows, so they must not act again.
CREATE PROCEDURE pg_temp.undo_pause_triggers(rel regclass, with_row_triggers bool)
LANGUAGE plpgsql AS $$
DECLARE item record;
BEGIN
  FOR item IN
    SELECT format('TRIGGER %I', tgname) AS name, tgenabled AS mode FROM pg_trigger
    WHERE tgrelid = rel AND NOT tgisinternal AND (with_row_triggers OR tgtype & 1 = 0)
    UNION ALL SELECT format('RULE %I', rulename), ev_enabled FROM pg_rewrite WHERE ev_class = rel
  LOOP
    CONTINUE WHEN item.mode = 'D';
    CALL pg_temp.undo_pause(rel, 'DISABLE ' || item.name,
      'ENABLE ' || CASE item.mode WHEN 'A' THEN 'ALWAYS ' WHEN 'R' THEN 'REPLICA ' ELSE '' END
        || item.name);
  END LOOP;
END $$;

-- Deletes, then updates, then inserts, for all tables in one statement. The server checks foreign keys
-- at the end of that, so the order of the tables does not matter, and neither do cycles. A step counts
-- the rows of the steps before it only to make them run first.
CREATE PROCEDURE pg_temp.undo_apply() LANGUAGE plpgsql AS $$
DECLARE
  target record;
  steps text[];
BEGIN
  FOR target IN
    SELECT t.*, c.*, row_number() OVER (ORDER BY stage) AS n FROM undo_tables t, LATERAL (
      SELECT '(' || string_agg(quote_ident(name), ', ' ORDER BY number)
        || ') OVERRIDING SYSTEM VALUE' AS names,
        string_agg('s.old_' || number, ', ' ORDER BY number) AS staged,
        string_agg(restored, ', ' ORDER BY number) AS restored,
        string_agg(format('%I = %s', name, restored), ', ') FILTER (WHERE attidentity <> 'a')
          AS assignments
      FROM undo_cells WHERE stage = t.stage AND NOT is_generated) c
  LOOP
    IF target.assignments IS NULL THEN
      UPDATE undo_found SET is_replaced = true WHERE stage = target.stage;
    END IF;
    steps := steps || format($q$
      found_%1$s AS NOT MATERIALIZED (
        SELECT s.*, f.rel, f.at AS place, f.is_replaced
        FROM pg_temp.undo_found f JOIN %2$s s ON f.stage = %2$L AND s.ctid = f.id),
      deleted_%1$s AS (%4$s),
      updated_%1$s AS (%5$s),
      inserted_%1$s AS (
        INSERT INTO %3$s %6$s
        SELECT * FROM (
          SELECT %7$s FROM %2$s s WHERE s.action = '--insert'
          UNION ALL SELECT %8$s FROM found_%1$s s
          JOIN %9$s t ON t.tableoid = s.rel AND t.ctid = s.place
          WHERE s.action = '--update' AND s.is_replaced) s
        WHERE (SELECT count(*) FROM deleted_%1$s) + (SELECT count(*) FROM updated_%1$s) >= 0)$q$,
      target.n, target.stage, target.rel,
      CASE WHEN target.updates + target.deletes = 0 THEN 'SELECT WHERE false' ELSE format($q$
        DELETE FROM %s t USING found_%s s
        WHERE t.tableoid = s.rel AND t.ctid = s.place AND (s.action = '--delete' OR s.is_replaced)
        RETURNING 1$q$, pg_temp.undo_table(target.rel), target.n) END,
      CASE WHEN target.updates = 0 OR target.assignments IS NULL THEN 'SELECT WHERE false'
      ELSE format($q$
        UPDATE %s t SET %s FROM found_%s s
        WHERE t.tableoid = s.rel AND t.ctid = s.place AND s.action = '--update'
          AND NOT s.is_replaced AND (SELECT count(*) FROM deleted_%3$s) >= 0
        RETURNING 1$q$, pg_temp.undo_table(target.rel), target.assignments, target.n) END,
      target.names, target.staged, target.restored, pg_temp.undo_table(target.rel));
  END LOOP;
  PERFORM pg_temp.undo_run(format('WITH %s SELECT', array_to_string(steps, ',')));
END $$;

CREATE PROCEDURE pg_temp.undo_report(skip_conflicts bool, name_at_most int) LANGUAGE plpgsql AS $$
DECLARE
  total bigint := (SELECT count(*) FROM undo_conflicts);
  item record;
BEGIN
  FOR item IN SELECT * FROM undo_conflicts JOIN undo_tables USING (stage) LIMIT name_at_most LOOP
    RAISE WARNING '%', regexp_replace(format('Row %s of %s %s', item.label, item.rel, item.reason),
      '[[:cntrl:]]', '?', 'g');
  END LOOP;
  IF total > name_at_most THEN
    RAISE WARNING 'Conflicts not named: %. Raise name_at_most at the end of the script',
      total - name_at_most;
  END IF;
  IF total > 0 AND NOT skip_conflicts THEN
    RAISE 'Nothing was changed. Rows in conflict: %', total
      USING HINT = 'If the script has not run before, pass --skip-conflicts to undo the other rows, '
        'or set skip_conflicts at the end of the script.';
  END IF;
  FOR item IN
    SELECT *, (SELECT count(*) FROM undo_conflicts c WHERE c.stage = t.stage) AS skipped
    FROM undo_tables t
  LOOP
    RAISE NOTICE '%: rows to undo: %, skipped: %',
      regexp_replace(item.rel::text, '[[:cntrl:]]', '?', 'g'),
      item.inserts + item.updates + item.deletes - item.skipped, item.skipped;
  END LOOP;
END $$;

CREATE PROCEDURE pg_temp.undo(last_xid xid, skip_conflicts bool, name_at_most int,
  lock_patience interval)
LANGUAGE plpgsql AS $$
DECLARE
  target undo_tables;
  item record;
  conflicts bigint;
  hazard text;
BEGIN
  FOR target IN SELECT * FROM undo_tables LOOP CALL pg_temp.undo_check_table(target); END LOOP;
  CALL pg_temp.undo_lock(lock_patience);
  FOR target IN SELECT * FROM undo_tables LOOP CALL pg_temp.undo_check_definition(target); END LOOP;
  FOR item IN SELECT rel FROM undo_members LOOP
    CALL pg_temp.undo_pause_triggers(item.rel, with_row_triggers => true);
  END LOOP;
  FOR target IN SELECT * FROM undo_tables LOOP
    CALL pg_temp.undo_fill_defaults(target);
    CALL pg_temp.undo_find(target, last_xid);
  END LOOP;
  ANALYZE undo_found;
  IF skip_conflicts THEN CALL pg_temp.undo_check_constraints(); END IF;

  -- A row that is skipped stays as it is, which may keep others from going back.
  LOOP
    conflicts := (SELECT count(*) FROM undo_conflicts);
    FOR target IN SELECT * FROM undo_tables WHERE inserts + updates > 0 LOOP
      CALL pg_temp.undo_check_keys(target, skip_conflicts);
    END LOOP;
    hazard := pg_temp.undo_check_foreign_keys();
    EXIT WHEN NOT skip_conflicts OR conflicts = (SELECT count(*) FROM undo_conflicts);
  END LOOP;
  CALL pg_temp.undo_report(skip_conflicts, name_at_most);

  IF hazard IS NOT NULL THEN
    IF NOT has_parameter_privilege('session_replication_role', 'SET') THEN
      RAISE 'Keys go back from one row to another, so the action of % must be turned off', hazard
        USING HINT = format('Run the script as a superuser, or '
          'GRANT SET ON PARAMETER session_replication_role TO %I', current_user);
    END IF;
    -- The checks above have shown that every foreign key will hold.
    SET LOCAL session_replication_role = replica;
  ELSIF current_setting('session_replication_role') = 'replica' THEN
    SET LOCAL session_replication_role = origin;
  END IF;
  SET CONSTRAINTS ALL IMMEDIATE;
  CALL pg_temp.undo_apply();

  FOR item IN SELECT statement FROM undo_resume LOOP EXECUTE item.statement; END LOOP;
  -- The tables drop at the commit, with the views. This leaves the session as it was.
  SET LOCAL client_min_messages = warning;
  EXECUTE (SELECT 'DROP ROUTINE ' || string_agg('pg_temp.' || proname, ', ') || ' CASCADE'
    FROM pg_proc WHERE pronamespace = pg_my_temp_schema() AND proname ~ '^undo(_|$)');
END $$;
`;
