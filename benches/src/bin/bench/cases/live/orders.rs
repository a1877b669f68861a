//! A table of many tenants' orders, and a record of its writes by which answers are judged.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rand::Rng;
use stampede_tests::Session;

use crate::server::Server;

/// Every order begins with a quantity of 1 and every write adds 1, so a report shows how many writes it has seen.
pub struct Orders {
    per_tenant: usize,
    writes: Vec<Writes>,
}

#[derive(Default)]
struct Writes {
    sent: AtomicU64,
    committed: AtomicU64,
}

/// One report, with its tenant's count of writes at three moments.
pub struct Reading {
    pub committed_before: u64,
    pub sent_by_the_end: u64,
    seen: i64,
}

impl Reading {
    /// On a standby, this holds only if commits wait for replay.
    pub fn is_right(&self) -> bool {
        u64::try_from(self.seen).is_ok_and(|seen| (self.committed_before..=self.sent_by_the_end).contains(&seen))
    }
}

impl Orders {
    pub fn create(server: &Server, tenants: usize, per_tenant: usize) -> Self {
        let mut session = server.connect();
        session.run(&format!(
            "CREATE TABLE orders (id int, tenant_id int, category int, customer text, quantity int, price numeric(8, 2))
             WITH (fillfactor = 90);
             INSERT INTO orders
             SELECT id, id / {per_tenant}, id % 5, 'customer ' || id % 1009, 1, id % 997 * 1.25
             FROM generate_series(0, {tenants} * {per_tenant} - 1) AS id;
             ALTER TABLE orders ADD PRIMARY KEY (id);
             CREATE INDEX ON orders (tenant_id)"
        ));
        session.run("VACUUM ANALYZE orders");
        Self { per_tenant, writes: (0..tenants).map(|_| Writes::default()).collect() }
    }

    pub fn tracked(self, server: &Server) -> Self {
        server.connect().run("SELECT cache_track('orders', 'tenant_id')");
        self
    }

    pub fn tenants(&self) -> Range<usize> {
        0..self.writes.len()
    }

    pub fn any_tenant(&self) -> usize {
        rand::rng().random_range(self.tenants())
    }

    /// Without the library, the hint is only a comment.
    pub fn report(tenant: usize) -> String {
        format!(
            "SELECT category, sum(quantity), sum(quantity * price), count(DISTINCT customer) \
             FROM orders WHERE tenant_id = {tenant} GROUP BY 1 ORDER BY 1 /* cache: ttl=1h invalidate_on_write=true */"
        )
    }

    pub fn read(&self, session: &mut Session, tenant: usize) -> Reading {
        let committed_before = self.writes[tenant].committed.load(SeqCst);
        let rows = session.rows(&Self::report(tenant));
        let sent_by_the_end = self.writes[tenant].sent.load(SeqCst);
        let quantity: i64 = rows.iter().map(|row| row[1].parse::<i64>().expect("a quantity")).sum();
        Reading { committed_before, sent_by_the_end, seen: quantity - self.per_tenant as i64 }
    }

    pub fn write(&self, session: &mut Session, tenant: usize) {
        let id = tenant * self.per_tenant + rand::rng().random_range(0..self.per_tenant);
        self.writes[tenant].sent.fetch_add(1, SeqCst);
        session.run(&format!("UPDATE orders SET quantity = quantity + 1 WHERE id = {id}"));
        self.writes[tenant].committed.fetch_add(1, SeqCst);
    }

    pub fn committed_writes(&self) -> u64 {
        self.writes.iter().map(|writes| writes.committed.load(SeqCst)).sum()
    }
}
