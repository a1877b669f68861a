//! A database that 0.1.0 has written comes through an upgrade to this version.
//!
//! `STAMPEDE_OLD_RELEASE` names the folder with the files of 0.1.0. Each test swaps files in a copy of the server.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use stampede_tests::{Call, Cluster, ClusterBuilder, Installation, SUPERUSER, Session, Status, stdout_of};
use tempfile::TempDir;

const OLD_VERSION: &str = "0.1.0";
const NEW_VERSION: &str = env!("CARGO_PKG_VERSION");
const INSUFFICIENT_PRIVILEGE: &str = "42501";

const VERSION: &str = "SELECT extversion FROM pg_extension WHERE extname = 'pg_stampede'";
const UPDATE: &str = "ALTER EXTENSION pg_stampede UPDATE";
const SURFACE: &str = include_str!("../surface/describe.sql");

/// What `pg_dump` takes to be the extension's own grants, and so leaves out.
const INITIAL_PRIVILEGES: &str = "
    SELECT pg_describe_object(classoid, objoid, objsubid), ARRAY(SELECT unnest(initprivs)::text ORDER BY 1)
    FROM pg_init_privs WHERE privtype = 'e' AND initprivs::text ~ '[{,](?!postgres=)' ORDER BY 1";

const CREATE_ROLES: &str = r#"
    CREATE ROLE reader LOGIN;
    CREATE ROLE manager LOGIN;
    CREATE ROLE "Night shift" ROLE manager;
    CREATE ROLE invalidator LOGIN;
    CREATE ROLE outsider LOGIN"#;

/// `invalidator` has one function of the `manage` level, and not the level.
const GRANT_ACCESS: &str = r#"
    SELECT cache_grant('reader'), cache_grant('manager', 'manage'), cache_grant('Night shift', 'manage');
    GRANT EXECUTE ON FUNCTION cache_invalidate TO invalidator"#;

const EVERY_OPTION: &str = "beta => 0.5, stale_while_revalidate => '2 min', stale_if_error => '1 day', \
    wait_timeout => '45 s', max_waiters => 7, empty_ttl => '10 min', jitter => 0.125, invalidate_on_write => true";

/// A copy of the server under test in which only the extension's files differ.
struct ServerCopy {
    root: TempDir,
    libraries: PathBuf,
    extensions: PathBuf,
}

impl ServerCopy {
    fn with_old_release() -> Self {
        let share = pg_config("--sharedir");
        let copy = Self {
            root: Installation::get().private_directory(),
            libraries: pg_config("--pkglibdir"),
            extensions: share.join("extension"),
        };
        for directory in [&copy.extensions, &share, &copy.libraries, Installation::get().bindir()] {
            fs::create_dir_all(copy.path_of(directory)).expect("make a directory");
            for file in files_in(directory) {
                if file.ends_with("postgres") {
                    // The server would follow a link back to the original's files.
                    fs::copy(&file, copy.path_of(&file)).expect("copy the server");
                } else if !is_ours(&file) && !copy.path_of(&file).exists() {
                    symlink(&file, copy.path_of(&file)).expect("link a file");
                }
            }
        }
        let release = env::var_os("STAMPEDE_OLD_RELEASE").expect("STAMPEDE_OLD_RELEASE, which scripts/test sets");
        copy.install(files_in(Path::new(&release)));
        copy
    }

    fn path_of(&self, original: &Path) -> PathBuf {
        self.root.path().join(original.strip_prefix("/").expect("an absolute path"))
    }

    /// Replaces the extension's files, as a package manager does. Running servers keep the library that they have.
    fn install(&self, files: impl Iterator<Item = PathBuf>) {
        let (libraries, extensions) = (self.path_of(&self.libraries), self.path_of(&self.extensions));
        for file in files_in(&libraries).chain(files_in(&extensions)).filter(|file| is_ours(file)) {
            fs::remove_file(file).expect("remove a file");
        }
        for file in files {
            let directory = if file.extension().is_some_and(|end| end == "so") { &libraries } else { &extensions };
            fs::copy(&file, directory.join(file.file_name().expect("a name"))).expect("install a file");
        }
    }

    fn install_new_release(&self) {
        self.install(files_in(&self.libraries).chain(files_in(&self.extensions)).filter(|file| is_ours(file)));
    }

    fn builder(&self) -> ClusterBuilder {
        Cluster::builder().server_program(&self.path_of(&Installation::get().bindir().join("postgres")))
    }
}

