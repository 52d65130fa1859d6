-- One of nearly everything that a table can have. Every table here is restored exactly.
CREATE SCHEMA app AUTHORIZATION alice;
COMMENT ON SCHEMA app IS 'the shop';
GRANT USAGE ON SCHEMA app TO bob, "odd ""role"" =/,";
CREATE SCHEMA ext;
CREATE EXTENSION btree_gist SCHEMA ext;
CREATE EXTENSION pg_trgm SCHEMA ext;
CREATE EXTENSION citext;
CREATE EXTENSION hstore SCHEMA app;

CREATE TYPE app.mood AS ENUM ('sad', 'happy');
ALTER TYPE app.mood ADD VALUE 'it''s ok' BEFORE 'happy';
ALTER TYPE app.mood OWNER TO alice;
REVOKE USAGE ON TYPE app.mood FROM PUBLIC;
GRANT USAGE ON TYPE app.mood TO bob;
CREATE FUNCTION app.is_even(n int, VARIADIC rest int[] DEFAULT '{}') RETURNS bool LANGUAGE sql
  IMMUTABLE STRICT PARALLEL SAFE COST 3 AS 'SELECT n % 2 = 0';
CREATE DOMAIN app.even AS int NOT NULL DEFAULT 2 CHECK (app.is_even(VALUE));
CREATE DOMAIN app.code AS varchar(5) COLLATE "POSIX" CONSTRAINT upper CHECK (VALUE ~ '^[A-Z]*$');
COMMENT ON CONSTRAINT upper ON DOMAIN app.code IS 'capitals';
CREATE TYPE app.address AS (street text COLLATE "C", gone int, zip app.code, moods app.mood[]);
ALTER TYPE app.address DROP ATTRIBUTE gone;
COMMENT ON COLUMN app.address.zip IS 'postal';
CREATE TYPE app.span AS RANGE (subtype = float8, subtype_diff = float8mi);
CREATE COLLATION app.plain (locale = 'C');
CREATE SEQUENCE app.shared AS int START 1000 INCREMENT -3 MINVALUE -5000 MAXVALUE 1000 CYCLE;
CREATE FUNCTION app.touch() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
  SET search_path = app, "Odd, name", pg_temp SET work_mem = '5MB'
  AS $body$ BEGIN INSERT INTO public.audit VALUES (TG_NAME || $$!$$); RETURN NEW; END $body$;
REVOKE ALL ON FUNCTION app.touch FROM PUBLIC;
COMMENT ON FUNCTION app.touch IS 'audits';
CREATE TABLE public.audit (what text);

CREATE TABLE app.customer (
  id bigint GENERATED ALWAYS AS IDENTITY (START 10 INCREMENT 5 CACHE 2) PRIMARY KEY
    WITH (fillfactor = 80) USING INDEX TABLESPACE fast,
  dropped int,
  name varchar(40) COLLATE app.plain NOT NULL DEFAULT 'no \ "one''s"',
  email citext UNIQUE NULLS NOT DISTINCT DEFERRABLE INITIALLY DEFERRED,
  mood app.mood DEFAULT 'it''s ok',
  home app.address,
  pairs app.even,
  code app.code,
  ticket int DEFAULT nextval('app.shared'),
  credit money DEFAULT 12.5 CHECK (credit >= '0'),
  tags text[] DEFAULT ARRAY['a', 'b'] CHECK (tags[1:2] <> '{}' AND tags[1] IS DISTINCT FROM ''),
  spans app.span_multirange,
  extra app.hstore,
  notes text,
  since timestamptz(3) DEFAULT now() - interval '1 day',
  loud text GENERATED ALWAYS AS (upper(name) || '!') STORED,
  boss bigint REFERENCES app.customer ON DELETE SET NULL,
  CONSTRAINT sane CHECK (CASE mood WHEN 'sad' THEN pairs < 100 ELSE (home).zip IS NULL OR id > 0 END),
  CONSTRAINT own CHECK (name NOT IN ('x', 'y') AND tableoid <> 0) NO INHERIT
) WITH (fillfactor = 70, autovacuum_enabled = off, toast.autovacuum_enabled = off);
ALTER TABLE app.customer DROP dropped, ALTER notes SET STORAGE EXTERNAL,
  ALTER name SET STATISTICS 7, ALTER name SET (n_distinct = -0.5), ALTER tags SET COMPRESSION pglz,
  OWNER TO alice;
CREATE INDEX by_name ON app.customer (lower(name) COLLATE "default" text_pattern_ops DESC NULLS LAST,
  code NULLS FIRST, (id + 1)) INCLUDE (mood) WITH (deduplicate_items = off) WHERE mood <> 'sad';
