//! A PostgreSQL query cache in shared memory that cannot stampede.

pgrx::pg_module_magic!(name, version);

/// `cargo pgrx test` looks for this module at the crate's root.
#[cfg(test)]
pub mod pg_test {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        Vec::new()
    }
}