fn pg_config(flag: &str) -> PathBuf {
    let program = env::var_os("PG_CONFIG").unwrap_or_else(|| "pg_config".into());
    stdout_of(Command::new(program).arg(flag)).trim_end().into()
}

fn files_in(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).unwrap_or_else(|error| panic!("could not list {directory:?}: {error}"));
    entries.map(|entry| entry.expect("a file").path())
}

fn is_ours(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pg_stampede"))
}

/// The library of 0.1.0 has no `cache_note_write`, which tells it from the new one whatever the catalog says.
#[track_caller]
fn assert_library_is_old(db: &mut Session, is_old: bool) {
    let created = db.try_value(
        "CREATE FUNCTION pg_temp.probe() RETURNS trigger LANGUAGE c AS '$libdir/pg_stampede', 'cache_note_write';
         DROP FUNCTION pg_temp.probe",
    );
    assert_eq!(created.err().map(|failure| failure.sqlstate().to_owned()).as_deref(), is_old.then_some("42883"));
}

/// A call on the warm list, and what its connection runs first.
struct WarmCall {
    login: &'static str,
    setup: &'static str,
    call: Call,
    expected: &'static str,
}

impl WarmCall {
    fn all() -> [Self; 4] {
        let by_size = "SELECT $1 AS size, sum(amount) FROM sales WHERE region = $2";
        let local = "SELECT '2025-01-01 00:00+00'::timestamptz::text AS at, current_setting('app.region') AS region";
        [
            Self {
                login: "manager",
                setup: "",
                call: Call::new("warm:params", by_size)
                    .with("params => ROW('large'::size, 'eu'), tags => '{sales,\"a b\"}'")
                    .with(EVERY_OPTION),
                expected: r#"[{"sum": 30, "size": "large"}]"#,
            },
            Self {
                login: "manager",
                setup: "SET timezone = 'Asia/Tokyo'; SET app.region = 'eu'",
                call: Call::new("warm:settings", local),
                expected: r#"[{"at": "2025-01-01 09:00:00+09", "region": "eu"}]"#,
            },
            Self {
                login: "manager",
                setup: r#"SET ROLE "Night shift""#,
                call: Call::new("warm:role", "SELECT current_user AS role, count(*) FROM sales"),
                expected: r#"[{"role": "Night shift", "count": 3}]"#,
            },
            Self {
                login: SUPERUSER,
                setup: "SET app.region = 'us'",
                call: Call::new("warm:scope", "SELECT amount FROM sales WHERE region = current_setting('app.region')")
                    .with("scope => 'us'"),
                expected: r#"[{"amount": 40}]"#,
            },
        ]
    }

    fn connect(&self, cluster: &Cluster) -> Session {
        let mut session = cluster.connect_as(self.login);
        session.run(self.setup);
        session
    }

    fn keep_warm(&self, cluster: &Cluster) {
        self.connect(cluster).run(&format!("SELECT cache_keep_warm({})", self.call.arguments()));
    }
}

/// Peeking never computes, so only the warm list can have stored these results.
fn assert_kept_warm(cluster: &Cluster) {
    for _ in 0..2 {
        for warm in WarmCall::all() {
            let mut session = warm.connect(cluster);
            session.wait_until(&format!("SELECT cache_peek({}) IS NOT NULL", warm.call.arguments()));
            assert_eq!(session.expect(&warm.call, Status::Hit), warm.expected);
        }
        cluster.connect().run("SELECT cache_clear()");
    }
}

/// Starts 0.1.0 with rules, a warm list and grants.
fn start_in_use(server: &ServerCopy) -> Cluster {
    let cluster = server.builder().preload().start();
    let mut db = cluster.connect();
    assert_eq!(db.value(VERSION), OLD_VERSION);
    assert_library_is_old(&mut db, true);
    db.run(&format!(
        "{CREATE_ROLES}; {GRANT_ACCESS};
         CREATE TYPE size AS ENUM ('small', 'large');
         CREATE TABLE sales (region text, amount int);
         INSERT INTO sales VALUES ('eu', 10), ('eu', 20), ('us', 40);
         CREATE TABLE counter AS SELECT 0 AS n;
         ALTER TABLE counter OWNER TO manager;
         GRANT SELECT ON sales, counter TO PUBLIC;
         INSERT INTO cache_rules VALUES
             ('rule:', true, '1 hour', 0.5, '2 min', '1 day', '45 s', 7, '10 min', 0.125, true);
         INSERT INTO cache_rules (key_prefix, enabled) VALUES ('off:', false);
         SELECT cache_invalidate(tag => 'sales')"
    ));
    assert!(db.holds("SELECT r IS NOT NULL FROM cache_rules r WHERE enabled"), "the rule leaves an option out");
    for warm in WarmCall::all() {
        warm.keep_warm(&cluster);
    }
    assert_kept_warm(&cluster);
    cluster
}

