CREATE FUNCTION cache_validate() RETURNS bigint LANGUAGE c AS 'pg_stampede';

CREATE ROLE readers;
CREATE ROLE bystander;
CREATE ROLE reader_0 LOGIN IN ROLE readers;
CREATE ROLE reader_1 LOGIN IN ROLE readers;
CREATE ROLE reader_2 LOGIN IN ROLE readers;
SELECT cache_grant('readers');

-- A version only rises, and only together with whatever must invalidate its entries.
CREATE TABLE items (tenant int, id int, version bigint, repeats int, PRIMARY KEY (id, tenant));
INSERT INTO items
SELECT tenant, id, 0, CASE WHEN id % 199 = 198 THEN 12 * id WHEN id % 10 = 9 THEN 50 + id / 2 ELSE 1 + id % 7 END
FROM generate_series(0, 3) tenant, generate_series(0, 999) id;
ALTER TABLE items ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_rows ON items USING (tenant = current_setting('soak.tenant')::int);

-- The edition only rises too, by DDL alone.
CREATE VIEW stock WITH (security_invoker) AS SELECT *, 0 AS edition FROM items;
GRANT SELECT ON items, stock TO readers;

CREATE TYPE part AS (
    tenant int, reader text, id int, version bigint, edition int, number int, body text, checksum bigint);

CREATE FUNCTION body_of(tenant int, reader text, id int, version bigint, number int, repeats int) RETURNS text
LANGUAGE sql STABLE RETURN repeat(concat_ws(':', tenant, reader, id, version, number, 'a part of the value'), repeats);

CREATE VIEW parts WITH (security_invoker) AS
SELECT tenant, current_user::text COLLATE "default" AS reader, id, version, edition, number, body,
       hashtextextended(body, 0) AS checksum
FROM stock, generate_series(0, id % 3) number,
     body_of(tenant, current_user::text COLLATE "default", id, version, number, repeats) body;
GRANT SELECT ON parts TO readers;

CREATE FUNCTION opaque_parts(wanted int) RETURNS SETOF part LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT * FROM parts WHERE id = wanted;
END $$;

-- Reads an item through the cache in one of the five shapes.
CREATE FUNCTION read_item(item int, shape int, ttl float8, stale float8, is_tracked boolean) RETURNS part[]
LANGUAGE plpgsql AS $$
DECLARE
    key text := 'item/' || item || '/';
    tags text[] := ARRAY['shelf ' || item % 50];
    query text := CASE item % 16
        WHEN 2 THEN 'SELECT * FROM opaque_parts($1)'
        WHEN 3 THEN 'SELECT parts.* FROM parts, pg_sleep(0.02) WHERE id = $1'
        WHEN 4 THEN $q$SELECT * FROM cache_rows_as(
            NULL::part, 'inner', 'SELECT * FROM parts WHERE id = $1', 0.5, $1::int, ARRAY['item ' || $1::int])$q$
        ELSE 'SELECT * FROM parts WHERE id = $1' END;
BEGIN
    CASE shape
    WHEN 0 THEN RETURN ARRAY(SELECT jsonb_populate_recordset(NULL::part, cache_get_or_compute(
        key, query, ttl, item, tags, stale_while_revalidate => stale, invalidate_on_write => is_tracked)));
    WHEN 1 THEN RETURN ARRAY(SELECT json_populate_recordset(NULL::part, cache_json(
        key, query, ttl, item, tags, stale_while_revalidate => stale, invalidate_on_write => is_tracked)));
    WHEN 2 THEN RETURN ARRAY(SELECT cache_rows_as(NULL::part,
        key, query, ttl, item, tags, stale_while_revalidate => stale, invalidate_on_write => is_tracked));
    WHEN 3 THEN RETURN ARRAY(SELECT ROW(r.*)::part FROM cache_rows(
        key, query, ttl, item, tags, stale_while_revalidate => stale, invalidate_on_write => is_tracked)
        AS r (tenant int, reader text, id int, version bigint, edition int, number int, body text, checksum bigint));
    ELSE RETURN ARRAY(SELECT jsonb_populate_recordset(NULL::part, cache_peek(
        key, query, ttl, item, tags, stale_while_revalidate => stale, invalidate_on_write => is_tracked)));
    END CASE;
END $$;

-- Makes `calls` calls as one tenant, raises on a wrong answer, and returns each call's status.
CREATE FUNCTION read_and_check(calls int, tenant int, seed float8, is_preloaded boolean) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    item int;
    shape int;
    ttl float8;
    stale float8;
    before stock;
    answer part[];
    got part;
    next_number int;
    last record;
    statuses text[] := '{}';
BEGIN
    PERFORM setseed(seed), set_config('soak.tenant', tenant::text, true);
    FOR n IN 1..calls LOOP
        item := floor(1000 * random() ^ 24);
        shape := floor(4.2 * random());
        ttl := CASE WHEN item % 16 = 3 THEN 1 ELSE 2 + item % 5 * 10 END;
        stale := CASE WHEN item % 16 = 3 THEN 5 ELSE 0 END;
        SELECT * INTO STRICT before FROM stock WHERE id = item;
        answer := read_item(item, shape, ttl, stale, is_preloaded AND item % 16 = 5);
        last := cache_last_call();
        IF shape = 4 AND answer = '{}' AND last.status = 'miss' THEN
            statuses := statuses || 'empty peek'::text;
            CONTINUE;
        END IF;
        IF cardinality(answer) <> 1 + item % 3 OR last.age > (ttl + stale) * interval '1 s' THEN
            RAISE 'wrong value: % rows for % in shape %, as %', cardinality(answer), before, shape, last;
        END IF;
        next_number := 0;
        FOREACH got IN ARRAY answer LOOP
            IF (got.tenant = tenant AND got.reader = current_user AND got.id = item AND got.number = next_number
                AND got.version >= before.version AND got.edition >= before.edition
                AND got.checksum = hashtextextended(got.body, 0)
                AND got.body = body_of(tenant, got.reader, item, got.version, got.number, before.repeats)) IS NOT TRUE
            THEN
                RAISE 'wrong value: % got % after reading % in shape %, as %',
                    current_user, left(got::text, 200), before, shape, last;
            END IF;
            next_number := next_number + 1;
        END LOOP;
        statuses := statuses || last.status;
    END LOOP;
    RETURN statuses;
END $$;

CREATE FUNCTION private_memory_kb() RETURNS bigint LANGUAGE sql SECURITY DEFINER
RETURN substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\s*(\d+)')::bigint;

ANALYZE items;
