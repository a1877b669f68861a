-- The load that every strategy caches, and the classic strategies. Times are seconds since the epoch.

CREATE FUNCTION seconds_now() RETURNS float8 RETURN date_part('epoch', clock_timestamp());

CREATE TABLE outages (key text, began float8, ended float8);

-- Its value is the time at which it began. It logs itself, so the count owes nothing to any cache.
CREATE FUNCTION load(key text, seconds float8) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    at float8 := seconds_now();
    fails boolean := EXISTS (SELECT FROM outages o WHERE o.key = load.key AND at BETWEEN o.began AND o.ended);
BEGIN
    PERFORM pg_sleep(seconds);
    RAISE LOG 'load|%|%|%|%', key, at, seconds_now(), fails;
    IF fails THEN
        RAISE connection_failure;
    END IF;
    RETURN at;
END $$;

CREATE UNLOGGED TABLE entries (key text PRIMARY KEY, value float8, delta float8, expiry float8);

-- As in the literature, a lifetime starts when the value is stored.
CREATE FUNCTION load_and_store(wanted text, seconds float8, ttl float8) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    began float8 := load(wanted, seconds);
    ended float8 := seconds_now();
BEGIN
    INSERT INTO entries VALUES (wanted, began, ended - began, ended + ttl)
    ON CONFLICT (key) DO UPDATE SET (value, delta, expiry) = (excluded.value, excluded.delta, excluded.expiry);
    RETURN began;
END $$;

CREATE FUNCTION plain_expiry(wanted text, seconds float8, ttl float8) RETURNS float8 LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(
        (SELECT value FROM entries WHERE key = wanted AND seconds_now() < expiry),
        load_and_store(wanted, seconds, ttl));
END $$;

-- Whoever gets the lock looks again before loading.
CREATE FUNCTION lock_per_key(wanted text, seconds float8, ttl float8) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    fresh float8 := value FROM entries WHERE key = wanted AND seconds_now() < expiry;
BEGIN
    IF fresh IS NOT NULL THEN
        RETURN fresh;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended(wanted, 0));
    RETURN plain_expiry(wanted, seconds, ttl);
END $$;

-- With beta = 1. The reader that draws the refresh runs it.
CREATE FUNCTION xfetch(wanted text, seconds float8, ttl float8) RETURNS float8 LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(
        (SELECT value FROM entries WHERE key = wanted AND seconds_now() - delta * ln(1 - random()) < expiry),
        load_and_store(wanted, seconds, ttl));
END $$;

CREATE FUNCTION old_value_on_error(wanted text, seconds float8, ttl float8) RETURNS float8 LANGUAGE plpgsql AS $$
BEGIN
    RETURN plain_expiry(wanted, seconds, ttl);
EXCEPTION WHEN connection_failure THEN
    RETURN value FROM entries WHERE key = wanted;
END $$;

-- Times a read of any strategy by the clock that times the loads. A failed read has no value.
CREATE FUNCTION timed(read text, OUT began float8, OUT ended float8, OUT value float8) LANGUAGE plpgsql AS $$
BEGIN
    began := seconds_now();
    BEGIN
        EXECUTE read INTO value;
    EXCEPTION WHEN connection_failure THEN
    END;
    ended := seconds_now();
END $$;
