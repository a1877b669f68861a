//! Whether a write to one tenant leaves the results of the others alone.

use std::time::{Duration, Instant};

use stampede_tests::Session;

use super::orders::Orders;
use crate::figures::{Row, Unit};
use crate::loads::{Chore, beside};
use crate::rounds::{Pace, Turn};
use crate::server::Server;

const ORDERS_PER_TENANT: usize = 10;
const WRITE_INTERVAL: Duration = Duration::from_millis(2);

struct Reader<'a> {
    session: Session,
    orders: &'a Orders,
    /// For each tenant, the writes that had committed when its last read began.
    committed_at_last_read: Vec<Option<u64>>,
    wrong_answers: u64,
}

impl Reader<'_> {
    /// Whether the read was a hit. `None` if it was the tenant's first, or a write may have come since its last.
    fn read(&mut self, tenant: usize) -> Option<bool> {
        let reading = self.orders.read(&mut self.session, tenant);
        self.wrong_answers += u64::from(!reading.is_right());
        let last = self.committed_at_last_read[tenant].replace(reading.committed_before);
        let is_unwritten = last == Some(reading.sent_by_the_end);
        is_unwritten.then(|| self.session.holds("SELECT status = 'hit' FROM cache_last_call()"))
    }

    /// The share of hits among the reads of unwritten tenants, and the writes that went by.
    fn run_for(&mut self, seconds: f64) -> (f64, Turn) {
        let (start, writes_before) = (Instant::now(), self.orders.committed_writes());
        let (mut reads, mut hits) = (0, 0);
        while reads == 0 || start.elapsed().as_secs_f64() < seconds {
            if let Some(is_hit) = self.read(self.orders.any_tenant()) {
                reads += 1;
                hits += u32::from(is_hit);
            }
        }
        let operations = self.orders.committed_writes() - writes_before;
        (f64::from(hits) / f64::from(reads), Turn { operations, seconds: start.elapsed().as_secs_f64() })
    }
}

pub fn unwritten(pace: Pace, tenants: usize) -> Vec<Row> {
    let primary = Server::start();
    let orders = Orders::create(&primary, tenants, ORDERS_PER_TENANT).tracked(&primary);
    let on_primary = measure(pace, &orders, &primary, &primary, "primary");
    let standby = primary.start_synchronous_standby();
    [on_primary, measure(pace, &orders, &primary, &standby, "standby")].concat()
}

fn measure(pace: Pace, orders: &Orders, primary: &Server, server: &Server, name: &str) -> [Row; 3] {
    let committed_at_last_read = vec![None; orders.tenants().len()];
    let mut reader = Reader { session: server.connect(), orders, committed_at_last_read, wrong_answers: 0 };
    let mut writer = primary.connect();
    let writes = Chore::every(WRITE_INTERVAL, || orders.write(&mut writer, orders.any_tenant()));
    let rounds = beside([writes], || {
        orders.tenants().for_each(|tenant| _ = reader.read(tenant));
        pace.repeat(|| reader.run_for(2.0 * pace.seconds))
    });
    assert_eq!(server.counter("evictions"), 0, "max_memory must hold every tenant's entry");

    let (shares, writes): (Vec<_>, Vec<_>) = rounds.iter().map(|(share, turn)| (*share, turn.seconds_each())).unzip();
    [
        Row::new(&format!("{name}: hits, if not written"), Unit::Share, &shares).at_least(0.95),
        Row::new(&format!("{name}: wrong answers"), Unit::Count, &[reader.wrong_answers as f64]).at_most(0.0),
        Row::new(&format!("{name}: writes achieved"), Unit::Throughput, &writes),
    ]
}
