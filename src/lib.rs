//! A PostgreSQL query cache in shared memory that cannot stampede.
//!
//! Imports go one way: (`api`, `worker`) -> `engine` -> (`policy`, `analysis`, `result`, `store`) -> `pg`.

mod analysis;
mod api;
mod config;
mod engine;
mod fault;
mod pg;
mod policy;
mod result;
mod stepping;
mod store;
mod worker;

#[cfg(any(test, feature = "pg_test"))]
#[path = "../pgrx-tests/mod.rs"]
mod pgrx_test_modules;

use pgrx::prelude::*;

pg_module_magic!(name, version);

extension_sql_file!("../sql/duration.sql", name = "duration", bootstrap);
extension_sql_file!("../sql/tables.sql", name = "tables");
extension_sql_file!("../sql/functions.sql", name = "functions", requires = ["tables"]);
extension_sql_file!("../sql/views.sql", name = "views", requires = ["functions"]);
extension_sql_file!("../sql/advice.sql", name = "advice", requires = ["views"]);
extension_sql_file!("../sql/privileges.sql", name = "privileges", requires = ["advice"]);

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    config::register();
    pg::outlet::install_hook();
    api::install_defaults_hook();
    if pg::preload::is_in_progress() {
        store::Writes::install();
        api::install_plain_select_hooks();
        worker::register_launcher();
        pg::preload::probe_processor();
    }
}

/// `cargo pgrx test` looks for this module at the crate's root.
#[cfg(test)]
pub mod pg_test {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        Vec::new()
    }
}
