//! Behind PgBouncer in transaction mode, where clients take turns on a few connections.

use std::collections::HashSet;

use stampede_tests::{Call, Cluster, Pending, Pooler, Probe, Session, Status};

use crate::changes::invalidation::CHANGE_T;
use crate::engine::refresh_on_request::refresh_in_background_and_pick_up;
use crate::fixtures::*;

/// Each row of `t` belongs to the tenant with its `id`.
fn start_with_tenants() -> (Cluster, Session) {
    let (cluster, mut db) = start();
    db.run(
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own_rows ON t USING (id::text = current_setting('app.tenant', true));
         SELECT cache_grant('alice', 'manage')",
    );
    (cluster, db)
}

fn as_tenant<T>(client: &mut Session, tenant: usize, work: impl FnOnce(&mut Session) -> T) -> T {
    client.run(&format!("BEGIN; SET LOCAL app.tenant = {tenant}"));
    let result = work(client);
    client.run("COMMIT");
    result
}

#[test]
fn tenants_that_share_one_connection_each_get_their_own_rows() {
    let (cluster, _db) = start_with_tenants();
    let pooler = Pooler::start(&cluster, "alice", 1);
    let mut clients = [pooler.connect(), pooler.connect()];
    assert_eq!(clients[0].pid(), clients[1].pid());
    for status in [Status::Miss, Status::Hit] {
        let mut sums = HashSet::new();
        for (client, tenant) in clients.iter_mut().zip(1..) {
            sums.insert(as_tenant(client, tenant, |client| client.expect_correct(&sum(), status)));
        }
        sums.insert(pooler.connect().expect_correct(&sum(), status));
        assert_eq!(sums.len(), 3, "two tenants and a client without one");
    }
}

#[test]
fn many_clients_on_a_small_pool_compute_once_for_each_tenant() {
    let (cluster, mut db) = start_with_tenants();
    let pooler = Pooler::start(&cluster, "alice", 3);
    let clients = (0..9).map(|number| {
        Pending::spawn(pooler.connect(), move |client| {
            for turn in number..number + 20 {
                as_tenant(client, turn % 3, |client| client.call_correct(&sum()));
            }
            Ok(())
        })
    });
    clients.collect::<Vec<_>>().into_iter().for_each(Pending::finish);
    assert_eq!(db.value("SELECT computations, bypasses FROM cache_stats"), "3|0");
}

#[test]
fn a_worker_refreshes_for_a_tenant_whose_connection_has_moved_on() {
    let (cluster, mut db) = start_with_tenants();
    let probe = Probe::install(&cluster, "probe");
    let call = Call::new("gated", "SELECT sum(v), probe() FROM t");
    let pooler = Pooler::start(&cluster, "alice", 1);
    let mut client = pooler.connect();
    let mut gate = probe.close_gate(&cluster);
    for tenant in [1, 2] {
        assert!(as_tenant(&mut client, tenant, |client| {
            client.holds(&call.with("background => true").refresh_statement())
        }));
        gate.wait_for_arrivals(tenant);
    }
    gate.open();
    db.wait_until("SELECT count(*) = 2 FROM cache_entries");
    for tenant in [1, 2] {
        as_tenant(&mut client, tenant, |client| client.expect_correct(&call, Status::Hit));
    }
    db.run(CHANGE_T);
    as_tenant(&mut client, 1, |client| {
        assert_eq!(refresh_in_background_and_pick_up(client, &call), client.direct(&call));
    });
}

#[test]
fn waiters_do_not_wait_for_the_leaders_transaction_and_no_lock_stays_in_the_pool() {
    let (cluster, mut db, probe) = start_probed();
    let pooler = Pooler::start(&cluster, "alice", 4);
    let mut leader = pooler.connect();
    leader.run("BEGIN");
    let mut gate = probe.close_gate(&cluster);
    let leader = leader.start(&probed().statement());
    gate.wait_for_arrivals(1);
    // More than the pool has room for, so some queue in PgBouncer.
    let clients = [(); 6].map(|()| pooler.connect());
    let waiters = clients.map(|client| client.start(&probed().statement()));
    db.wait_until("SELECT waiters = 3 FROM cache_activity");
    gate.open();

    let (mut leader, value) = leader.finish_and_reuse();
    assert_eq!(waiters.map(Pending::finish), [(); 6].map(|()| value.clone()));
    assert_eq!(probe.executions(&cluster), 1);
    leader.call_fails(&Call::new("failing", "SELECT v / 0 FROM t"), DIVISION_BY_ZERO);
    leader.run("ROLLBACK");
    assert_eq!(db.integer("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), 0);
}

#[test]
fn an_invalidation_follows_its_transaction_and_not_the_connection() {
    let (cluster, _db) = start_with_tenants();
    let pooler = Pooler::start(&cluster, "alice", 1);
    let [mut writer, mut reader] = [pooler.connect(), pooler.connect()];
    as_tenant(&mut reader, 1, |reader| reader.fill(&sum()));
    for (end, status) in [("ROLLBACK", Status::Hit), ("COMMIT", Status::Miss)] {
        writer.run(&format!("BEGIN; SET LOCAL app.tenant = 2; SELECT cache_invalidate('sum'); {end}"));
        as_tenant(&mut reader, 1, |reader| reader.expect_correct(&sum(), status));
    }
}
