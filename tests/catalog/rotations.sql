-- Every way of giving a relation a new file, with rows written after each. `put` writes a marker
-- that stays in the heap and a value that goes to TOAST. `ddl` writes most catalogs.
CREATE FUNCTION put(t regclass) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  EXECUTE format($q$INSERT INTO %s (note, body) SELECT 'CANARY_IN' || '_THE_MINE123',
    (SELECT string_agg(md5(g || '.' || h), '') FROM generate_series(1, 150) h)
    FROM generate_series(1, 4) g$q$, t);
END $$;
CREATE SEQUENCE names;
CREATE FUNCTION ddl() RETURNS void LANGUAGE plpgsql AS $$
DECLARE s text := 's' || nextval('names');
BEGIN
  EXECUTE format('CREATE SCHEMA %1$s; CREATE TYPE %1$s.e AS ENUM (''a'');
    CREATE TABLE %1$s.t (id serial PRIMARY KEY, note text, body text, e %1$s.e);
    CREATE VIEW %1$s.v AS SELECT %2$L::text; CREATE ROLE %1$s;
    CREATE FUNCTION %1$s.f() RETURNS text LANGUAGE sql AS $f$ SELECT %2$L $f$',
    s, (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 200) g));
  PERFORM put((s || '.t')::regclass);
END $$;
CREATE TABLE u (id serial PRIMARY KEY, note varchar(50), body text);
CREATE INDEX u_note ON u (note);
SELECT put('u'), ddl();

VACUUM FULL pg_proc; SELECT ddl();
VACUUM FULL pg_namespace; SELECT ddl();
VACUUM FULL pg_class; SELECT ddl();
VACUUM FULL pg_database; ALTER DATABASE postgres CONNECTION LIMIT 50;
VACUUM FULL pg_toast.pg_toast_2618; SELECT ddl();
VACUUM FULL pg_toast.pg_toast_1255; SELECT ddl();
CLUSTER pg_type USING pg_type_oid_index; SELECT ddl();
CLUSTER pg_index USING pg_index_indexrelid_index; SELECT ddl();
VACUUM FULL pg_authid; SELECT ddl();
REINDEX INDEX pg_class_oid_index; SELECT ddl();
REINDEX INDEX pg_namespace_oid_index; SELECT ddl();
CHECKPOINT; REINDEX INDEX pg_namespace_oid_index; SELECT ddl();
REINDEX SYSTEM postgres; SELECT ddl();
SET allow_system_table_mods = on;
SELECT lo_from_bytea(0, 'first');
TRUNCATE pg_largeobject; SELECT lo_from_bytea(0, 'second');
ALTER TABLE pg_largeobject SET TABLESPACE ts; SELECT lo_from_bytea(0, 'third');
ALTER TABLE pg_namespace SET TABLESPACE ts; SELECT ddl();
ALTER TABLE pg_index SET TABLESPACE ts; SELECT ddl();
ALTER TABLE pg_index SET TABLESPACE pg_default; ALTER TABLE pg_namespace SET TABLESPACE pg_default;
ALTER TABLE pg_largeobject SET TABLESPACE pg_default;
RESET allow_system_table_mods;

-- In savepoints, aborted and prepared. PostgreSQL refuses the first and last for a mapped catalog.
\set ON_ERROR_STOP off
BEGIN; SAVEPOINT a; REINDEX INDEX pg_class_oid_index; ROLLBACK TO a; SELECT ddl(); COMMIT;
BEGIN; CLUSTER pg_proc USING pg_proc_oid_index; SELECT ddl(); PREPARE TRANSACTION 'refused';
\set ON_ERROR_STOP on
BEGIN; REINDEX TABLE pg_namespace; SAVEPOINT a; REINDEX TABLE pg_namespace; SELECT ddl(); COMMIT;
BEGIN; SAVEPOINT a; CLUSTER pg_namespace USING pg_namespace_oid_index; SELECT ddl();
  ROLLBACK TO a; SELECT ddl(); COMMIT;
