//! On a standby, a conflict with recovery cancels a cached query as it would any other.

use stampede_tests::{Call, Cluster, SUPERUSER, Status};

use crate::fixtures::*;
use crate::preloaded::*;

const SERIALIZATION_FAILURE: &str = "40001";

#[test]
fn the_statement_is_cancelled_and_the_connection_lives() {
    let builder = Cluster::builder().preload().setting("max_standby_streaming_delay", "0");
    let (primary, mut db) = start_with(builder);
    db.run("CREATE FUNCTION nap() RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(50); END'");
    let standby = primary.start_standby();
    let (mut reader, mut observer) = (standby.connect(), standby.connect());
    for conflict in [&["BEGIN; LOCK t; COMMIT"][..], &["UPDATE t SET v = v + 1", "VACUUM t"]] {
        for query in ["SELECT pg_sleep(50) FROM t", "SELECT nap() FROM t"] {
            let call = Call::new("slow", query);
            for statement in [hinted(query), call.statement(), call.ttl("0").statement()] {
                standby.wait_for_replay_of(&primary);
                let run = reader.start(&statement);
                observer.wait_until("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')");
                conflict.iter().for_each(|command| db.run(command));
                standby.wait_for_replay_of(&primary);
                let outcome;
                (reader, outcome) = run.join();
                assert_eq!(outcome.unwrap_err().sqlstate(), SERIALIZATION_FAILURE);
                assert_eq!(reader.value("SELECT count(*) FROM cache_activity"), "0", "{statement}");
            }
        }
    }
}

#[test]
fn so_it_is_while_the_query_waits_for_a_lock_to_be_analyzed() {
    let (primary, mut db) = start_with(Cluster::builder().setting("max_standby_streaming_delay", "0"));
    db.run("CREATE TABLE locked ()");
    let standby = primary.start_standby();
    let _holder = connect_after(&primary, SUPERUSER, "BEGIN; LOCK locked");
    standby.wait_for_replay_of(&primary);
    let call = Call::new("locked", "TABLE locked");
    connect_after(&standby, SUPERUSER, "SET lock_timeout = '250ms'").call_fails(&call, LOCK_NOT_AVAILABLE);
    let run =
        standby.connect().start(&format!("{} FROM t", call.statement())).wait_until_blocked(&mut standby.connect());
    db.run("BEGIN; LOCK t; COMMIT");
    standby.wait_for_replay_of(&primary);
    let (mut reader, outcome) = run.join();
    assert!(outcome.unwrap_err().sqlstate().starts_with("40"));
    reader.fill_correct(&sum());
}

#[test]
fn a_standby_undoes_settings_and_shares_errors_all_the_same() {
    let (primary, mut db, probe) = start_probed();
    db.run(
        "CREATE FUNCTION loud() RETURNS int LANGUAGE plpgsql SECURITY DEFINER
             AS $$ BEGIN PERFORM set_config('work_mem', '9MB', false); RETURN 1; END $$;
         CREATE FUNCTION failing() RETURNS int LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog
             AS $$ BEGIN RETURN 1 / (public.probe() - 1); END $$",
    );
    let standby = primary.start_standby();
    let mut alice = standby.connect_as("alice");
    alice.expect(&Call::new("loud", "SELECT loud()"), Status::Miss);
    assert_eq!(alice.value("SHOW work_mem"), "4MB");

    let holder = connect_after(&primary, SUPERUSER, "BEGIN; LOCK probe_gate");
    standby.wait_for_replay_of(&primary);
    let (call, mut observer) = (Call::new("failing", "SELECT failing()"), standby.connect());
    let calls = [(); 3].map(|()| standby.connect_as("alice").start_call(&call).wait_until_blocked(&mut observer));
    drop(holder);
    standby.wait_for_replay_of(&primary);
    calls.into_iter().for_each(|call| _ = call.fails(DIVISION_BY_ZERO));
    assert_eq!(probe.executions(&standby), 1);
}
