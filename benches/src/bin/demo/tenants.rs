//! The second act: each tenant watches an exact dashboard while orders come in, before and after `cache_track`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rand::Rng;
use stampede_tests::{Cluster, Session};

use crate::crowd::{CONNECTIONS, Crowd, PAUSE_BETWEEN_READS};
use crate::display::{join, percentiles, table_row, with_progress};

const TENANTS: usize = CONNECTIONS;
const INITIAL_ORDERS_PER_TENANT: usize = 10_000;
const PAUSE_BETWEEN_WRITES: Duration = Duration::from_millis(50);
const PERIOD: Duration = Duration::from_secs(5);

const HINT: &str = "/* cache: ttl=1h invalidate_on_write=true */";
const TRACK: &str = "SELECT cache_track('orders', 'tenant_id')";

struct Read {
    latency: Duration,
    is_hit: bool,
    /// Whether it lacked an order that had committed before it asked.
    is_stale: bool,
}

struct Act {
    crowd: Crowd,
    writer: Session,
    committed_orders: [AtomicUsize; TENANTS],
}

pub fn show(cluster: &Cluster) {
    let mut writer = cluster.connect();
    with_progress(&format!("Loading the orders of {TENANTS} tenants"), || load_orders(&mut writer));
    let committed_orders = [const { AtomicUsize::new(INITIAL_ORDERS_PER_TENANT) }; TENANTS];
    let mut act = Act { crowd: Crowd::connect(cluster), writer, committed_orders };

    let before = act.measure("Before cache_track");
    act.writer.run(TRACK);
    let after = act.measure("After cache_track");
    println!(
        "
{TENANTS} tenants each read their dashboard again {PAUSE_BETWEEN_READS:?} after its answer, for {PERIOD:?}.
Every {PAUSE_BETWEEN_WRITES:?}, one of them gets a new order. The dashboard is a plain SELECT with the comment
{HINT}

{}
{before}
{after}

Before:  an order invalidates every tenant's dashboard.
After:   {TRACK}; an order invalidates only its own tenant's.
stale:   reads that lacked an order that had committed before they asked.",
        table_row("", ["reads", "hits", "stale", "p50", "p99"].map(String::from)),
    );
}

impl Act {
    /// Returns a row of the table.
    fn measure(&mut self, name: &str) -> String {
        let reads = with_progress(name, || self.read_beside_writes());
        let hits = 100.0 * reads.iter().filter(|read| read.is_hit).count() as f64 / reads.len() as f64;
        let stale = reads.iter().filter(|read| read.is_stale).count();
        let [p50, p99] = percentiles(reads.iter().map(|read| read.latency));
        table_row(name, [reads.len().to_string(), format!("{hits:.1}%"), stale.to_string(), p50, p99])
    }

    fn read_beside_writes(&mut self) -> Vec<Read> {
        let Self { crowd, writer, committed_orders } = self;
        let read = |tenant: usize, session: &mut Session| read(session, tenant, committed_orders[tenant].load(SeqCst));
        // An untimed read first, so that both measurements begin with every dashboard stored.
        crowd.read_for(Duration::ZERO, read);
        thread::scope(|scope| {
            let readers = scope.spawn(|| crowd.read_for(PERIOD, read));
            while !readers.is_finished() {
                let tenant = rand::rng().random_range(0..TENANTS);
                writer.run(&format!("INSERT INTO orders VALUES ({tenant}, 0, 'a new customer', 9.99)"));
                committed_orders[tenant].fetch_add(1, SeqCst);
                sleep(PAUSE_BETWEEN_WRITES);
            }
            join(readers)
        })
    }
}

fn load_orders(session: &mut Session) {
    session.run(&format!(
        "CREATE TABLE orders AS
         SELECT tenant_id, n % 5 AS category, 'customer ' || n % 1009 AS customer,
                (random() * 500)::numeric(8, 2) AS amount
         FROM generate_series(0, {TENANTS} - 1) AS tenant_id, generate_series(1, {INITIAL_ORDERS_PER_TENANT}) AS n
         ORDER BY tenant_id;
         CREATE INDEX ON orders (tenant_id)"
    ));
    session.run("VACUUM ANALYZE orders");
}

fn read(session: &mut Session, tenant: usize, committed_orders: usize) -> Read {
    let start = Instant::now();
    let rows = session.rows(&format!(
        "SELECT category, count(*), count(DISTINCT customer), sum(amount)
         FROM orders WHERE tenant_id = {tenant} GROUP BY 1 ORDER BY 1 {HINT}"
    ));
    let latency = start.elapsed();
    let orders: usize = rows.iter().map(|row| row[1].parse::<usize>().expect("a count")).sum();
    let is_hit = session.holds("SELECT status = 'hit' FROM cache_last_call()");
    Read { latency, is_hit, is_stale: orders < committed_orders }
}
