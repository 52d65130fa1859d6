-- Values at the edges of each stored form, beyond those in fixtures/workloads/types.sql.
CREATE TABLE powers_of_two AS
  SELECT v, v * (1 + 2 ^ -52) AS above, v * (1 - 2 ^ -53) AS below
  FROM (SELECT 2::float8 ^ g AS v FROM generate_series(-1074, 1023) g) s;
CREATE TABLE powers_of_two_4 AS
  SELECT v::float4, (v * (1 + 2 ^ -23))::float4 AS above, (v * (1 - 2 ^ -24))::float4 AS below
  FROM (SELECT 2::float8 ^ g AS v FROM generate_series(-149, 127) g) s;
CREATE TABLE powers_of_ten AS
  SELECT (d || 'e' || g)::float8 AS a,
    CASE WHEN g BETWEEN -45 AND 37 THEN (d || 'e' || g)::float4 END AS b
  FROM generate_series(-323, 307) g, unnest('{1,2,5,9}'::int[]) d;
CREATE TABLE float_ties AS
  SELECT 2::float8 ^ 50 + g * 0.25 AS a, 2::float8 ^ 49 + g * 0.125 AS b,
    2::float8 ^ 54 + g * 4 AS c, (2 ^ 21 + g * 0.25)::float4 AS d, (2 ^ 25 + g * 4)::float4 AS e
  FROM generate_series(0, 200) g;
CREATE TABLE float_specials AS
  SELECT v::float4 AS a, v::float8 AS b, point(v::float8, 0) AS c
  FROM unnest('{NaN,Infinity,-Infinity,0,-0}'::text[]) v;

CREATE TABLE integers AS
  SELECT v::int8 AS a, (v::numeric / 100)::money AS b
  FROM (SELECT s * (base ^ g + d) AS v FROM unnest('{2,10}'::numeric[]) base,
    generate_series(0, 63) g, generate_series(-1, 1) d, unnest('{1,-1}'::int[]) s) s
  WHERE v BETWEEN -9223372036854775807 AND 9223372036854775807;
CREATE TABLE identifiers (a xid, b cid, c xid8, d tid, e pg_lsn, f money, g refcursor);
INSERT INTO identifiers VALUES ('0', '0', '0', '(0,0)', '0/0', '-92233720368547758.08', ''),
  ('4294967295', '4294967295', '18446744073709551615', '(4294967295,65535)', 'FFFFFFFF/FFFFFFFF',
    '-0.01', 'a cursor');
CREATE TABLE chars AS SELECT g::"char" AS v, ARRAY[g::"char"] AS a FROM generate_series(-128, 127) g;
CREATE TABLE names AS SELECT repeat('n', g)::name AS v, ARRAY[repeat('é', g)::name, ''] AS a
  FROM unnest('{0,1,63,70}'::int[]) g;
CREATE TABLE numerics AS SELECT v::numeric FROM unnest(ARRAY['Infinity', '0.000', '1e131071',
  '1e-16383', '1e252', '1e256', '1e-63', '1e-64', '-1e-256', '-1e-260', repeat('9', 9000)]) v;

CREATE TABLE days AS SELECT d + g AS a, d + g + time '23:59:59.999999' AS b, (d + g)::timestamptz AS c
  FROM unnest('{4714-11-24 BC,0002-12-01 BC,1899-12-01,1999-12-01,2399-12-01,9999-12-01}'::date[]) d,
    generate_series(0, 460) g;
CREATE TABLE moments (a date, b timestamp(0), c timestamptz, d timetz, e interval);
INSERT INTO moments VALUES
  ('-infinity', '294276-12-31 23:59:59.9', '-infinity', '24:00-15:59:59', '-0.000001 s'),
  (NULL, 'infinity', '294276-12-31 23:59:59.999999', '00:00+00:00:01', '1 year 1 mon 1 day'),
  (NULL, NULL, NULL, '00:00+00', '-1 year -1 mon -1 day +1 s'),
  (NULL, NULL, NULL, NULL, '2147483647 mons 2147483647 days 9223372036854775806 us'),
  (NULL, NULL, NULL, NULL, '-2147483648 mons -2147483648 days -9223372036854775807 us');
