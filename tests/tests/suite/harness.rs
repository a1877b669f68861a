//! The instruments that other tests trust, checked without the extension.

use std::panic::{AssertUnwindSafe, catch_unwind};

use stampede_tests::{Cluster, Probe, stdout_of};

fn plain_cluster() -> Cluster {
    Cluster::builder().without_extension().start()
}

#[test]
fn a_probe_counts_and_holds_executions() {
    let cluster = plain_cluster();
    let probe = Probe::install(&cluster, "probe");
    let mut gate = probe.close_gate(&cluster);
    let held = cluster.connect().start("SELECT probe() + probe()");
    assert_eq!(gate.wait_for_arrivals(1), [held.pid()]);
    assert_eq!(probe.executions(&cluster), 1);
    gate.open();
    assert_eq!(held.finish(), "2");
    assert_eq!(probe.executions(&cluster), 2);
}

#[test]
fn settings_apply_on_reload_and_restart() {
    let builder = Cluster::builder().without_extension();
    let mut cluster = builder.listen_on_loopback().start();
    let mut db = cluster.connect();
    cluster.write_setting("work_mem", "7MB");
    cluster.write_setting("max_connections", "17");
    cluster.reload();
    assert_eq!(db.value("SHOW work_mem"), "7MB");

    cluster.restart();
    let over_tcp = ["-h", "127.0.0.1", "-c", "SHOW max_connections"];
    assert_eq!(stdout_of(cluster.psql().args(over_tcp)), "17\n");
}

#[test]
fn a_standby_follows_its_primary_until_promoted() {
    let primary = plain_cluster();
    let standby = primary.start_standby();
    primary.connect().run("CREATE TABLE t AS SELECT 1 AS v");
    standby.wait_for_replay_of(&primary);
    let mut db = standby.connect();
    assert_eq!(db.value("TABLE t"), "1");
    db.fails("DELETE FROM t", "25006");
    standby.promote();
    assert_eq!(db.value("DELETE FROM t RETURNING v"), "1");
}

#[test]
fn only_an_unintended_crash_fails_a_test() {
    let mut cluster = plain_cluster();
    let victim = cluster.connect();
    cluster.crash(victim.pid());
    let directory = cluster.directory().to_owned();
    drop(cluster);
    assert!(!directory.exists());

    let cluster = plain_cluster();
    cluster.connect().run("DO $$ BEGIN RAISE LOG 'terminating any other active server processes'; END $$");
    assert!(catch_unwind(AssertUnwindSafe(|| drop(cluster))).is_err());
}
