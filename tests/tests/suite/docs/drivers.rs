//! The documentation's examples run as written, through real drivers, directly and behind PgBouncer.

use std::fs;
use std::path::Path;
use std::process::Command;

use stampede_tests::{Cluster, Installation, Pooler, SUPERUSER, stdout_of};

/// Holds `package.json`, and so the packages that JavaScript examples import.
const TESTS_DIRECTORY: &str = env!("CARGO_MANIFEST_DIR");

const DRIVERS_PAGE: &str = "docs/drivers.md";

pub const CREATE_SALES: &str = "
    CREATE TABLE sales (region text, amount numeric, sold_on date);
    INSERT INTO sales VALUES
        ('eu', 100.25, '2025-01-01'), ('eu', 23.5, '2025-06-30'), ('eu', 7, '2024-12-31'), ('us', 40, '2025-03-01')";

/// What each example on the drivers' page asks for.
const EU_TOTAL: &str = "SELECT sum(amount) FROM sales WHERE region = 'eu' AND sold_on >= '2025-01-01'";

/// The drivers' page, the README and the pages beside it.
fn pages_with_programs() -> Vec<String> {
    let root = fs::read_dir(Path::new(TESTS_DIRECTORY).join("..")).expect("list the repository");
    let names = root.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    names.filter(|name| name.ends_with(".md")).chain([DRIVERS_PAGE.into()]).collect()
}

pub fn fenced_blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(TESTS_DIRECTORY).join("..").join(page));
    let text = text.unwrap_or_else(|error| panic!("could not read {page}: {error}"));
    let opening = format!("```{language}\n");
    let up_to_closing = |rest: &str| rest.split_once("```").expect("a closing fence").0.to_owned();
    text.split(&opening).skip(1).map(up_to_closing).collect()
}

pub fn interpreter(cluster: &Cluster, language: &str, source: &str) -> Command {
    let mut command;
    match language {
        "sql" => {
            let script = cluster.directory().join("example.sql");
            fs::write(&script, source).expect("write the example");
            command = cluster.psql();
            command.arg("--file").arg(script);
        }
        "python" => {
            // Debian's packages are for Debian's interpreter, which may not be the first on the path.
            command = Installation::get().command("/usr/bin/python3");
            command.args(["-c", source]);
        }
        "js" => {
            command = Installation::get().command("/usr/bin/env");
            command.args(["node", "--input-type=module", "--eval", source]).current_dir(TESTS_DIRECTORY);
        }
        _ => panic!("no interpreter for {language}"),
    }
    cluster.aim(&mut command);
    command
}

/// Runs each example directly, when it must fill the cache, and then through the pool, when it must hit.
fn assert_examples_run(language: &str, pages: &[String]) {
    let cluster = Cluster::builder().start();
    let pooler = Pooler::start(&cluster, SUPERUSER, 2);
    let mut db = cluster.connect();
    db.run(CREATE_SALES);
    assert!(!fenced_blocks(DRIVERS_PAGE, language).is_empty());
    for page in pages {
        for source in fenced_blocks(page, language) {
            db.run("SELECT cache_clear(), cache_stats_reset()");
            let mut command = interpreter(&cluster, language, &source);
            let printed = stdout_of(&mut command);
            assert!(db.holds("SELECT computations > 0 FROM cache_stats"), "{page} cached nothing:\n{source}");
            if page == DRIVERS_PAGE {
                assert!(printed.contains(&db.value(EU_TOTAL)), "{source}\nprinted {printed}");
            }

            db.run("SELECT cache_stats_reset()");
            pooler.intercept(&mut command);
            assert_eq!(stdout_of(&mut command), printed, "{page}:\n{source}");
            assert!(db.holds("SELECT hits > 0 FROM cache_stats"), "{page} had no hit:\n{source}");
        }
    }
}

#[test]
fn the_sql_examples_run_in_psql() {
    assert_examples_run("sql", &[DRIVERS_PAGE.into()]);
}

#[test]
fn the_python_examples_run_with_psycopg() {
    assert_examples_run("python", &pages_with_programs());
}

#[test]
fn the_javascript_examples_run_with_node_postgres() {
    assert_examples_run("js", &pages_with_programs());
}
