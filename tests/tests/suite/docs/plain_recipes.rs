//! The Django and SQLAlchemy recipes of the page on plain `SELECT`s run as written.

use stampede_tests::stdout_of;

use crate::docs::drivers::{CREATE_SALES, fenced_blocks, interpreter};
use crate::preloaded::*;

const PAGE: &str = "docs/plain-selects.md";

/// A second run must print the same from the cache, and a third, after an invalidation, the new totals.
fn assert_recipe_runs(library: &str) {
    let (cluster, mut db) = start_preloaded();
    db.run(CREATE_SALES);
    let blocks = fenced_blocks(PAGE, "python");
    let source = blocks.iter().find(|source| source.contains(&format!("from {library}"))).expect("a recipe");
    let run = || stdout_of(&mut interpreter(&cluster, "python", source));
    let totals =
        "SELECT region || ' ' || sum(amount) FROM sales WHERE sold_on >= '2025-01-01' GROUP BY region ORDER BY 1";

    let old = db.value(totals);
    assert_eq!(run().trim_end(), old);
    db.run("UPDATE sales SET amount = amount + 1");
    assert_eq!(run().trim_end(), old);
    assert_eq!(db.value("SELECT key, hits FROM cache_entries"), "sales|1");
    db.invalidate("'sales'");
    assert_eq!(run().trim_end(), db.value(totals));
}

#[test]
fn the_django_recipe_runs() {
    assert_recipe_runs("django");
}

#[test]
fn the_sqlalchemy_recipe_runs() {
    assert_recipe_runs("sqlalchemy");
}
