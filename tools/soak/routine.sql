-- The tables that operations.ts works on.

CREATE SCHEMA partman;
CREATE EXTENSION pg_partman SCHEMA partman;
CREATE EXTENSION pg_repack;
CREATE EXTENSION IF NOT EXISTS postgis;
CREATE SCHEMA routine;
SET search_path = routine, public;

CREATE TABLE j (a int NOT NULL, b int NOT NULL);
CREATE UNIQUE INDEX ON j (a, b);
CREATE TABLE equal_rows (a int, note text);
CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, note text);
CREATE TABLE city (id int PRIMARY KEY, name text);
CREATE TABLE k (id int PRIMARY KEY, state int NOT NULL, note text);
CREATE TABLE plan (id serial PRIMARY KEY, born date, starts timestamp, ends timestamptz, cost numeric);
CREATE TABLE zone (id serial PRIMARY KEY, area geometry(Polygon, 4326));
CREATE TABLE doc (id serial PRIMARY KEY, n int, body text);
CREATE TABLE staging (id serial PRIMARY KEY, body text);
INSERT INTO deferred SELECT g, 'note' FROM generate_series(1, 100) g;
INSERT INTO city SELECT g, 'city ' || g FROM generate_series(1, 600) g;
INSERT INTO k SELECT g, g % 3, 'note' FROM generate_series(1, 100) g;
INSERT INTO doc (n, body) SELECT 0, soak.long_text() FROM generate_series(1, 200);
CREATE MATERIALIZED VIEW totals AS SELECT id % 50 AS bucket, sum(n), avg(n) FROM doc GROUP BY 1;
CREATE UNIQUE INDEX ON totals (bucket);

-- pg_partman drops the old partitions of one, which has its key on the parent.
CREATE TABLE event (id bigserial PRIMARY KEY, body text) PARTITION BY RANGE (id);
SELECT partman.create_parent('routine.event', 'id', 'native', '200', p_premake := 2);
-- It detaches those of another, which gets its key from a template.
CREATE TABLE reading (id bigserial, body text) PARTITION BY RANGE (id);
CREATE TABLE partman.reading_template (id bigint PRIMARY KEY, body text);
SELECT partman.create_parent('routine.reading', 'id', 'native', '200', p_premake := 2,
  p_template_table := 'partman.reading_template');
-- The third has no key.
CREATE TABLE hit (id bigserial, body text) PARTITION BY RANGE (id);
SELECT partman.create_parent('routine.hit', 'id', 'native', '200', p_premake := 2);
UPDATE partman.part_config SET retention = '1000', retention_keep_table = parent_table = 'routine.reading';