BEGIN; CLUSTER pg_class USING pg_class_oid_index; SELECT ddl(); ROLLBACK; SELECT ddl();
BEGIN; CLUSTER pg_enum USING pg_enum_oid_index; SELECT ddl(); PREPARE TRANSACTION 'p';
CHECKPOINT; COMMIT PREPARED 'p'; SELECT ddl();
BEGIN; CLUSTER pg_rewrite USING pg_rewrite_oid_index; SELECT ddl(); PREPARE TRANSACTION 'p';
ROLLBACK PREPARED 'p'; SELECT ddl();

-- User tables and their TOAST.
VACUUM FULL u; SELECT put('u');
CLUSTER u USING u_pkey; SELECT put('u');
ALTER TABLE u ALTER id TYPE bigint; SELECT put('u');
ALTER TABLE u ALTER note TYPE varchar(90); SELECT put('u');
ALTER TABLE u SET UNLOGGED; SELECT put('u');
ALTER TABLE u SET LOGGED; SELECT put('u');
BEGIN; TRUNCATE u; SELECT put('u'); TRUNCATE u; SELECT put('u'); COMMIT;
BEGIN; TRUNCATE u; SELECT put('u'); ROLLBACK;
REINDEX TABLE CONCURRENTLY u; SELECT put('u');
SELECT format('REINDEX TABLE CONCURRENTLY %s', reltoastrelid::regclass),
  format('VACUUM FULL %s', reltoastrelid::regclass) FROM pg_class WHERE relname = 'u' \gexec
SELECT put('u');
ALTER TABLE u SET TABLESPACE ts; ALTER INDEX u_note SET TABLESPACE ts; SELECT put('u');
BEGIN; ALTER TABLE u SET TABLESPACE pg_default; SAVEPOINT a; ALTER TABLE u SET TABLESPACE ts;
  SELECT put('u'); COMMIT;
CREATE TABLE hollow (note text, body text);
BEGIN; ALTER TABLE hollow SET TABLESPACE ts; ALTER TABLE u SET TABLESPACE pg_default;
  SELECT put('hollow'); COMMIT;
ALTER TABLE ALL IN TABLESPACE ts SET TABLESPACE pg_default;
CREATE MATERIALIZED VIEW m AS SELECT note, body || '' AS body FROM u; REFRESH MATERIALIZED VIEW m;
BEGIN; CREATE TABLE late (n int); ALTER TABLE late ADD note text, ADD body text;
  SELECT put('late'); COMMIT;
CREATE TEMP TABLE scrap (note text, body text); SELECT put('scrap'); DROP TABLE scrap;
DELETE FROM u WHERE id % 2 = 0; VACUUM u; DELETE FROM late; VACUUM late; DROP TABLE hollow;

-- Transactions that build both kinds of file, with locks that are held already.
BEGIN; REINDEX INDEX pg_class_oid_index; CREATE INDEX ON u (note); REINDEX INDEX pg_class_oid_index;
  COMMIT;
BEGIN; CLUSTER pg_class USING pg_class_oid_index; SELECT ddl();
  CLUSTER pg_class USING pg_class_oid_index; SELECT ddl(); COMMIT;
BEGIN; LOCK u; REINDEX INDEX pg_class_oid_index; ALTER TABLE u SET TABLESPACE ts; COMMIT;
BEGIN; LOCK u; REINDEX INDEX pg_enum_oid_index; ALTER TABLE u SET TABLESPACE pg_default; COMMIT;
ALTER TABLE u SET TABLESPACE ts;

-- Databases from a template whose catalogs have all moved.
\c template1
CREATE DATABASE copied TEMPLATE postgres STRATEGY file_copy;
CREATE DATABASE logged TEMPLATE postgres STRATEGY wal_log TABLESPACE other;
ALTER DATABASE copied SET TABLESPACE other;
ALTER DATABASE logged SET TABLESPACE pg_default;
\c copied
SELECT put('u'), ddl(); VACUUM FULL pg_class; SELECT ddl();
\c logged
SELECT setval('names', 100); SELECT put('u'), ddl(); REINDEX TABLE pg_attribute; SELECT ddl();
\c postgres
SELECT setval('names', 200);
CREATE DATABASE brief TEMPLATE copied STRATEGY wal_log; DROP DATABASE brief;