fn stored_rows(cluster: &Cluster) -> Vec<Vec<String>> {
    let rows = cluster.connect().rows("TABLE cache_rules ORDER BY key_prefix; TABLE cache_warm_list ORDER BY key");
    assert_eq!(rows.len(), 2 + WarmCall::all().len());
    rows
}

/// The catalog of this version when it is installed, and not updated, before `grants` run.
fn fresh_catalog(grants: &str) -> [String; 2] {
    let cluster = Cluster::builder().start();
    cluster.connect().run(&format!("{CREATE_ROLES}; {grants}"));
    catalog(&mut cluster.connect())
}

fn catalog(db: &mut Session) -> [String; 2] {
    [SURFACE, INITIAL_PRIVILEGES].map(|query| db.value(query))
}

#[track_caller]
fn assert_same_catalog(actual: &[String; 2], expected: &[String; 2]) {
    for (actual, expected) in actual.iter().zip(expected) {
        assert!(expected.contains("cache_track"));
        let mut pairs = actual.lines().zip(expected.lines());
        assert!(actual == expected, "first difference: {:?}\n{actual}", pairs.find(|(one, other)| one != other));
    }
}

/// Reads on `server`, in every way, while `primary` writes and invalidates. They may be the same.
fn assert_calls_work(primary: &Cluster, server: &Cluster) {
    let query = "SELECT n FROM counter";
    let plain = Call::new("plain", query).with("tags => '{counters}'");
    let (mut reader, mut manager) = (server.connect_as("reader"), primary.connect_as("manager"));
    let mut change = |sql: &str| {
        manager.run(&format!("UPDATE counter SET n = n + 1; {sql}"));
        if server.directory() != primary.directory() {
            server.wait_for_replay_of(primary);
        }
        manager.value(query)
    };

    for selector in ["key => 'plain'", "prefix => 'pl'", "tag => 'counters'", "relation => 'counter'"] {
        change(&format!("SELECT cache_invalidate({selector})"));
        let old = reader.fill_correct(&plain);
        change("");
        assert_eq!(reader.expect(&plain, Status::Hit), old);
    }

    let n = change("SELECT cache_invalidate('plain'), cache_invalidate('hinted')");
    reader.fill_correct(&plain);
    let arguments = plain.arguments();
    for statement in [
        format!("SELECT cache_json({arguments}) -> 0 -> 'n'"),
        format!("SELECT cache_peek({arguments}) -> 0 -> 'n'"),
        format!("SELECT * FROM cache_rows({arguments}) AS result (n int)"),
        format!("SELECT * FROM cache_rows_as(NULL::counter, {arguments})"),
    ] {
        let answer = reader.answer(&statement);
        assert_eq!((answer.status, &answer.value), (Status::Hit, &n), "{statement}");
    }
    for status in [Status::Miss, Status::Hit] {
        let answer = reader.answer("SELECT n FROM counter /* cache: ttl=1h key=hinted */");
        assert_eq!((answer.status, &answer.value), (status, &n));
    }

    // Each of these is exact: by its argument, by its hint and by the rule, which also gives the ttl.
    for statement in [
        format!("SELECT * FROM cache_rows_as(0, 'exact', '{query}', '1 hour', invalidate_on_write => true)"),
        "SELECT n FROM counter WHERE n > 0 /* cache: ttl=1h invalidate_on_write=true */".into(),
        format!("SELECT * FROM cache_rows_as(0, 'rule:exact', '{query}')"),
    ] {
        for _ in 0..2 {
            let n = change("");
            let answer = reader.answer(&statement);
            assert_eq!((answer.status, &answer.value), (Status::Miss, &n), "{statement}");
            let answer = reader.answer(&statement);
            assert_eq!((answer.status, &answer.value), (Status::Hit, &n), "{statement}");
        }
    }
    reader.expect_correct(&Call::new("off:counter", query), Status::Bypass);

    reader.fails("SELECT cache_invalidate('plain')", INSUFFICIENT_PRIVILEGE);
    server.connect_as("outsider").call_fails(&plain, INSUFFICIENT_PRIVILEGE);

    let mut watcher = server.connect_as("manager");
    assert!(watcher.holds(&format!("SELECT cache_refresh({arguments})")));
    assert_eq!(
        watcher.value("SELECT role, rows, tags, relations FROM cache_entries WHERE key = 'plain'"),
        "manager|1|{counters}|{counter}"
    );
    assert!(watcher.holds("SELECT hits > 0 AND misses > 0 AND bypasses > 0 FROM cache_stats"));
    assert_eq!(watcher.integer("SELECT count(*) FROM cache_activity WHERE key = 'plain'"), 0);
}

