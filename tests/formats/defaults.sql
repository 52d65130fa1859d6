-- Objects that the defaults of defaults_test.ts refer to.
CREATE SCHEMA "Odd Schema";
CREATE SEQUENCE counter;
CREATE SEQUENCE "Odd Schema"."It's";
CREATE SEQUENCE pg_class;
CREATE TYPE mood AS ENUM ('sad', 'it''s fine');
CREATE TYPE "Odd Schema".size AS ENUM ('small');
CREATE TYPE pair AS (a int, gone text, "B" text);
CREATE DOMAIN code AS varchar(4);
CREATE DOMAIN numbers AS int[];
CREATE COLLATION "Odd Schema".plain FROM "C";
CREATE TABLE parent (a int);
CREATE TABLE child () INHERITS (parent);
CREATE FUNCTION next_id() RETURNS bigint LANGUAGE sql RETURN 1;
CREATE FUNCTION "Odd Schema"."select"(text) RETURNS text LANGUAGE sql RETURN $1;
CREATE FUNCTION padded(a int, "B b" text DEFAULT 'x') RETURNS text LANGUAGE sql RETURN 'a';
CREATE FUNCTION total(VARIADIC int[]) RETURNS int LANGUAGE sql RETURN 1;
CREATE FUNCTION total(text) RETURNS int LANGUAGE sql RETURN 1;
CREATE FUNCTION same(anyelement) RETURNS anyelement LANGUAGE sql AS 'SELECT $1';
CREATE FUNCTION made() RETURNS pair LANGUAGE sql AS 'SELECT NULL::pair';
-- pg_catalog hides the first of these, as it does pgcrypto's. The second hides a built-in one.
CREATE FUNCTION public.gen_random_uuid() RETURNS uuid LANGUAGE sql RETURN pg_catalog.gen_random_uuid();
CREATE FUNCTION public.to_json(date) RETURNS json LANGUAGE sql RETURN '1'::json;
CREATE FUNCTION joined(mood, mood) RETURNS text LANGUAGE sql RETURN 'a';
CREATE FUNCTION joined(text, mood) RETURNS text LANGUAGE sql RETURN 'a';
CREATE OPERATOR || (FUNCTION = joined, LEFTARG = mood, RIGHTARG = mood);
CREATE OPERATOR || (FUNCTION = joined, LEFTARG = text, RIGHTARG = mood);
CREATE OPERATOR "Odd Schema".+ (FUNCTION = int4pl, LEFTARG = int, RIGHTARG = int);
CREATE OPERATOR public.+ (FUNCTION = int4pl, LEFTARG = int, RIGHTARG = int);
