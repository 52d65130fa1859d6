// Column definitions with defaults, one a line. They refer to the objects of defaults.sql.

import type { Random } from "../support/random.ts";

const linesOf = (text: string) => text.trim().split(/\n\s*/);

const EVERY_MAJOR = linesOf(String.raw`
  serial
  bigserial
  int GENERATED ALWAYS AS IDENTITY
  int GENERATED ALWAYS AS (1) STORED
  int DEFAULT nextval('"Odd Schema"."It''s"')
  int DEFAULT nextval('public.pg_class')
  int DEFAULT nextval('counter'::text)
  int DEFAULT 0
  int DEFAULT -1
  int DEFAULT NULL
  int DEFAULT '5'
  int DEFAULT 1.5
  smallint DEFAULT 1
  smallint DEFAULT '-1'
  bigint DEFAULT 9007199254740993
  bigint DEFAULT 1::bigint
  numeric DEFAULT 1.50
  numeric DEFAULT -1.5
  numeric DEFAULT '7'
  numeric DEFAULT 'NaN'
  numeric DEFAULT 1e30
  numeric(6,2) DEFAULT 0
  numeric DEFAULT 1.5::numeric(6,2)
  numeric DEFAULT '1'::numeric(6,2)
  real DEFAULT 0.1
  float8 DEFAULT '-Infinity'
  float8 DEFAULT '1e-7'
  bool DEFAULT true
  bool DEFAULT 'no'
  text DEFAULT ''
  text DEFAULT 'it''s "é" \ ]}) <>'
  text DEFAULT E'two  \nlines'
  text DEFAULT 5
  varchar(5) DEFAULT 'a'
  varchar(5) DEFAULT NULL
  text DEFAULT 'abc'::varchar(2)
  text DEFAULT NULL::varchar(2)
  char(2) DEFAULT 'a'
  "char" DEFAULT 'a'
  name DEFAULT 'a'
  bytea DEFAULT '\x00ff'
  bit(3) DEFAULT B'101'
  varbit DEFAULT B'1'::bit(1)
  uuid DEFAULT '00000000-0000-0000-0000-0000000000ff'
  json DEFAULT '{"a":  1}'
  jsonb DEFAULT '{"b": [1, "\n"], "a": null}'
  jsonpath DEFAULT '$.a[*]'
  xml DEFAULT '<a/>'
  date DEFAULT '2020-02-29'
  timestamp(3) DEFAULT '-infinity'
  timestamptz DEFAULT '2020-01-01 00:00+02'
  timetz DEFAULT '1:02+03'
  interval DEFAULT '1 day 2 seconds'
  interval DEFAULT interval '1' year
  interval day to second(2) DEFAULT '1 day'
  inet DEFAULT '10.0.0.0/8'
  macaddr DEFAULT '08:00:2b:01:02:03'
  point DEFAULT '(1,2)'
  money DEFAULT '1234.5'
  money DEFAULT 0
  tsvector DEFAULT 'a:1 b'
  int4range DEFAULT '[1,3]'
  int4multirange DEFAULT '{[1,3]}'
  pg_lsn DEFAULT '0/10'
  oid DEFAULT 1
  regtype DEFAULT 'mood[]'
  regproc DEFAULT 'next_id'
  regclass DEFAULT 'pg_catalog.pg_class'
  mood DEFAULT 'it''s fine'
  "Odd Schema".size DEFAULT 'small'
  mood[] DEFAULT '{sad}'
  code DEFAULT 'a'
  text DEFAULT 'a'::code
  numbers DEFAULT '{1}'
  pair DEFAULT '(1,a,b)'
  pair DEFAULT ROW(1, 'a', 'b')
  pair DEFAULT ROW(1, 'a', 'b')::pair
  parent DEFAULT NULL::child::parent
  text DEFAULT (made())."B"
  text DEFAULT (ROW(1, 'a'::text)).f2
  text DEFAULT ROW(1, 'a')::text
  text[] DEFAULT '{}'
  text[] DEFAULT ARRAY[]::text[]
  varchar(3)[] DEFAULT ARRAY[]::varchar[]
  text[] DEFAULT ARRAY['a', NULL]
  bigint[] DEFAULT ARRAY[[1, 2], [3, 4]]
  text[] DEFAULT ('{1}'::int[])::varchar(2)[]
  int DEFAULT (ARRAY[1, 2])[1]
  int[] DEFAULT ('{{1}}'::int[])[:1][1:]
  int[] DEFAULT (ARRAY[1, 2])[1:2::bigint]
  text DEFAULT ('{"a": 1}'::jsonb)['a']
  timestamptz DEFAULT now()
  timestamp DEFAULT now()
  date DEFAULT now()::date
  timestamp DEFAULT now()::timestamp(0)
  timestamptz DEFAULT now() + interval '1 hour'
  timestamp DEFAULT timezone('utc', now())
  timestamp DEFAULT (now() AT TIME ZONE 'utc')
  timestamptz DEFAULT (LOCALTIMESTAMP AT TIME ZONE interval '1 hour')
  bigint DEFAULT extract(epoch FROM now()) * 1000
  int DEFAULT date_part('year', CURRENT_DATE)
  text DEFAULT concat(CURRENT_DATE, CURRENT_TIME, CURRENT_TIME(1), CURRENT_TIMESTAMP, CURRENT_TIMESTAMP(0))
  text DEFAULT concat(LOCALTIME, LOCALTIME(2), LOCALTIMESTAMP, LOCALTIMESTAMP(6), 'x', NULL)
  text DEFAULT concat(CURRENT_ROLE, CURRENT_USER, USER, SESSION_USER, CURRENT_CATALOG, CURRENT_SCHEMA)
  text DEFAULT current_schema() || current_setting('port', true)
  uuid DEFAULT gen_random_uuid()
  uuid DEFAULT public.gen_random_uuid()
  json DEFAULT pg_catalog.to_json(CURRENT_DATE)
  json DEFAULT to_json(CURRENT_DATE)
  jsonb DEFAULT to_jsonb(1) || jsonb_build_object('a', 1, 'b', ARRAY[1])
  text DEFAULT jsonb_extract_path_text('{}', 'a', 'b')
  text DEFAULT concat(VARIADIC ARRAY[1])
  tsvector DEFAULT to_tsvector('english', '')
  interval DEFAULT make_interval(days => 1, secs => 2)
  text DEFAULT 'INV-' || lpad(nextval('counter')::text, 8, '0')
  text DEFAULT 'a'::text || 1
  text DEFAULT upper(left(md5(random()::text), 8))
  text DEFAULT encode(sha256('a'), 'hex')
  bigint DEFAULT next_id()
  text DEFAULT "Odd Schema"."select"('a'::varchar)
  text DEFAULT padded(1) || padded(1, "B b" => 'y')
  int DEFAULT total(1, 2) + total('a'::text) + same(1)
  text DEFAULT 'sad'::mood || 'sad'::mood
  int[] DEFAULT ARRAY[1] || 2
  int DEFAULT 1 OPERATOR("Odd Schema".+) 2 OPERATOR(public.+) 3
  int DEFAULT -(1 + 2) * @ -3 % 4
  numeric DEFAULT floor(random() * 10 + 1) / 2::numeric
  bool DEFAULT (1 < 2 AND NOT 2 = 3.0 AND true OR NULL)
  bool DEFAULT (1 BETWEEN 0 AND 2)
  bool DEFAULT ('a' LIKE 'b' ESCAPE '!' OR 'a' SIMILAR TO 'b' OR 'a' NOT ILIKE 'b')
  bool DEFAULT (1 IN (1, 2) AND 'a'::varchar NOT IN ('b', 'c') AND 1 < ALL ('{2}'::numbers))
  bool DEFAULT (1 IS DISTINCT FROM 2.0 OR 1 IS NOT DISTINCT FROM 2)
  bool DEFAULT (now() IS NULL OR made() IS NOT NULL OR true IS NOT UNKNOWN OR true IS FALSE)
  bool DEFAULT ((1, 'a'::text) < (2, 'b') AND (1, 2) = (1, 2))
  bool DEFAULT ((now(), now()) OVERLAPS (CURRENT_DATE, interval '1 day'))
  bool DEFAULT ('a' IS NORMALIZED AND 'a'::varchar IS NOT NFKD NORMALIZED AND ('a' || 'b') IS NORMALIZED)
  bool DEFAULT xmlexists('/a' PASSING '<a/>')
  text DEFAULT normalize('a') || normalize('a', NFD) || COLLATION FOR ('a'::text)
  text DEFAULT overlay('abc' PLACING 'x' FROM 1) || overlay('abc' PLACING 'x' FROM 1 FOR 2)
  int DEFAULT position('a' IN 'abc'::varchar)
  text DEFAULT substring('abc' FROM 2) || substring('abc' FOR 1) || substring('abc', 1, 2)
  text DEFAULT substring('abc' FROM 'b') || substring('abc' SIMILAR 'b' ESCAPE '#')
  text DEFAULT trim(' a') || trim(LEADING 'x' FROM 'a') || trim(TRAILING FROM 'a') || btrim('a')
  text DEFAULT ('a' COLLATE "C") || ('b'::varchar COLLATE "C")
  text DEFAULT ('a' COLLATE "Odd Schema".plain)
  text DEFAULT coalesce(nullif(current_setting('a.b', true), ''), CURRENT_USER)
  numeric DEFAULT greatest(1, 2.5) + least(1, 2)
  text DEFAULT CASE WHEN random() < 0.5 THEN 'a' END
  text DEFAULT 'x ' || CASE 'a'::varchar WHEN 'a' THEN 'b' WHEN 'c' THEN CASE 1 WHEN 1.0 THEN 'd' END ELSE 'e' END
  int DEFAULT ${"CASE WHEN true THEN ".repeat(14)}1${" END".repeat(14)}
  text DEFAULT ${"'a' || ".repeat(150)}'a'
  text DEFAULT '${Array.from({ length: 3000 }, (_, n) => (n * n * 7919 % 46649).toString(36))}'`);

