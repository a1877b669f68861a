//! The objects that queries use, and the statements that define and change each sort.
//!
//! `{this}` is the object's qualified name, and `{body}` is its family's expression.

/// Objects that can stand in for one another, under any of the names and in any schema.
pub struct Family {
    /// Stands for one of the names in a template.
    pub symbol: &'static str,
    pub names: &'static [&'static str],
    /// As in `DROP keyword name signature`.
    pub keyword: &'static str,
    pub signature: &'static str,
    pub body: &'static str,
    pub definitions: &'static [&'static str],
    pub perl_definitions: &'static [&'static str],
    pub alterations: &'static [&'static str],
    pub writes: &'static [&'static str],
}

const BLANK: Family = Family {
    symbol: "",
    names: &[],
    keyword: "",
    signature: "",
    body: "",
    definitions: &[],
    perl_definitions: &[],
    alterations: &[],
    writes: &[],
};

const FUNCTION: Family = Family {
    keyword: "FUNCTION",
    signature: "(int)",
    definitions: &["{function} {traits} {implementation}"],
    perl_definitions: &["{function} {traits} {parallel} {perl_implementation}"],
    alterations: &[
        "ALTER FUNCTION {this}(int) SECURITY DEFINER",
        "ALTER FUNCTION {this}(int) SECURITY INVOKER",
        "ALTER FUNCTION {this}(int) SET search_path = {path}",
        "ALTER FUNCTION {this}(int) RESET ALL",
        "REVOKE EXECUTE ON FUNCTION {this}(int) FROM PUBLIC; GRANT EXECUTE ON FUNCTION {this}(int) TO {role}",
        // A better match for some calls.
        "CREATE OR REPLACE FUNCTION {this}(x smallint) RETURNS int IMMUTABLE RETURN {arithmetic}",
    ],
    ..BLANK
};

const REVOKE_TABLE: &str = "REVOKE SELECT ON {this} FROM PUBLIC; GRANT SELECT ON {this} TO {role}";
const GRANT_COLUMNS: &str =
    "REVOKE SELECT ON {this} FROM PUBLIC; GRANT SELECT (id, v, ctid, tableoid) ON {this} TO PUBLIC";
const SWAP_COLUMNS: &str = "ALTER TABLE {this} RENAME id TO swapped;
    ALTER TABLE {this} RENAME v TO id; ALTER TABLE {this} RENAME swapped TO v";

const WRITES: &[&str] = &[
    "INSERT INTO {this} (id, v) VALUES ({n}, {n})",
    "UPDATE {this} SET v = (v + {n}) % 10 WHERE id <= {n}",
    "DELETE FROM {this} WHERE id = {n}",
];

const VIEW: Family = Family {
    keyword: "VIEW",
    alterations: &[
        "ALTER VIEW {this} SET (security_invoker = {flag})",
        "ALTER VIEW {this} SET (security_barrier = {flag})",
        REVOKE_TABLE,
    ],
    ..BLANK
};

/// The repairs drop a constraint named `strict`, since most calls fail while it is there.
const DOMAIN_CHANGES: &[&str] = &[
    "ALTER DOMAIN {this} ADD CONSTRAINT strict CHECK (VALUE <> {n} % 3) NOT VALID",
    "ALTER DOMAIN {this} DROP CONSTRAINT IF EXISTS lax;
     ALTER DOMAIN {this} ADD CONSTRAINT lax CHECK ({pure}(VALUE) IS DISTINCT FROM 8) NOT VALID",
];

const SWAP_ATTRIBUTES: &str = "ALTER TYPE {this} RENAME ATTRIBUTE p TO swapped;
    ALTER TYPE {this} RENAME ATTRIBUTE q TO p; ALTER TYPE {this} RENAME ATTRIBUTE swapped TO q";