fn assert_manager_can_track(manager: &mut Session) {
    manager.run("SELECT cache_track('counter', 'n')");
    assert_eq!(manager.value("SELECT relation, column_name FROM cache_tracked"), "counter|n");
    let call = Call::new("rule:tracked", "SELECT count(*) FROM counter WHERE n = -1");
    manager.fill_correct(&call);
    manager.run("INSERT INTO counter VALUES (-1)");
    manager.expect_correct(&call, Status::Miss);
    manager.run("DELETE FROM counter WHERE n = -1");
    assert_eq!(manager.integer("SELECT cache_untrack('counter')"), 1);
}

/// Restores a dump of `source` in a new cluster that has this version.
fn restore_dump_of(source: &Cluster) -> Cluster {
    let dump = source.directory().join("dump.sql");
    stdout_of(source.command("pg_dump").arg("--file").arg(&dump));
    let target = Cluster::builder().preload().without_extension().start();
    // The roles get other OIDs than they had.
    target.connect().run(&format!("CREATE ROLE earlier; {CREATE_ROLES}"));
    stdout_of(target.psql().arg("--file").arg(&dump));
    assert_eq!(target.connect().value(VERSION), NEW_VERSION);
    target
}

/// Repeating a call must replace its row, whichever version wrote that.
fn assert_warm_list_is_editable(cluster: &Cluster) {
    for warm in WarmCall::all() {
        warm.keep_warm(cluster);
        assert_eq!(warm.connect(cluster).integer(&format!("SELECT cache_stop_warming('{}')", warm.call.key)), 1);
    }
    assert_eq!(cluster.connect().integer("SELECT count(*) FROM cache_warm_list"), 0);
}

#[test]
fn rules_the_warm_list_and_grants_come_through_an_update() {
    let server = ServerCopy::with_old_release();
    let mut cluster = start_in_use(&server);
    let before = stored_rows(&cluster);

    server.install_new_release();
    cluster.restart();
    let mut manager = cluster.connect_as("manager");
    manager.fill_correct(&Call::new("rule:before", "SELECT n FROM counter"));
    cluster.connect().run(UPDATE);

    assert_eq!(cluster.connect().value(VERSION), NEW_VERSION);
    assert_eq!(stored_rows(&cluster), before);
    assert_same_catalog(&catalog(&mut cluster.connect()), &fresh_catalog(GRANT_ACCESS));
    assert_kept_warm(&cluster);
    assert_calls_work(&cluster, &cluster);
    assert_manager_can_track(&mut manager);
    assert_warm_list_is_editable(&cluster);
}

#[test]
fn calls_work_on_a_primary_and_a_standby_at_each_step_of_an_upgrade() {
    let server = ServerCopy::with_old_release();
    let mut primary = start_in_use(&server);
    let mut standby = primary.start_standby();

    server.install_new_release();
    standby.restart();
    assert_library_is_old(&mut primary.connect(), true);
    assert_kept_warm(&standby);
    assert_calls_work(&primary, &standby);

    primary.restart();
    assert_library_is_old(&mut primary.connect(), false);
    // The standby would otherwise wait some seconds before it connects again.
    standby.restart();
    for version in [OLD_VERSION, NEW_VERSION] {
        primary.connect().run(&format!("{UPDATE} TO '{version}'"));
        standby.wait_for_replay_of(&primary);
        for cluster in [&primary, &standby] {
            assert_eq!(cluster.connect().value(VERSION), version);
            assert_kept_warm(cluster);
            assert_calls_work(&primary, cluster);
        }
    }
}