/** By the major that brought them. */
const LATER: Record<number, string[]> = {
  16: linesOf(`
    text DEFAULT SYSTEM_USER
    json DEFAULT JSON_OBJECT('a': 1, 'b' VALUE now())
    jsonb DEFAULT JSON_OBJECT('a': '1' FORMAT JSON ABSENT ON NULL WITH UNIQUE KEYS RETURNING jsonb)
    text DEFAULT JSON_ARRAY(1, NULL, '[]'::bytea FORMAT JSON ENCODING UTF8 NULL ON NULL RETURNING varchar(40))
    json DEFAULT JSON_ARRAY()
    bool DEFAULT ('1' IS JSON AND '{}'::varchar IS NOT JSON OBJECT WITH UNIQUE KEYS)`),
  17: linesOf(`
    timestamp DEFAULT (now() AT LOCAL)
    text DEFAULT concat(JSON('1'), JSON('{}' WITH UNIQUE KEYS), JSON_SCALAR(1), JSON_SERIALIZE('1'))`),
  18: [
    "uuid DEFAULT uuidv7()",
    // The tests' builds of 16 and 17 are older than the fix that puts this field in quotes.
    "bigint DEFAULT extract('DOW' FROM CURRENT_DATE)",
  ],
};

export function defaultCases(major: number) {
  const later = Object.entries(LATER).filter(([since]) => Number(since) <= major);
  return [...EVERY_MAJOR, ...later.flatMap(([, cases]) => cases)];
}

