//! Random SQL from templates, in which `{symbol}` stands for a rule's choice or for an object's name.
//!
//! Expressions turn an integer `x` into an integer. They come in layers, each of which uses only objects
//! defined with the layers below it, so nothing is recursive however names resolve.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::objects::FAMILIES;

pub const SCHEMAS: &[&str] = &["base", "shared", "east", "west", "alice", "keeper"];

/// A choice that is listed twice is twice as likely.
const RULES: &[(&str, &[&str])] = &[
    ("n", &["1", "2", "3", "4", "5", "6"]),
    ("letter", &["a", "b"]),
    ("flag", &["true", "false"]),
    ("role", &["alice", "bob", "keeper", "staff", "crew"]),
    ("owner", &["alice", "bob", "keeper", "keeper", "postgres"]),
    ("schema", SCHEMAS),
    (
        "path",
        &[
            "base",
            "shared, base",
            "east, base",
            "east, base",
            "west, base",
            "west, base",
            "\"$user\", shared, base",
            "east, shared, base, pg_catalog",
        ],
    ),
    (
        "setting",
        &[
            "current_setting('app.tenant')::int",
            "current_setting('app.' || 'tenant')::int",
            "coalesce(current_setting('app.level', true), '0')::int",
            "length(current_user)",
            "length(session_user)",
        ],
    ),
    ("arithmetic", &["x + {n}", "x * {n} % 7", "9 - x % {n}"]),
    ("argument", &["x", "x", "x", "{n}", "x::smallint"]),
    ("sentence", &["'The cats were running'"]),
    ("some_parcels", &["(SELECT g, ROW(g)::fixed.parcel AS p FROM generate_series(1, 6) g) parcels"]),
    ("some_grade", &["'1'::fixed.grade", "enum_last(NULL::fixed.grade)"]),
    (
        "reg",
        &[
            "'{rates}'::regclass",
            "'{view}'::regclass",
            "'{enum}'::regtype",
            "'{pure}(int)'::regprocedure",
            "'{record}'::regproc",
            "'{operator}(int, int)'::regoperator",
            "'{configuration}'::regconfig",
            "'{dictionary}'::regdictionary",
            "'east'::regnamespace",
            "'staff'::regrole",
            "('{rates}' || '')::regclass",
        ],
    ),
    // Values of any type.
    (
        "value",
        &[
            "{reg}",
            "ARRAY[{reg}]",
            "{reg}::oid",
            "pg_has_role('staff'::regrole, 'MEMBER')",
            "enum_range(NULL::{enum})",
            "enum_first(NULL::{enum})",
            "ROW(x, {n})::{composite}",
            "ROW(x, ROW(x, {n})::{composite})",
            "jsonb_populate_record(NULL::fixed.couple, jsonb_build_object('p', x, 'q', {n}))",
            "to_tsvector('{configuration}', {sentence})",
            "to_tsvector({sentence})",
            "ts_lexize('{dictionary}', 'the') || ts_lexize('{dictionary}', 'cats')",
            "(SELECT array_agg(g ORDER BY p, g) FROM {some_parcels})",
            "(SELECT r FROM {rates} r ORDER BY id, v LIMIT 1)",
            "(SELECT min(tableoid::regclass::text) FROM {rates})",
            "(SELECT max(ctid) FROM {rates})",
        ],
    ),
    (
        "comparing",
        &[
            "(SELECT count(*)::int FROM (SELECT DISTINCT p FROM {some_parcels}) kinds)",
            "(SELECT sum(least)::int FROM (SELECT min(g) AS least FROM {some_parcels} GROUP BY p) kinds)",
            "(greatest(ROW(x)::fixed.parcel, ROW({n})::fixed.parcel)).v",
        ],
    ),
    (
        "layer_one",
        &[
            "x + {setting}",
            "{pure}({argument})::int",
            "(SELECT sum(v)::int FROM {rates} WHERE id <= x + {n})",
            "(SELECT count(*)::int + max(id) FROM {rates})",
            "(x % 3)::{domain} + {n}",
            "(hashtext(({value})::text) & 255)",
            "(hashtext(to_jsonb({value})::text) & 255)",
            "{comparing}",
        ],
    ),
    (
        "layer_two",
        &[
            "{inner}({argument})",
            "{inner}({argument})",
            "(x {operator} {n})",
            "{some_grade}::int",
            "length({some_grade}::text)",
            "(SELECT {aggregate}(g ORDER BY g) FROM generate_series(1, 2) g)",
            "(hashtext(to_jsonb({record}(x))::text) & 255)",
        ],
    ),
    (
        "layer_three",
        &[
            "{layer_two}",
            "(SELECT sum(id * v)::int FROM {documents})",
            "(SELECT sum(id * v)::int FROM {documents})",
            "(SELECT sum(id + v)::int FROM {view})",
        ],
    ),
    ("layer_four", &["{middle}({argument})", "{middle}(x) + {layer_one}", "{layer_three}"]),
    ("is_caller", &["who = current_user", "who = current_setting('app.tenant')"]),
    // Only policies read the membership tables, because without preloading other reads may be old.
    ("membership", &["(SELECT count(*)::int FROM {members} m WHERE m.id = x AND {is_caller})"]),
    (
        "condition",
        &[
            "id IN (SELECT id FROM {members} WHERE {is_caller})",
            "id IN (SELECT id FROM {roster} WHERE {is_caller})",
            "{admits}(id) > 0",
            "{admits}(id) > 0",
            "id % 3 <> {setting} % 3",
            "({inner}(id) + id) % 2 = 0",
            "id > {n} OR pg_has_role('staff', 'USAGE')",
        ],
    ),
    ("member", &["'alice'", "'bob'", "'keeper'", "'1'", "'2'"]),
    ("volatility", &["STABLE", "STABLE", "VOLATILE"]),
    ("security", &["", "SECURITY DEFINER"]),
    ("own_settings", &["", "", "", "SET search_path = {path}", "SET search_path = {path}", "SET app.tenant = {n}"]),
    ("traits", &["{volatility} {security} {own_settings}"]),
    ("parallel", &["", "PARALLEL SAFE", "PARALLEL SAFE", "PARALLEL SAFE"]),
    (
        "implementation",
        &[
            "LANGUAGE sql AS $$ SELECT {body} $$",
            "LANGUAGE sql AS $$ SELECT {body} $$",
            "BEGIN ATOMIC SELECT {body}; END",
            "LANGUAGE plpgsql AS $$ BEGIN RETURN {body}; END $$",
            "LANGUAGE plpgsql AS $$ BEGIN IF x > {n} THEN RETURN {body}; END IF; RETURN {body}; END $$",
            // A connection resolves a variable's type once, and nothing makes it do so again. Were the name
            // to move, two connections with the same role and settings would have different right answers.
            "LANGUAGE plpgsql AS $$ DECLARE d fixed.digit := x % 3; BEGIN RETURN d + {body}; END $$",
            "LANGUAGE plpgsql AS $$ DECLARE r int;
             BEGIN EXECUTE $q$ SELECT {body} FROM (SELECT $1 AS x) s $q$ INTO r USING x; RETURN r; END $$",
        ],
    ),
    (
        "perl_implementation",
        &["LANGUAGE plperl AS $$
           my $query = q~SELECT {body} AS r FROM (SELECT ~ . ($_[0] // 0) . ' AS x) s';
           return spi_exec_query($query)->{'rows'}[0]{'r'} $$"],
    ),
    ("function", &["CREATE OR REPLACE FUNCTION {this}(x int) RETURNS int"]),
    ("of_grade", &["LANGUAGE sql {traits} AS $$ SELECT {layer_one} FROM cardinality(enum_range(NULL, g)) x $$"]),
    ("drop_cast", &["DROP CAST IF EXISTS (fixed.grade AS int)"]),
    ("cast", &["{drop_cast}; CREATE CAST (fixed.grade AS int) WITH FUNCTION fixed.as_int_{letter}"]),
    ("assignment_cast", &["{cast} AS ASSIGNMENT"]),
    (
        "operator_class",
        &["CREATE OPERATOR CLASS fixed.by_weight DEFAULT FOR TYPE fixed.parcel USING btree AS
           OPERATOR 1 fixed.<, OPERATOR 3 fixed.=, OPERATOR 5 fixed.>,
           FUNCTION 1 fixed.compare(fixed.parcel, fixed.parcel)"],
    ),
    ("stemmer", &["simple", "english_stem", "french_stem", "{dictionary}", "{dictionary}"]),
    ("policy", &["CREATE POLICY visible ON {this} USING ({condition})"]),
];

pub struct Generator {
    pub random: StdRng,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: StdRng::seed_from_u64(seed) }
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        choices.choose(&mut self.random).expect("a choice")
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    /// Fills in a template, on one line. `bindings` give symbols that have no rule.
    pub fn expand(&mut self, template: &str, bindings: &[(&str, &str)]) -> String {
        let mut pieces = template.split('{');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            // Perl's hash keys are quoted, which tells them from symbols.
            if piece.starts_with('\'') {
                text += &format!("{{{piece}");
                continue;
            }
            let (symbol, rest) = piece.split_once('}').expect("a closing brace");
            let choice = self.choose(symbol, bindings);
            text += &self.expand(&choice, bindings);
            text += rest;
        }
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn choose(&mut self, symbol: &str, bindings: &[(&str, &str)]) -> String {
        if let Some((_, text)) = bindings.iter().find(|(name, _)| *name == symbol) {
            return (*text).into();
        }
        if let Some((_, choices)) = RULES.iter().find(|(name, _)| *name == symbol) {
            return (*self.pick(choices)).into();
        }
        let family = FAMILIES.iter().find(|family| family.symbol == symbol);
        let family = family.unwrap_or_else(|| panic!("no rule for {symbol}"));
        let schema = if symbol != "operator" && self.chance(0.15) { "base." } else { "" };
        format!("{schema}{}", self.pick(family.names))
    }
}
