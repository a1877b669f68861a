//! The SQL functions, as one connection sees them.

#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    fn text(sql: &str) -> String {
        Spi::get_one(&format!("SELECT ({sql})::text")).expect(sql).expect(sql)
    }

    /// A call's value and status.
    fn call(expression: &str) -> (String, String) {
        (text(expression), text("SELECT status FROM cache_last_call()"))
    }

    #[pg_test]
    fn a_miss_is_followed_by_hits_in_every_shape() {
        let arguments = "'shapes', 'SELECT random() AS r', '1 hour'";
        let (value, status) = call(&format!("cache_get_or_compute({arguments}) -> 0 ->> 'r'"));
        assert_eq!(status, "miss");
        for shape in [
            "(cache_json(#) -> 0 ->> 'r')",
            "(cache_peek(#) -> 0 ->> 'r')",
            "(SELECT r FROM cache_rows(#) AS t(r float8))",
            "(SELECT * FROM cache_rows_as(NULL::float8, #))",
        ] {
            let comparison = format!("{}::float8 = '{value}'::float8", shape.replace('#', arguments));
            assert_eq!(call(&comparison), ("true".into(), "hit".into()), "{shape}");
        }
    }

    #[pg_test]
    fn a_table_made_in_this_transaction_is_read_afresh() {
        Spi::run("CREATE TABLE own (n int); INSERT INTO own VALUES (1)").unwrap();
        let sum = "cache_json('own', 'SELECT sum(n) FROM own', 60)";
        assert_eq!(call(sum), (r#"[{"sum":1}]"#.into(), "bypass".into()));
        Spi::run("INSERT INTO own VALUES (2)").unwrap();
        assert_eq!(call(sum), (r#"[{"sum":3}]"#.into(), "bypass".into()));
    }

    #[pg_test]
    fn the_signatures_and_the_rules_have_the_library_s_options() {
        let options = crate::policy::options::OPTIONS
            .iter()
            .map(|(name, _)| name.to_string_lossy())
            .collect::<Vec<_>>()
            .join(",");
        let columns = "SELECT string_agg(attname, ',' ORDER BY attnum) FROM pg_attribute \
                       WHERE attrelid = 'cache_rules'::regclass AND attnum > 2";
        assert_eq!(text(columns), options);
        let arguments = "SELECT array_to_string(proargnames, ',') FROM pg_proc WHERE proname = 'cache_json'";
        assert_eq!(text(arguments), format!("key,query,{}", options.replacen(',', ",params,tags,scope,", 1)));
    }

    #[pg_test]
    fn every_catalog_has_a_use() {
        let listed: Vec<String> =
            crate::analysis::CATALOGS.iter().map(|catalog| catalog.id.to_u32().to_string()).collect();
        let differences = format!(
            "SELECT coalesce(string_agg(coalesce(relname, id::text), ','), '') \
             FROM (SELECT oid, relname FROM pg_class WHERE relnamespace = 11 AND relkind = 'r') AS catalogs \
             FULL JOIN unnest('{{{}}}'::oid[]) AS id ON id = oid WHERE id IS NULL OR oid IS NULL",
            listed.join(",")
        );
        assert_eq!(text(&differences), "");
    }

    #[pg_test]
    fn every_built_in_function_that_is_not_immutable_has_a_class() {
        let ids = "SELECT array_agg(oid) FROM pg_proc WHERE provolatile <> 'i' AND oid < 16384";
        let ids = Spi::get_one::<Vec<pg_sys::Oid>>(ids).unwrap().unwrap();
        assert!(ids.len() > 500);
        let unlisted =
            ids.into_iter().filter_map(crate::pg::catalog::function).filter(|f| !crate::analysis::is_listed(f));
        assert_eq!(
            unlisted.map(|function| function.name().to_owned()).collect::<Vec<_>>(),
            [] as [std::ffi::CString; 0]
        );
    }

    #[pg_test]
    fn a_duration_reads_back_as_it_prints() {
        for written in ["0", "0.000001", "1.5", "10", "600", "3600", "36 hours", "1e300"] {
            let duration = format!("'{written}'::cache_duration");
            assert_eq!(text(&format!("{duration}::text::cache_duration::interval = {duration}::interval")), "true");
        }
    }

    #[pg_test(error = "cannot cache a query that modifies data")]
    fn a_write_is_refused() {
        Spi::run("CREATE TABLE kept (n int)").unwrap();
        text("cache_json('write', 'WITH gone AS (DELETE FROM kept RETURNING n) TABLE gone', 60)");
    }
}
