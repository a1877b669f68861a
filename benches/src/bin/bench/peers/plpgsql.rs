//! The cache that people write themselves: an UNLOGGED table, an expiry time and a lock around each miss.

use stampede_tests::Session;

pub const NAME: &str = "PL/pgSQL cache";

/// It keeps JSON as uncompressed text, which is the quickest form to send.
const DEFINITION: &str = "
    CREATE UNLOGGED TABLE plpgsql_entries (
        key text COLLATE \"C\" PRIMARY KEY,
        expires_at timestamptz NOT NULL,
        computations int NOT NULL DEFAULT 1,
        value json NOT NULL
    );
    ALTER TABLE plpgsql_entries ALTER value SET STORAGE EXTERNAL;

    CREATE FUNCTION plpgsql_cache(wanted text, query text, ttl interval) RETURNS json LANGUAGE plpgsql AS $$
    DECLARE
        result json;
    BEGIN
        SELECT value INTO result FROM plpgsql_entries WHERE key = wanted AND expires_at > now();
        IF FOUND THEN RETURN result; END IF;

        PERFORM pg_advisory_xact_lock(hashtextextended(wanted, 0));
        SELECT value INTO result FROM plpgsql_entries WHERE key = wanted AND expires_at > now();
        IF FOUND THEN RETURN result; END IF;

        EXECUTE format('SELECT coalesce(array_to_json(array_agg(r)), ''[]'') FROM (%s) AS r', query) INTO result;
        INSERT INTO plpgsql_entries AS e (key, expires_at, value) VALUES (wanted, now() + ttl, result)
        ON CONFLICT (key) DO UPDATE
            SET expires_at = excluded.expires_at, value = excluded.value, computations = e.computations + 1;
        RETURN result;
    END $$";

/// Creates `plpgsql_cache(key, query, ttl)`.
pub fn install(session: &mut Session) {
    session.run(DEFINITION);
}

pub fn computations(session: &mut Session) -> f64 {
    session.parsed("SELECT coalesce(sum(computations), 0) FROM plpgsql_entries")
}
