//! Writes, invalidations, DDL and changes of `max_memory`.

use std::thread::sleep;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::connection::Connection;
use super::{Run, count};
use crate::SUPERUSER;

const WRITE_PAUSE: Duration = Duration::from_millis(40);
const ADMINISTRATION_PAUSE: Duration = Duration::from_millis(700);

const MEMORY_SIZES: &[&str] = &["1MB", "2MB", "4MB", "8MB"];

/// Each locks one object, so that none can deadlock with a reader.
const DDL_THAT_KEEPS_THE_ANSWER: &[&str] = &[
    "ALTER POLICY own_rows ON items USING (tenant = current_setting('soak.tenant')::int)",
    "GRANT SELECT ON items TO bystander; REVOKE SELECT ON items FROM bystander",
    "GRANT readers TO bystander; REVOKE readers FROM bystander",
    "ALTER FUNCTION opaque_parts COST 100",
    "CREATE TABLE scratch (id int PRIMARY KEY); DROP TABLE scratch",
    "ANALYZE items",
    "VACUUM (TRUNCATE false) items, cache_log",
];

pub fn apply(run: &Run, connection: &mut Connection, name: &str, statements: &[impl AsRef<str>]) {
    if connection.attempt(|client| statements.iter().try_for_each(|sql| client.batch_execute(sql.as_ref()))).is_some() {
        run.record(|report| count(&mut report.changes, name));
    }
}

pub fn write(run: &Run, random: &mut StdRng) {
    let mut connection = Connection::new(run, SUPERUSER, "writer");
    while run.goes_on() {
        let (name, sql) = draw_write(random, run.soak.is_preloaded);
        apply(run, &mut connection, name, &[sql]);
        sleep(WRITE_PAUSE);
    }
}

fn draw_write(random: &mut StdRng, is_preloaded: bool) -> (&'static str, String) {
    let item = (1000.0 * random.random::<f64>().powi(3)) as u32;
    // The items that come from a nested call have an inner entry, which only its tag reaches.
    let write = |condition: &str, selector: &str| {
        format!(
            "WITH changed AS (UPDATE items SET version = version + 1 WHERE {condition} RETURNING id)
             SELECT cache_invalidate(tag => 'item ' || id) FROM changed WHERE id % 16 = 4 GROUP BY id;
             SELECT cache_invalidate({selector})"
        )
    };
    let (one_item, key) = (format!("id = {item}"), format!("'item/{item}/'"));
    match random.random_range(0..200) {
        0 => ("invalidation of a relation", write("id < 20", "relation => 'items'")),
        1..20 => {
            let shelf = item % 50;
            ("invalidation of a tag", write(&format!("id % 50 = {shelf}"), &format!("tag => 'shelf {shelf}'")))
        }
        20..40 => ("invalidation of a prefix", write(&one_item, &format!("prefix => 'item/{item}'"))),
        40..60 => ("soft invalidation", format!("SELECT cache_invalidate({key}, soft => true)")),
        60..80 if is_preloaded => {
            ("tracked write", format!("UPDATE items SET version = version + 1 WHERE id = {}", item / 16 * 16 + 5))
        }
        _ => ("invalidation of a key", write(&one_item, &key)),
    }
}

pub fn administer(run: &Run, random: &mut StdRng) {
    let mut connection = Connection::new(run, SUPERUSER, "administrator");
    for round in (1..).take_while(|_| run.goes_on()) {
        // This also loads the library, without which ALTER SYSTEM does not know the setting.
        let validate = "SELECT cache_validate()";
        match round % 6 {
            1 | 4 => {
                let size = MEMORY_SIZES.choose(random).expect("a size");
                let resize = format!("ALTER SYSTEM SET pg_stampede.max_memory = '{size}'");
                apply(run, &mut connection, "max_memory", &[validate, &resize, "SELECT pg_reload_conf()"]);
            }
            2 => {
                let replace = format!(
                    "CREATE OR REPLACE VIEW stock WITH (security_invoker) AS SELECT *, {round} AS edition FROM items"
                );
                apply(run, &mut connection, "DDL that changes the answer", &[&replace, validate]);
            }
            _ => {
                let ddl = DDL_THAT_KEEPS_THE_ANSWER.choose(random).expect("a statement");
                apply(run, &mut connection, "other DDL", &[ddl, validate]);
            }
        }
        sleep(ADMINISTRATION_PAUSE);
    }
}
