//! For generated results of many types, every shape equals the direct query.
//!
//! The seed is fixed. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore further.

use std::cell::RefCell;
use std::env;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use stampede_tests::{Call, Session, Shape, Status, quote};

use crate::fixtures::*;
use crate::result::exact_types::connect_with_other_row_types;

const CASES: u32 = 64;
const SEED: u64 = 1;

const CREATE_TYPES: &str = "
    CREATE EXTENSION hstore;
    CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
    CREATE DOMAIN natural_number AS numeric CHECK (VALUE >= 0);
    CREATE TYPE labelled AS (label text, mood mood, numbers int[])";

/// Each type, with a regular expression for its literals.
const SCALARS: &[(&str, &str)] = &[
    ("bool", "t|f"),
    ("int2", "-?[0-9]{1,4}"),
    ("int4", "-?[0-9]{1,9}|-2147483648"),
    ("int8", "-?[0-9]{1,18}|9223372036854775807"),
    ("float4", r"-?[0-9]\.[0-9]{1,8}e-?[12]?[0-9]|NaN"),
    ("float8", r"-?[0-9]\.[0-9]{1,17}e-?[12]?[0-9]{2}|-?Infinity|-0"),
    ("numeric", r"-?[0-9]{1,200}(\.[0-9]{1,200})?|NaN"),
    ("text", r#"[^\x00]{0,20}|[a-z"\\ ,(){}\n]{100,300}|NULL"#),
    ("varchar(8)", r"\PC{0,8}"),
    ("char(3)", "[a-z]{0,3}"),
    ("name", "[a-z_]{0,63}"),
    ("bytea", r"\\x([0-9a-f]{2}){0,150}"),
    ("varbit", "[01]{0,70}"),
    ("uuid", "[0-9a-f]{32}"),
    ("date", "[12][0-9]{3}-0[1-9]-1[0-9]( BC)?|-?infinity"),
    ("timestamptz", r"[12][0-9]{3}-1[0-2]-2[0-8] 1[0-9]:[0-5][0-9]:[0-5][0-9]\.[0-9]{6}[+-]0[0-9]"),
    ("timetz", "1[0-9]:[0-5][0-9][+-]0[0-9]:30"),
    ("interval", r"-?[0-9]{1,3} mons -?[0-9]{1,3} days -?[0-9]{1,5}\.[0-9]{6} secs"),
    ("inet", r"10\.[0-9]\.[0-9]\.1[0-9]{2}/[12][0-9]|2001:db8::[0-9a-f]{1,4}"),
    ("point", r"\(-?[0-9]{1,5}\.[0-9],[0-9]{1,5}\)"),
    ("json", r#"\{"b": {0,2}[1-9][0-9]{0,30}, "a":\[("[a-z]{0,5}"|null|\{\})\]\}|null"#),
    ("jsonb", r#"\{"[a-z]{0,3}": \[[0-9]\.[0-9]{1,30}, true\]\}|"[a-z]{0,9}"|null"#),
    ("numrange", r"[\[(](-[0-9]{1,30})?,([0-9]\.[0-9]{1,30})?[\])]|empty"),
    ("int8multirange", r"\{(\[-[0-9]{1,9},0\),\[1,[1-9][0-9]{0,9}\])?\}"),
    ("mood", "sad|calm|glad"),
    ("natural_number", "[0-9]{1,40}"),
    ("labelled", r#"\([a-z]{0,9},(sad|glad)?,("\{[0-9],NULL\}")?\)"#),
    ("hstore", "([a-z]{1,5}=>([a-z]{1,9}|NULL),){0,4}"),
    ("citext", "[a-zA-Z]{0,12}"),
];

#[derive(Clone, Debug)]
enum Type {
    Scalar { name: &'static str, literals: &'static str },
    Array(Box<Type>),
    Record(Vec<Type>),
}

impl Type {
    fn any() -> impl Strategy<Value = Self> {
        let scalar = select(SCALARS).prop_map(|(name, literals)| Self::Scalar { name, literals });
        scalar.prop_recursive(3, 8, 3, |inner| {
            prop_oneof![inner.clone().prop_map(Self::array), vec(inner, 1..4).prop_map(Self::Record)]
        })
    }

    /// PostgreSQL has no arrays of arrays.
    fn array(self) -> Self {
        if matches!(self, Self::Array(_)) { self } else { Self::Array(Box::new(self)) }
    }

    fn name(&self) -> String {
        match self {
            Self::Scalar { name, .. } => (*name).into(),
            Self::Array(element) => element.name() + "[]",
            Self::Record(_) => "record".into(),
        }
    }

    fn expressions(&self) -> BoxedStrategy<String> {
        let uncast = match self {
            Self::Scalar { literals, .. } => (*literals).prop_map(|literal| quote(&literal)).boxed(),
            Self::Array(element) => {
                vec(element.expressions(), 0..4).prop_map(|elements| format!("ARRAY[{}]", elements.join(", "))).boxed()
            }
            Self::Record(fields) => expressions_for(fields).prop_map(|row| format!("ROW({})", row.join(", "))).boxed(),
        };
        let name = self.name();
        let nullable = prop_oneof![1 => Just("NULL".to_owned()), 7 => uncast];
        nullable.prop_map(move |value| format!("{value}::{name}")).boxed()
    }
}

fn expressions_for(types: &[Type]) -> Vec<BoxedStrategy<String>> {
    types.iter().map(Type::expressions).collect()
}

#[derive(Debug)]
struct Case {
    columns: String,
    query: String,
}

impl Case {
    fn any() -> impl Strategy<Value = Self> {
        let with_rows = |types: Vec<Type>| (vec(expressions_for(&types), 1..5), Just(types));
        vec(Type::any(), 1..10).prop_flat_map(with_rows).prop_map(|(rows, types)| {
            let select =
                |row: &Vec<String>| format!("SELECT {}", list(row, |value, name| format!("{value} AS {name}")));
            Self {
                columns: list(&types, |column_type, name| format!("{name} {}", column_type.name())),
                query: rows.iter().map(select).collect::<Vec<_>>().join(" UNION ALL "),
            }
        })
    }

    fn check(&self, computer: &mut Session, reader: &mut Session) {
        let mut shapes = vec![Shape::Jsonb, Shape::Json, Shape::Rows(&self.columns)];
        // No named type can have an anonymous record in it.
        if !self.columns.contains(" record") {
            computer.run(&format!("DROP TYPE IF EXISTS generated; CREATE TYPE generated AS ({})", self.columns));
            shapes.push(Shape::RowsAs("generated"));
        }
        let call = Call::new("generated", &self.query);
        for first in &shapes {
            computer.run("SELECT cache_clear()");
            computer.expect_shape(*first, &call, Status::Miss);
            for shape in shapes.iter().chain([&Shape::Peek]) {
                reader.expect_shape(*shape, &call, Status::Hit);
            }
        }
    }
}

/// Describes each item with the name of its column.
fn list<T>(items: &[T], describe: impl Fn(&T, String) -> String) -> String {
    // The names descend, so that column order is not jsonb's order.
    let names = ('a'..='z').rev().map(String::from);
    items.iter().zip(names).map(|(item, name)| describe(item, name)).collect::<Vec<_>>().join(", ")
}

#[test]
fn every_shape_equals_the_direct_query_on_a_miss_and_on_a_hit_from_another_connection() {
    let (cluster, mut db) = start();
    db.run(CREATE_TYPES);
    let sessions = RefCell::new((db, connect_with_other_row_types(&cluster)));
    let mut config = Config { failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
    if env::var_os("PROPTEST_CASES").is_none() {
        config.cases = CASES;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(SEED);
    }
    let outcome = TestRunner::new(config).run(&Case::any(), |case| {
        let (computer, reader) = &mut *sessions.borrow_mut();
        case.check(computer, reader);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
