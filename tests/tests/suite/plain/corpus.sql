-- The first paragraph makes the tables. Each later one is a query; a first line "-- $ a | b" gives its parameters.
CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
CREATE TYPE address AS (street text, number int);
CREATE DOMAIN price AS numeric(8, 2) CHECK (VALUE >= 0);
CREATE TABLE customers (id int PRIMARY KEY, dropped int, name varchar(20), code char(4), mood mood, home address, boss int);
ALTER TABLE customers DROP dropped;
INSERT INTO customers
SELECT n, 'Zoë ' || n, 'c' || n, (enum_range(NULL::mood))[n % 4], ROW('Main "St", ' || n, n)::address, nullif(n / 2, 0)
FROM generate_series(1, 9) n;
CREATE TABLE orders (id bigint, customer int, amount price, placed timestamptz(3), labels text[], extra jsonb)
    PARTITION BY RANGE (id);
CREATE TABLE early_orders PARTITION OF orders FOR VALUES FROM (0) TO (20);
CREATE TABLE late_orders PARTITION OF orders DEFAULT;
INSERT INTO orders
SELECT n, nullif(n % 8, 0), n * 3.25, timestamptz '2025-01-01 00:00+00' + n * interval '31 hours',
    ARRAY['l' || n % 3, NULL, 'a,b'], jsonb_build_object('n', n, 'list', jsonb_build_array(n, 1.50, null))
FROM generate_series(1, 40) n;
CREATE TABLE documents AS
SELECT 1 AS id, repeat('compressed ', 2000) AS body
UNION ALL SELECT 2, string_agg(md5(n::text), '') FROM generate_series(1, 400) n;
CREATE VIEW spending AS SELECT c.id, c.name, sum(o.amount) AS total FROM customers c JOIN orders o ON o.customer = c.id GROUP BY 1;
CREATE MATERIALIZED VIEW stored_spending AS TABLE spending;
CREATE FUNCTION orders_of(who int) RETURNS SETOF orders STABLE LANGUAGE sql AS 'SELECT * FROM orders WHERE customer = who';
CREATE FUNCTION halves(n int, OUT low int, OUT high int) LANGUAGE plpgsql AS 'BEGIN low = n / 2; high = n - low; END';
ANALYZE

TABLE customers

SELECT * FROM orders ORDER BY id DESC

SELECT name FROM customers ORDER BY mood NULLS FIRST, -id

SELECT FROM customers

SELECT * FROM orders WHERE false

SELECT NULL, 'untyped', id, id, id AS "Mixed ""Case""", 1 + 1 FROM customers

SELECT c.name, o.amount FROM customers c JOIN orders o ON o.customer = c.id ORDER BY o.id

SELECT * FROM customers FULL JOIN orders USING (id) ORDER BY id

SELECT c.id, o.id FROM customers c LEFT JOIN LATERAL (SELECT id FROM orders WHERE customer = c.id ORDER BY amount DESC LIMIT 2) o ON true ORDER BY 1, 2

SELECT name FROM customers c WHERE NOT EXISTS (SELECT FROM orders WHERE customer = c.id) OR id = ANY (SELECT boss FROM customers) ORDER BY id

SELECT name, (SELECT max(amount) FROM orders WHERE customer = c.id), ARRAY(SELECT id FROM orders WHERE customer = c.id ORDER BY id) FROM customers c ORDER BY id

