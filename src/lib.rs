//! A PostgreSQL query cache in shared memory that cannot stampede.
//!
//! Imports go one way: `api` -> (`plain`, `warm`) -> `engine` -> (`changes`, `result`, `job`, `request`, `rules`) ->
//! (`analysis`, `store`) -> (`validity`, `pg`) -> `policy`.

mod analysis;
mod api;
mod changes;
mod config;
mod duration;
mod engine;
mod fault;
mod job;
mod pg;
mod plain;
mod policy;
mod request;
mod result;
mod rules;
mod stepping;
mod store;
mod validity;
mod warm;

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
extension_sql_file!("../sql/tracking.sql", name = "tracking", requires = ["advice"]);
extension_sql_file!("../sql/privileges.sql", name = "privileges", requires = ["tracking"]);

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    pg::error::set_memory_aside();
    config::register();
    pg::output::install_hook();
    plain::install_defaults_hook();
    if pg::preload::is_in_progress() {
        changes::Commits::install();
        plain::install_hooks();
        warm::register_launcher();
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