#[test]
fn a_server_without_preloading_works_before_and_after_the_update() {
    let server = ServerCopy::with_old_release();
    let mut cluster = server.builder().start();
    let call = Call::new("k", "SELECT n FROM counter");
    cluster.connect().run("CREATE TABLE counter AS SELECT 0 AS n");
    cluster.connect().fill_correct(&call);

    server.install_new_release();
    cluster.restart();
    let mut db = cluster.connect();
    for version in [OLD_VERSION, NEW_VERSION] {
        db.run(&format!("{UPDATE} TO '{version}'; UPDATE counter SET n = n + 1; SELECT cache_invalidate('k')"));
        db.fill_correct(&call);
    }
}

#[test]
fn a_dump_of_the_old_release_restores_into_this_one() {
    let server = ServerCopy::with_old_release();
    let old = start_in_use(&server);
    let new = restore_dump_of(&old);

    assert_eq!(stored_rows(&new), stored_rows(&old));
    assert_kept_warm(&new);
    assert_calls_work(&new, &new);

    // The dump has grants only on the objects that 0.1.0 had.
    let mut manager = new.connect_as("manager");
    manager.fails("SELECT cache_track('counter', 'n')", INSUFFICIENT_PRIVILEGE);
    new.connect().run("SELECT cache_grant('manager', 'manage'), cache_grant('Night shift', 'manage')");
    assert_manager_can_track(&mut manager);
    assert_same_catalog(&catalog(&mut new.connect()), &fresh_catalog(GRANT_ACCESS));
    assert_warm_list_is_editable(&new);
}

#[test]
fn a_dump_after_the_update_carries_old_and_new_grants() {
    let server = ServerCopy::with_old_release();
    let mut cluster = start_in_use(&server);
    server.install_new_release();
    cluster.restart();
    cluster.connect().run(UPDATE);

    let restored = restore_dump_of(&cluster);
    assert_eq!(stored_rows(&restored), stored_rows(&cluster));
    assert_same_catalog(&catalog(&mut restored.connect()), &fresh_catalog(GRANT_ACCESS));

    cluster.connect().run(r#"SELECT cache_revoke('Night shift'); DROP ROLE "Night shift""#);
}

#[test]
fn an_update_gives_the_catalog_of_a_fresh_install_in_any_schema_whatever_the_default_privileges() {
    let cases = [
        ("public", ""),
        ("public", "SELECT cache_grant('public')"),
        ("public", "SELECT cache_grant('public', 'manage'), cache_grant('pg_monitor', 'manage')"),
        (r#""Cache, v2.é""#, GRANT_ACCESS),
        (r#""select""#, GRANT_ACCESS),
        (r#""100%s""#, GRANT_ACCESS),
    ];
    let server = ServerCopy::with_old_release();
    let mut cluster = server.builder().without_extension().start();
    cluster.connect().run(CREATE_ROLES);
    let install = |db: &mut Session, schema: &str, grants: &str| {
        db.run(&format!(
            "CREATE SCHEMA IF NOT EXISTS {schema}; CREATE EXTENSION pg_stampede SCHEMA {schema};
             SET search_path = {schema}; {grants}; SET search_path = ''"
        ));
    };
    for (number, (schema, grants)) in cases.iter().enumerate() {
        cluster.connect().run(&format!("CREATE DATABASE case_{number}"));
        let mut db = cluster.connect_to(&format!("case_{number}"), SUPERUSER);
        db.run(
            "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC, outsider, manager;
             ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO outsider, manager WITH GRANT OPTION",
        );
        install(&mut db, schema, grants);
        assert_eq!(db.value(VERSION), OLD_VERSION);
    }

    server.install_new_release();
    cluster.restart();
    for (number, (schema, grants)) in cases.iter().enumerate() {
        let mut db = cluster.connect_to(&format!("case_{number}"), SUPERUSER);
        db.run(&format!("SET search_path = ''; {UPDATE}"));
        let updated = catalog(&mut db);
        let can_track =
            format!("SELECT has_function_privilege('outsider', '{schema}.cache_track'::regproc, 'EXECUTE')");
        assert_eq!(db.holds(&can_track), grants.contains("'public', 'manage'"), "{grants}");
        db.run("DROP EXTENSION pg_stampede");
        install(&mut db, schema, grants);
        assert_same_catalog(&updated, &catalog(&mut db));
    }
}
