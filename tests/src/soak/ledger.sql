-- Two tables with tracked columns and the same rows. One of them is partitioned.
CREATE TABLE ledger (id int PRIMARY KEY, account int, at timestamptz, version bigint);
INSERT INTO ledger
SELECT id, id % 20, timestamptz '2025-01-01 00:00+00' + id * interval '12 min', 0 FROM generate_series(0, 199) id;
CREATE INDEX ON ledger (account);

CREATE TABLE split_ledger (LIKE ledger) PARTITION BY RANGE (at);
CREATE TABLE early_ledger PARTITION OF split_ledger FOR VALUES FROM (MINVALUE) TO ('2025-01-01 20:00+00');
CREATE TABLE late_ledger PARTITION OF split_ledger DEFAULT;
INSERT INTO split_ledger TABLE ledger;

SELECT cache_track(relation, column_name)
FROM unnest('{ledger, split_ledger}'::regclass[]) relation, unnest('{account, at}'::text[]) column_name;

-- Every transaction that writes either table adds one.
CREATE TABLE ledger_version AS SELECT 0::bigint AS version;
GRANT SELECT ON ledger, split_ledger, ledger_version TO readers;

-- Makes `calls` exact calls, raises on a wrong answer, and returns each call's status.
--
-- The direct query runs before and after each call, and the answer must equal one of the two. If several writes came
-- between them, another answer could be right too, and the call counts as overtaken. That cannot happen under
-- REPEATABLE READ, where the snapshot grows older with each call.
CREATE FUNCTION read_ledger_and_check(calls int, seed float8) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    number int;
    query text;
    direct text;
    before record;
    answer jsonb;
    last record;
    after record;
    statuses text[] := '{}';
BEGIN
    PERFORM setseed(seed);
    FOR n IN 1..calls LOOP
        number := floor(20 * random() ^ 3);
        query := format('SELECT id, account, at, version FROM %s WHERE %s ORDER BY id',
            CASE WHEN number % 2 = 0 THEN 'ledger' ELSE 'split_ledger' END,
            (ARRAY[
                'account = $1',
                'account IN ($1, $1 + 7) OR account IS NULL',
                $q$at >= to_timestamp(1735689600 + $1 * 7000) AND at < to_timestamp(1735699600 + $1 * 7000)$q$
            ])[1 + floor(3 * random())]);
        direct := format(
            'SELECT coalesce(jsonb_agg(r), ''[]'') AS rows, (TABLE ledger_version) AS version FROM (%s) r', query);
        EXECUTE direct INTO before USING number;
        answer := cache_get_or_compute('ledger', query, 600, number, invalidate_on_write => true);
        last := cache_last_call();
        EXECUTE direct INTO after USING number;
        IF answer IN (before.rows, after.rows) THEN
            statuses := statuses || last.status;
        ELSIF after.version - before.version > 1 THEN
            statuses := statuses || 'overtaken'::text;
        ELSE
            RAISE 'wrong value: % with % gave %, as %, between % and %', query, number, answer, last, before, after;
        END IF;
    END LOOP;
    RETURN statuses;
END $$;

ANALYZE ledger, split_ledger;
