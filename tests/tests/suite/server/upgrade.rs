//! Rules, the warm list and tracked columns come through `pg_upgrade`.
//!
//! The old server is the one that `OLD_PG_CONFIG` names, or else the one under test.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use stampede_tests::{Cluster, Installation, SUPERUSER, Session, Status, stdout_of};
use tempfile::TempDir;

use crate::changes::orders::*;
use crate::fixtures::*;

/// [`Cluster`] knows only the installation under test.
struct OldServer {
    bindir: PathBuf,
    directory: TempDir,
}

impl OldServer {
    fn start(has_checksums: bool) -> Self {
        let bindir = env::var_os("OLD_PG_CONFIG").map_or_else(
            || Installation::get().bindir().into(),
            |pg_config| stdout_of(Command::new(pg_config).arg("--bindir")).trim_end().into(),
        );
        let server = Self { bindir, directory: Installation::get().private_directory() };
        let mut initdb = server.command("initdb");
        initdb.args(["--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync", "--wal-segsize=1"]);
        stdout_of(initdb.args(["--username", SUPERUSER]).args(has_checksums.then_some("--data-checksums")));
        let socket_directory = server.directory.path().display();
        let options = format!("-F -h '' -k '{socket_directory}' -c shared_preload_libraries=pg_stampede");
        stdout_of(server.command("pg_ctl").args(["start", "--log=server.log", "--options", &options]));
        server
    }

    fn command(&self, program: &str) -> Command {
        let program = self.bindir.join(program);
        let mut command = Installation::get().server_command(&program.to_string_lossy(), self.directory.path());
        command.env("PGDATA", "data");
        command
    }

    fn connect(&self, role: &str) -> Session {
        Session::open(postgres::Config::new().host_path(self.directory.path()).user(role).dbname("shop"))
    }

    fn upgrade_into(&self, new: &mut Cluster) {
        // 15.20 gives every column an option, `pg_attver`, that releases of later majors from before
        // it cannot restore, with or without this extension.
        if self.bindir != Installation::get().bindir() {
            self.connect(SUPERUSER).run("UPDATE pg_attribute SET attoptions = NULL WHERE attrelid >= 16384");
        }
        stdout_of(self.command("pg_ctl").arg("stop"));
        new.stop();
        let mut pg_upgrade = Installation::get().server_command("pg_upgrade", new.directory());
        pg_upgrade.args(["--no-sync", "--username", SUPERUSER, "--new-datadir=data"]);
        pg_upgrade.arg("--old-options=-c shared_preload_libraries=pg_stampede");
        pg_upgrade.arg("--old-bindir").arg(&self.bindir).arg("--old-datadir").arg(self.directory.path().join("data"));
        let output = pg_upgrade.output().expect("run pg_upgrade");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        new.start();
    }
}

impl Drop for OldServer {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "--mode=immediate"]).output();
    }
}

#[test]
fn rules_the_warm_list_and_tracked_columns_are_intact_and_in_force_after_pg_upgrade() {
    let mut new = Cluster::builder().preload().without_extension().start();
    let old = OldServer::start(new.connect().holds("SELECT current_setting('data_checksums')::boolean"));
    stdout_of(old.command("createdb").arg("--host").arg(old.directory.path()).args(["-U", SUPERUSER, "shop"]));
    let mut db = old.connect(SUPERUSER);
    db.run(&format!(
        "{CREATE_T};
         CREATE TYPE size AS ENUM ('small', 'large');
         CREATE ROLE alice LOGIN;
         GRANT SELECT ON t TO alice;
         CREATE EXTENSION pg_stampede;
         SELECT cache_grant('alice', 'manage'), cache_invalidate('sum');
         INSERT INTO cache_rules (key_prefix, enabled, ttl, jitter)
             VALUES ('warm', true, '1 hour', 0.1), ('unique', false, NULL, NULL)"
    ));
    db.run(&format!("{CREATE_ORDERS}; {TRACK_ORDERS}"));
    let warm = "'warm', 'SELECT $1 AS size, sum(v) FROM t', params => 'large'::size, tags => '{sales}'";
    old.connect("alice").run(&format!("SELECT cache_keep_warm({warm})"));
    let user_data = "TABLE cache_rules ORDER BY 1; TABLE cache_warm_list; TABLE cache_tracked ORDER BY 2";
    let before = db.rows(user_data);
    assert_eq!(before.len(), 5);

    old.upgrade_into(&mut new);

    let (mut db, mut alice) = (new.connect_to("shop", SUPERUSER), new.connect_to("shop", "alice"));
    assert_eq!(db.rows(user_data), before);
    db.wait_until("SELECT EXISTS (SELECT FROM cache_entries WHERE key = 'warm')");
    let answer = alice.answer(&format!("SELECT cache_get_or_compute({warm})"));
    assert_eq!((answer.status, answer.value.as_str()), (Status::Hit, r#"[{"sum": 30, "size": "large"}]"#));
    alice.expect(&unique(), Status::Bypass);

    alice.fill_correct(&sum());
    db.invalidate("'sum'");
    alice.expect_correct(&sum(), Status::Miss);

    let write = |sql: &str| new.connect_to("shop", SUPERUSER).run(sql);
    assert_follows_with(&mut alice, &total_where("tenant = 1"), &raise(2), &raise(1), write);
}
