-- Random writes to any table, from what the catalog says of it. A write that is refused is rolled back.

CREATE SCHEMA soak;

-- Text that is stored out of line.
CREATE FUNCTION soak.long_text() RETURNS text LANGUAGE sql AS $$
  SELECT string_agg(md5(random()::text), ' ') FROM generate_series(1, 300)
$$;

-- An expression for a random value of a column.
CREATE FUNCTION soak.value_of(a pg_attribute) RETURNS text LANGUAGE sql AS $$
  SELECT format('(%s)::%s', CASE
    WHEN NOT a.attnotnull AND random() < 0.1 THEN 'NULL'
    WHEN typname = 'text' AND random() < 0.1 THEN 'soak.long_text()'
    WHEN typcategory = 'S' THEN $v$'é' || left(md5(random()::text), 8)$v$
    WHEN typname IN ('date', 'timestamp', 'timestamptz') AND random() < 0.01 THEN
      quote_literal((ARRAY['infinity', '-infinity', '0001-01-01', '1899-12-30'])[1 + floor(random() * 4)])
    WHEN typcategory = 'D' THEN $v$timestamptz '2022-01-02' + random() * interval '200 days'$v$
    WHEN typname IN ('int4', 'int8') THEN 'random() * 1e6'
    WHEN typcategory = 'N' THEN 'random() * 99'
    WHEN typcategory = 'B' THEN 'random() < 0.5'
    WHEN typcategory = 'E' THEN
      (SELECT quote_literal(enumlabel) FROM pg_enum WHERE enumtypid = t.oid ORDER BY random() LIMIT 1)
    WHEN typname = 'uuid' THEN 'gen_random_uuid()'
    WHEN typname = 'inet' THEN $v$inet '10.0.0.0' + (random() * 1e6)::int$v$
    WHEN typname IN ('json', 'jsonb') THEN $v$json_build_object('n', random())$v$
    WHEN typname = 'bytea' THEN 'sha256(random()::text::bytea)'
    WHEN typname = '_text' THEN 'ARRAY[md5(random()::text), NULL]'
    WHEN typname = 'tsvector' THEN 'md5(random()::text)'
    WHEN typname = 'geometry' THEN
      'ST_Buffer(ST_Point(random(), random(), 4326), 1, 1 + (random() ^ 4 * 300)::int)'
    ELSE 'NULL'
  END, format_type(a.atttypid, a.atttypmod))
  FROM pg_type t WHERE t.oid = a.atttypid
$$;

CREATE VIEW soak.tables AS
  SELECT c.oid::regclass AS name, relkind FROM pg_class c
  WHERE relnamespace::regnamespace::text IN ('public', 'routine') AND relkind IN ('r', 'p')
    AND NOT relispartition AND relname !~ '^(pgbench_|django_migrations$|spatial_ref_sys$)';

-- The columns of a foreign key come from a row of the table that it refers to.
CREATE FUNCTION soak.insert_into(target regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE statement text;
BEGIN
  SELECT format('INSERT INTO %s (%s) SELECT %s FROM (SELECT) one %s', target,
    string_agg(quote_ident(attname), ', '), string_agg(coalesce(referred, soak.value_of(a)), ', '),
    (SELECT string_agg(format(
      'LEFT JOIN (SELECT * FROM (TABLE %s LIMIT 300) t ORDER BY random() LIMIT 1) f%s ON true',
      confrelid::regclass, oid), ' ') FROM pg_constraint WHERE conrelid = target AND contype = 'f'))
  INTO statement
  FROM pg_attribute a LEFT JOIN LATERAL (
    SELECT format('f%s.%I', k.oid, f.attname) AS referred
    FROM pg_constraint k JOIN pg_attribute f ON f.attrelid = confrelid
    WHERE conrelid = target AND f.attnum = confkey[array_position(conkey, a.attnum)] LIMIT 1
  ) keys ON true
  WHERE attrelid = target AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    AND pg_get_serial_sequence(target::text, attname) IS NULL;
  EXECUTE statement;
EXCEPTION WHEN OTHERS THEN NULL;
END $$;

CREATE FUNCTION soak.write() RETURNS void LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
DECLARE
  target regclass := (SELECT name FROM soak.tables ORDER BY random() LIMIT 1);
  rows text := format('ctid = ANY (ARRAY(SELECT ctid FROM (SELECT ctid FROM %s LIMIT 300) t
    ORDER BY random() LIMIT %s))', target, 1 + floor(random() * 3));
  choice float := random();
BEGIN
  IF choice < 0.4 THEN PERFORM soak.insert_into(target);
  ELSIF choice < 0.5 THEN EXECUTE format('DELETE FROM %s WHERE %s', target, rows);
  ELSE EXECUTE (
    SELECT format('UPDATE %s SET %I = %s WHERE %s', target, attname, soak.value_of(a), rows)
    FROM pg_attribute a WHERE attrelid = target AND attnum > 0 AND NOT attisdropped
    ORDER BY random() LIMIT 1);
  END IF;
EXCEPTION WHEN OTHERS THEN NULL;
END $$;

-- Tries so many inserts into each table that is empty. Later passes find rows for foreign keys.
CREATE PROCEDURE soak.fill(rows int) LANGUAGE plpgsql AS $$
DECLARE target regclass; is_empty bool;
BEGIN
  FOR pass IN 1..4 LOOP
    FOR target IN SELECT name FROM soak.tables LOOP
      FOR attempt IN 1..rows LOOP
        IF attempt IN (1, 5) THEN
          EXECUTE format('SELECT NOT EXISTS (TABLE %s)', target) INTO is_empty;
          EXIT WHEN is_empty = (attempt = 5);
        END IF;
        PERFORM soak.insert_into(target);
      END LOOP;
      COMMIT;
    END LOOP;
  END LOOP;
END $$;