ALTER INDEX app.by_name ALTER 3 SET STATISTICS 50;
CREATE INDEX by_notes ON app.customer USING gist (name ext.gist_trgm_ops(siglen = 32));
CREATE INDEX ON app.customer USING gin (to_tsvector('english', name), tags);
CREATE UNIQUE INDEX by_id ON app.customer (id DESC, name COLLATE "POSIX") TABLESPACE fast;
ALTER TABLE app.customer CLUSTER ON customer_pkey, REPLICA IDENTITY USING INDEX by_id;
CREATE STATISTICS app.moods (ndistinct, mcv) ON mood, code, (id % 3) FROM app.customer;
COMMENT ON TABLE app.customer IS E'two\nlines \\ $$';
COMMENT ON COLUMN app.customer.name IS 'größe';
COMMENT ON INDEX app.by_name IS 'index';
COMMENT ON CONSTRAINT sane ON app.customer IS 'check';
COMMENT ON CONSTRAINT customer_pkey ON app.customer IS 'key';
COMMENT ON SEQUENCE app.customer_id_seq IS 'ids';
GRANT SELECT, UPDATE (name) ON app.customer TO bob WITH GRANT OPTION;
GRANT INSERT (name, email) ON app.customer TO PUBLIC;
REVOKE TRUNCATE ON app.customer FROM alice;
GRANT USAGE ON SEQUENCE app.customer_id_seq TO bob;
SET ROLE bob;
GRANT SELECT ON app.customer TO "odd ""role"" =/,";
RESET ROLE;
INSERT INTO app.customer (name, email, home, code, spans, extra, notes)
  SELECT 'c' || n, n || '@Example', ROW('a, "b"', 'AB', '{sad}')::app.address, 'LONG',
    '{[1,2)}', 'a=>1', (SELECT string_agg(md5(m::text), E'\t\n') FROM generate_series(1, n * 40) m)
  FROM generate_series(1, 8) n;
UPDATE app.customer SET boss = id + 5 WHERE id < 40;
ALTER TABLE app.customer ADD CONSTRAINT late CHECK (id > 20) NOT VALID;
CREATE TRIGGER changed BEFORE UPDATE OF name, mood OR DELETE ON app.customer FOR EACH ROW
  EXECUTE FUNCTION app.touch('a''b', '', 3);
CREATE TRIGGER differs AFTER UPDATE ON app.customer FOR EACH ROW
  WHEN (old.* IS DISTINCT FROM new.* AND new.id > 0) EXECUTE FUNCTION app.touch();
CREATE TRIGGER added AFTER INSERT ON app.customer REFERENCING NEW TABLE AS fresh
  EXECUTE FUNCTION app.touch();
CREATE CONSTRAINT TRIGGER checked AFTER INSERT ON app.customer DEFERRABLE INITIALLY DEFERRED
  FOR EACH ROW EXECUTE FUNCTION app.touch();
ALTER TABLE app.customer DISABLE TRIGGER changed, ENABLE ALWAYS TRIGGER added;
COMMENT ON TRIGGER added ON app.customer IS 'trigger';
ALTER TABLE app.customer ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY mine ON app.customer TO bob, alice USING (name = current_user) WITH CHECK (id > 0);
CREATE POLICY glad ON app.customer AS RESTRICTIVE FOR SELECT USING (mood = 'happy');
COMMENT ON POLICY mine ON app.customer IS 'policy';

CREATE TABLE app.orders (
  id serial, day date NOT NULL, kind app.mood NOT NULL, total numeric(8, 2) CHECK (total > 0),
  customer bigint REFERENCES app.customer ON UPDATE CASCADE ON DELETE RESTRICT DEFERRABLE,
  PRIMARY KEY (id, day, kind), state varchar(9) CONSTRAINT known CHECK (state IN ('new', 'paid'))
) PARTITION BY RANGE (day);
CREATE TABLE app.orders_old PARTITION OF app.orders FOR VALUES FROM (MINVALUE) TO ('2020-01-01')
  TABLESPACE fast;
CREATE TABLE app.orders_new (
  customer bigint CONSTRAINT its_own REFERENCES app.customer ON UPDATE CASCADE ON DELETE RESTRICT DEFERRABLE,
  total numeric(8, 2) DEFAULT 1 CONSTRAINT orders_total_check CHECK (total > 0),
  kind app.mood NOT NULL, day date NOT NULL, id int NOT NULL,
  state varchar(9) CONSTRAINT known CHECK (state IN ('new', 'paid'))
) PARTITION BY HASH (kind);
CREATE TABLE app.orders_0 PARTITION OF app.orders_new FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE app.orders_1 PARTITION OF app.orders_new FOR VALUES WITH (MODULUS 2, REMAINDER 1);
ALTER TABLE app.orders ATTACH PARTITION app.orders_new FOR VALUES FROM ('2020-01-01') TO ('2030-01-01');
CREATE TABLE app.orders_rest PARTITION OF app.orders DEFAULT;
CREATE INDEX ON app.orders (customer, (total * 2));
CREATE INDEX unfinished ON ONLY app.orders (total);
CREATE TRIGGER ordered AFTER INSERT ON app.orders FOR EACH ROW EXECUTE FUNCTION app.touch();
ALTER TABLE app.orders_rest DISABLE TRIGGER ordered, REPLICA IDENTITY FULL;
INSERT INTO app.orders (day, kind, total, customer)
  SELECT date '2015-01-01' + n * 300, (enum_range(NULL::app.mood))[1 + n % 3], n, 10 + n % 3 * 5
  FROM generate_series(1, 30) n;