-- These are the infinite intervals of PostgreSQL 17, and finite before it.
SELECT current_setting('server_version_num')::int >= 170000 AS infinite \gset
\if :infinite
INSERT INTO moments (e) VALUES ('infinity'), ('-infinity');
\else
INSERT INTO moments (e) SELECT e + (s || ' us')::interval FROM moments, unnest('{1,-1}'::int[]) s
  WHERE extract(day FROM e) * s > 1;
\endif

CREATE TABLE addresses AS SELECT v::inet AS a, network(v::inet) AS b
  FROM unnest('{::,::1,::2,::1:0,::ffff:0:0,::fffe:1:1,1::,1:0:0:1:0:0:0:1,0.0.0.0/0,1.2.3.4}'::text[]) v;
CREATE TABLE documents AS SELECT v::xml FROM unnest(ARRAY['', E'\n<a/>', E'\n\ntext', 'é',
  '<?xml version="1.0"?><a/>', E'<?xml version="1.0" encoding="LATIN1"?>\n\n<a>é</a>',
  E'<?xml version=''1.1''?>\n<a/>', E'<?xml\nversion = "1.0"\tstandalone=''yes'' ?>\n<a/>',
  '<?xml version="1.0" encoding="UTF-8" standalone="no"?>', '<?xml version="1.0"?>',
  '<?xml-stylesheet href="a"?><a/>', '<?xml version="?>"?>x', '<?xml version=""?>x']) v;
CREATE TABLE vectors (a int2vector, b oidvector, c pg_snapshot, d txid_snapshot, e tsquery);
INSERT INTO vectors VALUES ('', '', '1:1:', '1:1:', ''),
  ('-32768 0 7', '4294967295 0', '10:9223372036854775807:10,14', '10:20:10,14,15', '!!a');
CREATE TABLE trees AS SELECT ev_action FROM pg_rewrite ORDER BY oid LIMIT 5;

CREATE TABLE deep AS SELECT (repeat('[{"a":', 3000) || '1' || repeat('}]', 3000))::jsonb AS a,
  ('$' || repeat('.a', 5000))::jsonpath AS b, (repeat('a & ', 300) || 'b')::tsquery AS c;
CREATE TABLE escapes AS
  SELECT to_jsonb(repeat('x', g % 5) || chr(g) || 'éyyyy') AS a, ARRAY[chr(g)] AS b
  FROM generate_series(1, 260) g;

CREATE ROLE "Odd ""one""";
CREATE ROLE "Plain_1";
CREATE ROLE "rôle";
CREATE ROLE gone;
CREATE TABLE privileges AS
  SELECT acldefault(kind, oid) AS a, makeaclitem(0, oid, 'SELECT', false) AS b,
    makeaclitem(oid, 10, 'ALTER SYSTEM', true) AS c, makeaclitem(oid, oid, 'INSERT', true) AS d
  FROM pg_authid, unnest('{r,d,f,n,p}'::"char"[]) kind;
DROP ROLE gone;
CREATE TABLE objects AS SELECT v::regclass AS a, v::regcollation AS b, v::regconfig AS c,
    v::regdictionary AS d, v::regnamespace AS e, v::regoper AS f, v::regoperator AS g,
    v::regproc AS h, v::regprocedure AS i, v::regrole AS j, v::regtype AS k, ARRAY[v::regtype] AS l
  FROM unnest('{0,10,11,96,100,1184,1242,1259,3748,3765,4294967295}'::oid[]) v;

SELECT current_setting('server_version_num')::int >= 190000 AS is_19 \gset
\if :is_19
CREATE TABLE since_19 AS SELECT v::regdatabase AS a, ARRAY[v::regdatabase] AS b, w AS c, ARRAY[w] AS d
  FROM unnest('{0,1,5,4294967295}'::oid[], '{0,1,4294967296,18446744073709551615}'::oid8[]) u (v, w);