/** By type, expressions in which `%type` stands for another of that type. The first three are leaves. */
const GRAMMAR: Record<string, string[]> = {
  int: `1; -2; 3::smallint; (%int % 9 + %int); (- %int); length(%text); (%numeric)::int;
    coalesce(%int, %int); (ARRAY[%int, %int])[%int]; position(%text IN %text); total(%int);
    CASE %int WHEN %numeric THEN %int END`.split(/;\s*/),
  numeric:
    `1.5; 7; -2::bigint; %int; round(%numeric, 2); (%numeric)::numeric(12,1); (%numeric + %int);
    greatest(%numeric, %int); nullif(%numeric, %int); extract(year FROM %time)`.split(/;\s*/),
  text:
    `'a'::text; 'b'::varchar(3); CURRENT_USER::code; (%text || %text); (%text || %int); lower(%text);
    (%time)::text; (%text)::char(2); concat(%int, %bool); trim(%text FROM %text);
    substring(%text FROM %int); CASE WHEN %bool THEN %text ELSE %text END`.split(/;\s*/),
  bool: `true; false; NULL::bool; (%bool AND %bool); (%bool OR NOT %bool); (%int < %numeric);
    (%text IN (%text, %text)); (%time IS NULL); (%bool IS NOT TRUE); (%text ~~ %text);
    (%time IS DISTINCT FROM %time)`.split(/;\s*/),
  time: `now(); CURRENT_DATE; LOCALTIMESTAMP(2); (%time + interval '1 day'); (%time)::date;
    (%time AT TIME ZONE 'utc'); least(%time, %time); date_trunc('day', %time)`.split(/;\s*/),
};

export function randomDefault(random: Random) {
  const expand = (type: string, depth: number): string =>
    random.pick(GRAMMAR[type].slice(depth === 0 ? 0 : 2, depth === 0 ? 3 : undefined))
      .replace(/%([a-z]+)/g, (_, inner) => expand(inner, depth - 1));
  return `text DEFAULT (${expand(random.pick(Object.keys(GRAMMAR)), 4)})`;
}