const CONFIGURATION_CHANGES: &[&str] = &[
    "ALTER TEXT SEARCH CONFIGURATION {this} ALTER MAPPING FOR asciiword WITH {stemmer}",
    "ALTER TEXT SEARCH CONFIGURATION {this} ALTER MAPPING FOR asciiword WITH {stemmer}, simple",
    "ALTER TEXT SEARCH CONFIGURATION {this} DROP MAPPING FOR asciiword",
];

/// Each family uses only those before it. `abs` and `<<` also have namesakes in `pg_catalog`.
pub const FAMILIES: &[Family] = &[
    Family {
        symbol: "pure",
        names: &["pure", "abs"],
        body: "{arithmetic}",
        definitions: &[
            "{function} IMMUTABLE RETURN {body}",
            "{function} IMMUTABLE LANGUAGE sql AS 'SELECT {body}'",
            "{function} IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN {body}; END'",
        ],
        perl_definitions: &["{function} IMMUTABLE STRICT LANGUAGE plperl AS '$_[0] + {n}'"],
        ..FUNCTION
    },
    Family {
        symbol: "domain",
        names: &["amount_a", "amount_b"],
        keyword: "DOMAIN",
        definitions: &[
            "CREATE DOMAIN {this} AS int",
            "CREATE DOMAIN {this} AS fixed.digit",
            "CREATE DOMAIN {this} AS int CONSTRAINT strict CHECK (VALUE <> {n} % 3)",
        ],
        alterations: DOMAIN_CHANGES,
        ..BLANK
    },
    Family {
        symbol: "enum",
        names: &["mood_a", "mood_b"],
        keyword: "TYPE",
        definitions: &["CREATE TYPE {this} AS ENUM ('m{n}', 'low')", "CREATE TYPE {this} AS ENUM ('low', 'm{n}')"],
        alterations: &[
            "ALTER TYPE {this} ADD VALUE 'm{n}{n}' BEFORE 'low'",
            "ALTER TYPE {this} RENAME VALUE 'low' TO 'was{n}{n}'; ALTER TYPE {this} ADD VALUE 'low'",
        ],
        ..BLANK
    },
    Family {
        symbol: "composite",
        names: &["pair_a", "pair_b"],
        keyword: "TYPE",
        definitions: &[
            "CREATE TYPE {this} AS (p int, q int)",
            "CREATE TYPE {this} AS (q text, p numeric(9, {n}))",
            "CREATE TYPE {this} AS (p fixed.digit, q int)",
        ],
        alterations: &[SWAP_ATTRIBUTES, "ALTER TYPE {this} ALTER ATTRIBUTE p TYPE numeric(9, {n})"],
        ..BLANK
    },
    Family {
        symbol: "dictionary",
        names: &["lexicon_a", "lexicon_b"],
        keyword: "TEXT SEARCH DICTIONARY",
        definitions: &[
            "CREATE TEXT SEARCH DICTIONARY {this} (TEMPLATE = simple)",
            "CREATE TEXT SEARCH DICTIONARY {this} (TEMPLATE = snowball, language = english)",
        ],
        alterations: &[
            "ALTER TEXT SEARCH DICTIONARY {this} (stopwords = english)",
            "ALTER TEXT SEARCH DICTIONARY {this} (stopwords)",
        ],
        ..BLANK
    },
    Family {
        symbol: "configuration",
        names: &["speech_a", "speech_b"],
        keyword: "TEXT SEARCH CONFIGURATION",
        definitions: &["CREATE TEXT SEARCH CONFIGURATION {this} (COPY = simple);
            ALTER TEXT SEARCH CONFIGURATION {this} ALTER MAPPING FOR asciiword WITH {stemmer}"],
        alterations: CONFIGURATION_CHANGES,
        ..BLANK
    },
    Family {
        symbol: "rates",
        names: &["rates_a", "rates_b"],
        keyword: "TABLE",
        body: "SELECT g AS id, g * {n} % 7 + {n} AS v, ROW(g, {n})::fixed.couple AS c
               FROM generate_series(1, 3 + {n}) g",
        definitions: &[
            "CREATE TABLE {this} AS {body}",
            "CREATE TABLE {this} AS {body}; REVOKE SELECT ON {this} FROM PUBLIC;
             GRANT SELECT (id, v, c, ctid, tableoid) ON {this} TO PUBLIC",
        ],
        alterations: &[
            REVOKE_TABLE,
            SWAP_COLUMNS,
            "REVOKE SELECT (v) ON {this} FROM PUBLIC",
            "REVOKE SELECT (ctid, tableoid) ON {this} FROM PUBLIC",
            "ALTER TABLE {this} ADD extra int DEFAULT {n}",
            "ALTER TABLE {this} ALTER v TYPE int USING v + 1",
        ],
        writes: WRITES,
        ..BLANK
    },
    Family {
        symbol: "members",
        names: &["members_a", "members_b"],
        keyword: "TABLE",
        definitions: &["CREATE TABLE {this} AS
            SELECT id, who FROM generate_series(1, 6) id, unnest(ARRAY['alice', 'bob', 'keeper', '1', '2']) who
            WHERE (id * {n} + ascii(who)) % 7 > 2"],
        alterations: &[REVOKE_TABLE],
        writes: &[
            "DELETE FROM {this} WHERE id = {n}",
            "DELETE FROM {this} WHERE who = {member} AND id > {n}",
            "INSERT INTO {this} SELECT {n}, unnest(ARRAY['alice', 'bob', 'keeper', '1', '2'])",
            "UPDATE {this} SET id = id % 6 + 1",
        ],
        ..BLANK
    },
    Family {
        symbol: "roster",
        names: &["roster"],
        definitions: &["CREATE OR REPLACE VIEW {this} AS SELECT id, who FROM {members} WHERE id <> {n}"],
        ..VIEW
    },
    Family { symbol: "admits", names: &["admits_a", "admits_b"], body: "{membership}", ..FUNCTION },
    Family {
        symbol: "record",
        names: &["bundle_a", "bundle_b"],
        keyword: "FUNCTION",
        signature: "(int)",
        body: "x, ROW(x, {n})::{composite}, enum_first(NULL::{enum})",
        definitions: &[
            "CREATE OR REPLACE FUNCTION {this}(x int) RETURNS record {traits} LANGUAGE sql AS $$ SELECT {body} $$",
            "CREATE OR REPLACE FUNCTION {this}(x int) RETURNS record {traits} LANGUAGE plpgsql AS $$
             BEGIN RETURN ROW({body}); END $$",
            "CREATE OR REPLACE FUNCTION {this}(x int) RETURNS record {traits} LANGUAGE plpgsql AS $$
             DECLARE c fixed.couple; BEGIN c.p := x; RETURN ROW(x, c); END $$",
            "CREATE OR REPLACE FUNCTION {this}(x int, OUT n int, OUT c fixed.couple) {traits} LANGUAGE plpgsql AS $$
             BEGIN SELECT x, {n} INTO c; END $$",
        ],
        ..BLANK
    },
    Family { symbol: "inner", names: &["inner_a", "inner_b"], body: "{layer_one}", ..FUNCTION },
    Family {
        symbol: "binary",
        names: &["combine_a", "combine_b"],
        keyword: "FUNCTION",
        signature: "(int, int)",
        body: "{layer_one}",
        definitions: &["CREATE OR REPLACE FUNCTION {this}(x int, y int) RETURNS int {traits} {implementation}"],
        alterations: &["REVOKE EXECUTE ON FUNCTION {this} FROM PUBLIC"],
        ..BLANK
    },
    Family {
        symbol: "operator",
        names: &["###", "<<"],
        keyword: "OPERATOR",
        signature: "(int, int)",
        definitions: &["CREATE OPERATOR {this} (FUNCTION = {binary}, LEFTARG = int, RIGHTARG = int)"],
        ..BLANK
    },
    Family {
        symbol: "aggregate",
        names: &["fold_a", "fold_b"],
        keyword: "AGGREGATE",
        signature: "(int)",
        definitions: &["CREATE OR REPLACE AGGREGATE {this}(int) (SFUNC = {binary}, STYPE = int, INITCOND = '{n}')"],
        ..BLANK
    },
    Family {
        symbol: "documents",
        names: &["documents_a", "documents_b"],
        keyword: "TABLE",
        definitions: &["CREATE TABLE {this} AS SELECT g AS id, g * {n} % 7 + {n} AS v FROM generate_series(1, 6) g;
            ALTER TABLE {this} ENABLE ROW LEVEL SECURITY; {policy}"],
        alterations: &[
            "DROP POLICY IF EXISTS visible ON {this}; {policy}; ALTER TABLE {this} ENABLE ROW LEVEL SECURITY",
            "ALTER POLICY visible ON {this} USING ({condition})",
            "ALTER POLICY visible ON {this} TO {role}, {role}, {role}",
            "DROP POLICY IF EXISTS narrow ON {this};
             CREATE POLICY narrow ON {this} AS RESTRICTIVE TO {role} USING ({condition})",
            "ALTER TABLE {this} DISABLE ROW LEVEL SECURITY",
            "ALTER TABLE {this} FORCE ROW LEVEL SECURITY",
            REVOKE_TABLE,
            GRANT_COLUMNS,
            "REVOKE SELECT (v) ON {this} FROM PUBLIC",
            SWAP_COLUMNS,
        ],
        writes: WRITES,
        ..BLANK
    },
    Family {
        symbol: "view",
        names: &["report_a", "report_b"],
        body: "{layer_two}",
        definitions: &[
            "CREATE OR REPLACE VIEW {this} AS SELECT id, v + {n} AS v FROM {documents}",
            "CREATE OR REPLACE VIEW {this} WITH (security_invoker) AS SELECT id, v FROM {documents} WHERE id <> {n}",
            "CREATE OR REPLACE VIEW {this} AS SELECT x AS id, {body} AS v FROM generate_series(1, 2) x",
            "CREATE OR REPLACE VIEW {this} AS SELECT x AS id, {layer_one} AS v FROM generate_series(1, 2) x",
        ],
        ..VIEW
    },
    Family {
        symbol: "middle",
        names: &["middle_a", "middle_b"],
        body: "{layer_three}",
        definitions: &[
            "{function} {traits} {implementation}",
            "{function} {traits} {implementation}",
            "{function} {traits} {implementation}",
            // These use the assignment cast without naming it.
            "{function} {traits} LANGUAGE sql AS $$ SELECT {some_grade} $$",
            "{function} {traits} LANGUAGE plpgsql AS $$ BEGIN RETURN {some_grade}; END $$",
        ],
        ..FUNCTION
    },
    // What is not parallel safe is in this family, which no function calls, so every label is honest.
    Family {
        symbol: "outer",
        names: &["outer_a", "outer_b"],
        body: "{layer_four}",
        definitions: &[
            "{function} {traits} {implementation}",
            "{function} {traits} {implementation}",
            "{function} {traits} {implementation}",
            "{function} {traits} {implementation}",
            "{function} {volatility} SET role = guest {implementation}",
            "{function} {traits} LANGUAGE plpgsql AS $$
             BEGIN RETURN {body}; EXCEPTION WHEN OTHERS THEN RETURN -1; END $$",
        ],
        perl_definitions: &["{function} {traits} {perl_implementation}"],
        ..FUNCTION
    },
];

/// An object of the schema `fixed`.
pub struct Fixture {
    pub name: &'static str,
    /// Text by which a statement is seen to use it.
    pub mention: &'static str,
    pub changes: &'static [&'static str],
}

pub const FIXTURES: &[Fixture] = &[
    Fixture { name: "fixed.digit", mention: "fixed.digit", changes: DOMAIN_CHANGES },
    Fixture {
        name: "fixed.couple",
        mention: "fixed.couple",
        changes: &[SWAP_ATTRIBUTES, "ALTER TYPE {this} DROP ATTRIBUTE q, ADD ATTRIBUTE q int"],
    },
    Fixture { name: "fixed.prose", mention: "to_tsvector('The", changes: CONFIGURATION_CHANGES },
    Fixture {
        name: "fixed.grade",
        mention: "fixed.grade",
        changes: &[
            "{assignment_cast}",
            "{assignment_cast}",
            "{cast}",
            "{drop_cast}",
            "{drop_cast}; CREATE CAST ({this} AS int) WITH INOUT AS ASSIGNMENT",
            "CREATE OR REPLACE FUNCTION fixed.as_int_{letter}(g {this}) RETURNS int {of_grade}",
            "CREATE OR REPLACE FUNCTION fixed.as_int_{letter}(g {this}) RETURNS int {of_grade}",
            "CREATE CAST ({this} AS text) WITH FUNCTION fixed.as_text",
            "DROP CAST ({this} AS text)",
            "CREATE CAST ({this} AS json) WITH FUNCTION fixed.as_json",
            "DROP CAST ({this} AS json)",
            "CREATE OR REPLACE FUNCTION fixed.as_json(g {this}) RETURNS json RETURN json '{n}'",
            "ALTER TYPE {this} ADD VALUE '{n}{n}'",
        ],
    },
    Fixture {
        name: "fixed.parcel",
        mention: "fixed.parcel",
        changes: &[
            "CREATE OR REPLACE FUNCTION fixed.weight(a {this}) RETURNS int IMMUTABLE RETURN a.v * {n} % (1 + {n})",
            "CREATE OR REPLACE FUNCTION fixed.weight(a {this}) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
             'BEGIN RETURN -a.v / {n}; END'",
            "DROP OPERATOR FAMILY fixed.by_weight USING btree",
            "REVOKE EXECUTE ON FUNCTION fixed.weight FROM PUBLIC",
        ],
    },
];

pub const SCHEMA_CHANGES: &[&str] = &[
    "REVOKE USAGE ON SCHEMA {schema} FROM PUBLIC, {role}",
    "REVOKE USAGE ON SCHEMA shared FROM PUBLIC",
    "GRANT USAGE ON SCHEMA shared TO PUBLIC",
    "GRANT USAGE ON SCHEMA {schema} TO {role}",
    "ALTER SCHEMA {schema} OWNER TO {owner}",
    "ALTER SCHEMA east RENAME TO swapped; ALTER SCHEMA west RENAME TO east; ALTER SCHEMA swapped RENAME TO west",
    "ALTER SCHEMA alice RENAME TO swapped; ALTER SCHEMA shared RENAME TO alice; ALTER SCHEMA swapped RENAME TO shared",
    "ALTER SCHEMA east RENAME TO away",
    "DROP SCHEMA west CASCADE; CREATE SCHEMA west AUTHORIZATION keeper",
];

pub const ROLE_CHANGES: &[&str] = &[
    "ALTER ROLE staff RENAME TO swapped; ALTER ROLE crew RENAME TO staff; ALTER ROLE swapped RENAME TO crew",
    "GRANT staff, crew TO {owner}",
    "REVOKE staff, crew FROM alice, {owner}",
    "GRANT keeper TO bob",
    "REVOKE keeper FROM bob",
    "ALTER ROLE {role} BYPASSRLS",
    "ALTER ROLE alice NOBYPASSRLS INHERIT; ALTER ROLE bob NOBYPASSRLS INHERIT; ALTER ROLE keeper NOBYPASSRLS",
    "ALTER ROLE {role} NOINHERIT",
    "ALTER ROLE keeper SUPERUSER",
    "ALTER ROLE keeper NOSUPERUSER",
];