CREATE TABLE app.words (id int GENERATED BY DEFAULT AS IDENTITY, word text, flag bool)
  PARTITION BY LIST (lower(word) COLLATE "C" text_pattern_ops);
CREATE TABLE app.words_a PARTITION OF app.words FOR VALUES IN ('a', 'it''s \', NULL);
INSERT INTO app.words (word) VALUES ('A'), (NULL);

CREATE TABLE app.booking (
  room int, during tsrange, is_void bool, order_id int, day date, kind app.mood,
  EXCLUDE USING gist (room WITH =, during WITH &&) WHERE (NOT is_void) DEFERRABLE,
  FOREIGN KEY (order_id, day, kind) REFERENCES app.orders MATCH FULL ON DELETE SET NULL (order_id)
);
INSERT INTO app.booking SELECT id, '[2020-01-01,2020-01-02)', false, id, day, kind FROM app.orders;

CREATE TABLE app.animal (
  id smallserial, name text DEFAULT 'rex' CHECK (name <> ''), legs int,
  feet int GENERATED ALWAYS AS (legs * 1) STORED
);
CREATE TABLE app.pet (owner text NOT NULL, name text);
CREATE TABLE app.dog (breed text, legs int, CONSTRAINT animal_name_check CHECK (name <> ''))
  INHERITS (app.animal, app.pet);
ALTER TABLE app.dog ALTER name SET DEFAULT 'fido', ALTER name SET NOT NULL, ALTER id DROP DEFAULT;
ALTER TABLE app.animal ADD CONSTRAINT few CHECK (legs < 9) NOT VALID;
INSERT INTO app.animal (legs) VALUES (6);
INSERT INTO app.dog (id, legs, owner) VALUES (7, 4, 'ann');

CREATE TABLE app.stray (name text, owner text NOT NULL CONSTRAINT known CHECK (owner <> ''));
ALTER TABLE app.pet ADD CONSTRAINT known CHECK (owner <> '');
ALTER TABLE app.stray INHERIT app.pet, ENABLE ROW LEVEL SECURITY;
INSERT INTO app.stray VALUES ('tom', 'none');
CREATE FUNCTION app.twice(n int, text) RETURNS bigint IMMUTABLE RETURN n * 2 + length($2);
CREATE POLICY known ON app.stray USING (
  owner = (SELECT current_user) OR name IN (SELECT word FROM app.words WHERE flag LIMIT 3) OR
  EXISTS (SELECT 1 FROM ONLY app.animal a LEFT JOIN app.booking ON a.id = booking.room, app.words
    WHERE a.name = stray.name AND app.twice(legs, owner) > ALL (SELECT id FROM app.words))
);

CREATE TYPE app.shape AS (a int, b text);
CREATE TABLE app.typed OF app.shape (a PRIMARY KEY);
CREATE TABLE app.holder (inner_row app.typed, list app.typed[]);
INSERT INTO app.holder VALUES ('(1,x)', '{"(2,y)"}');
CREATE TABLE app.nothing ();
INSERT INTO app.nothing SELECT FROM generate_series(1, 2);
CREATE TABLE app."we""ird
\! $$ :x 'q'; --" ("a
\.
b" serial PRIMARY KEY, "USER" int, "select" int[] CHECK ("select"[1: "USER"] <> '{}'));
INSERT INTO app."we""ird
\! $$ :x 'q'; --" ("USER") VALUES (1);

SELECT current_setting('server_version_num')::int >= 180000 AS is_18 \gset
\if :is_18
CREATE TABLE app.rate (
  id int CONSTRAINT has_id NOT NULL, valid daterange, price int, note text,
  doubled int GENERATED ALWAYS AS (price * 2) VIRTUAL,
  PRIMARY KEY (id, valid WITHOUT OVERLAPS), CHECK (price > 5) NOT ENFORCED
);
CREATE TABLE app.rate_use (id int, valid daterange, who bigint REFERENCES app.customer NOT ENFORCED,
  FOREIGN KEY (id, PERIOD valid) REFERENCES app.rate);
INSERT INTO app.rate VALUES (1, '[2020-01-01,2021-01-01)', 3);
INSERT INTO app.rate_use VALUES (1, '[2020-02-01,2020-03-01)', -1);
ALTER TABLE app.rate ADD CONSTRAINT has_note NOT NULL note NOT VALID;
\endif

CREATE TABLE public.review (customer bigint CONSTRAINT by_customer REFERENCES app.customer);
COMMENT ON CONSTRAINT by_customer ON public.review IS 'incoming';
INSERT INTO public.review VALUES (10);