CREATE TABLE string_methods AS SELECT v::jsonpath FROM unnest(ARRAY['$.lower().upper().initcap()',
  '$.ltrim().rtrim().btrim()', '$.a.ltrim("x").rtrim("\"").btrim("é")[0]', '$.replace("a", "")',
  '$ ? (@.split_part(",", -2) == "b").split_part("", 1)']) v;
\endif

CREATE TABLE measured AS SELECT g AS a, least(g, 2) AS b, greatest(g, 127) AS c, g % 3 AS d
  FROM generate_series(1, 128) g;
UPDATE measured SET d = a WHERE a IN (1, 2);
CREATE STATISTICS correlations ON a, b, c, (d + 1) FROM measured;
ANALYZE measured;
CREATE TABLE statistics AS SELECT stxdndistinct, stxddependencies, stxdmcv FROM pg_statistic_ext_data;

-- Stored composites keep dropped fields, lack added ones, and can hold compressed ones.
CREATE TYPE nothing AS ();
CREATE TYPE changing AS (a int2, b text, c int8, d text);
CREATE TABLE long_texts AS SELECT repeat('compress "me" ', 1000) AS v;
CREATE TABLE changed (v changing, a changing[], n nothing);
INSERT INTO changed SELECT r, ARRAY[r, NULL], '()'
  FROM (SELECT (1, 'b', 3, v)::changing AS r FROM long_texts) s;
ALTER TYPE changing DROP ATTRIBUTE a, DROP ATTRIBUTE c, ADD ATTRIBUTE e date;
INSERT INTO changed (v) VALUES (('b', NULL, '2026-01-01')), ((NULL, NULL, NULL));

CREATE TABLE audited AS SELECT 1 AS a;
ALTER TABLE audited ADD b text DEFAULT 'added later', ADD c int8 DEFAULT 7;
CREATE TABLE audit (old_row audited);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
  'BEGIN INSERT INTO audit VALUES (OLD); RETURN NEW; END';
CREATE TRIGGER audit AFTER UPDATE ON audited FOR EACH ROW EXECUTE FUNCTION audit();
UPDATE audited SET a = 2;

CREATE DOMAIN crate AS box;
CREATE DOMAIN numbers AS int[];
CREATE TYPE span AS (a int, b text);
CREATE TYPE spanrange AS RANGE (subtype = span);
CREATE TYPE arrayrange AS RANGE (subtype = int8[]);
CREATE TYPE macrange AS RANGE (subtype = macaddr);
CREATE TYPE uuidrange AS RANGE (subtype = uuid);
CREATE TABLE containers (a crate[], b numbers[], c spanmultirange, d arraymultirange,
  e macmultirange, f uuidmultirange, g int[], h daterange[], i int2vector[]);
INSERT INTO containers VALUES ('{(1,1),(0,0);NULL}', '{"{1,2}","{}",NULL}',
  '{["(1,a)","(2,\"b c\")"),["(5,)",)}', '{["{1}","{2,3}"],("{7}","{8}")}',
  '{[00:00:00:00:00:01,00:00:00:00:00:02],[00:00:00:00:00:05,)}',
  '{(,00000000000000000000000000000001],[10000000000000000000000000000000,)}',
  '[-2147483648:-2147483648][1:1][1:2][1:1][1:1][2147483645:2147483646]={{{{{{1,2}}},{{{3,4}}}}}}',
  '{"[-infinity,0044-03-15 BC)",empty}', '{"1 2",""}');

CREATE TABLE toasted (a text, b text);
ALTER TABLE toasted ALTER b SET STORAGE EXTERNAL;
INSERT INTO toasted SELECT v, v
  FROM (SELECT string_agg(repeat(md5(g::text), 5), '') AS v FROM generate_series(1, 900) g) s;
SELECT 'lz4' = ANY (enumvals) AS lz4 FROM pg_settings WHERE name = 'default_toast_compression' \gset
\if :lz4
SET default_toast_compression = lz4;
INSERT INTO toasted SELECT b || '.', NULL FROM toasted UNION ALL SELECT repeat('z', 100000), NULL;
\endif