SELECT id, rank() OVER w, lag(amount) OVER w, avg(amount) OVER (w ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM orders WINDOW w AS (PARTITION BY customer ORDER BY id) ORDER BY id

SELECT DISTINCT ON (customer) customer, amount FROM orders ORDER BY customer, placed DESC

SELECT customer, labels[1], grouping(customer, labels[1]), sum(amount) FROM orders GROUP BY CUBE (customer, labels[1]) ORDER BY 3, 1, 2

SELECT mood, code, count(*) FROM customers GROUP BY GROUPING SETS ((mood), (code), ()) HAVING count(*) > 0 ORDER BY 1, 2, 3

SELECT count(*) FILTER (WHERE amount > 50), percentile_cont(ARRAY[0.5, 0.9]) WITHIN GROUP (ORDER BY amount), string_agg(id::text, ',' ORDER BY id), stddev(amount) FROM orders

WITH RECURSIVE chain AS (SELECT id, boss FROM customers WHERE id = 9 UNION ALL SELECT c.id, c.boss FROM customers c JOIN chain ON c.id = chain.boss) CYCLE id SET looped USING path TABLE chain

WITH big AS MATERIALIZED (SELECT * FROM orders WHERE amount > 100), few AS NOT MATERIALIZED (SELECT id, name FROM customers) SELECT few.*, big.placed FROM big JOIN few ON few.id = big.customer ORDER BY big.id

SELECT id, name FROM customers UNION SELECT id, labels[1] FROM orders ORDER BY 1, 2

(SELECT customer FROM orders EXCEPT ALL SELECT id FROM customers) INTERSECT SELECT boss FROM customers ORDER BY 1

(SELECT code FROM customers ORDER BY id LIMIT 2) UNION ALL (SELECT code FROM customers ORDER BY id DESC LIMIT 2)

SELECT customer FROM orders ORDER BY customer OFFSET 1 FETCH FIRST 2 ROWS WITH TIES

VALUES (1, 'a', NULL), (2.5, 'b', true)

SELECT * FROM spending JOIN stored_spending USING (id, name) ORDER BY id

SELECT * FROM orders_of(3) WITH ORDINALITY ORDER BY id

SELECT (halves(id)).*, halves(id) FROM customers

SELECT id, unnest(labels), generate_series(1, 2) FROM early_orders WHERE id < 3

SELECT * FROM ROWS FROM (generate_series(1, 3), jsonb_each('{"a": [1], "b": null}'))

SELECT c, home, (home).street, ARRAY[home], ARRAY[mood] FROM customers c

SELECT ROW(id, name, ROW(mood, NULL::int)), ARRAY[ROW(id, code)], s FROM customers, (SELECT 1 AS one, 'x'::text) s

SELECT tableoid::regclass, ctid, id FROM orders ORDER BY id

SELECT id, body, length(body) FROM documents

SELECT d FROM documents d

SELECT extra -> 'list', extra ? 'n', jsonb_path_query(extra, '$.list[*]'), to_json(o), '{"b": 1,  "a": 2, "a": 3}'::json FROM early_orders o WHERE id < 3

SELECT 1::int2, 9223372036854775807, 0.1::float4, 'NaN'::float8, '-0'::float8, '-Infinity'::numeric, 1.500, 1e-40, 12.5::money, 7::oid, true

SELECT date '0044-03-15 BC', 'infinity'::timestamp, time(2) '23:59:59.129', timetz '12:00+05:30', interval '1 year -2 days 00:00:03.5', '5'::interval day, placed, placed AT TIME ZONE 'Asia/Tokyo' FROM orders WHERE id = 1

SELECT '\x00ff'::bytea, ''::text, 'x'::"char", 'name'::name, B'101'::varbit(5), X'1f', 'a'::char(3), E'tab\t\\ 雪', name COLLATE "C", U&'\0041' FROM customers WHERE id = 1

SELECT inet '192.0.2.1/24', cidr '2001:db8::/32', macaddr '08:00:2b:01:02:03', uuid 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', pg_lsn '16/B374D848', '$.a[*]'::jsonpath

SELECT point(1, 2), box '(1,1),(0,0)', circle '<(0,0),2>', polygon '((0,0),(1,1),(2,0))', path '[(0,0),(1,1)]'

SELECT int4range(1, 5), 'empty'::numrange, range_agg(tstzrange(placed, placed + interval '1 day')), '[0:1][2:3]={{1,2},{3,NULL}}'::int[], '{}'::text[] FROM orders

SELECT to_tsvector('english', 'The cats were sleeping'), 'cat & !dog'::tsquery, xmlelement(name customer, name) FROM customers WHERE id = 1

SELECT CASE WHEN id > 4 THEN name END, coalesce(mood, 'calm'), greatest(id, boss), nullif(code, 'c1'), id::price, current_user FROM customers

-- $ 3 | 2
SELECT id FROM orders ORDER BY id LIMIT $1 OFFSET $2

-- $ NULL
SELECT id FROM customers ORDER BY id LIMIT $1

-- $ {1,3,5} | Zo%
SELECT name FROM customers WHERE id = ANY ($1) AND name LIKE $2 ORDER BY id

-- $ 2025-01-20 00:00+09 | 40.5
SELECT $2::numeric, count(*), $1::timestamptz FROM orders WHERE placed < $1 AND amount > $2

-- $ glad | ("Main St",1) | 4.5
SELECT id, $2::address, $3::price FROM customers WHERE mood = $1

-- $ /* cache: off */ | NULL | it's $2
SELECT $1, $2::int IS NULL, $3 || '$4', $1 || $3

-- $ 2 | {"n": 10}
SELECT * FROM orders_of($1) WHERE extra @> $2
