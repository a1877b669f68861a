//! Reports mixed with writes: against Pgpool-II, which invalidates by table, and against no cache.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use stampede_tests::Session;

use super::Reads;
use super::orders::Orders;
use crate::figures::{Row, Unit};
use crate::loads::steps;
use crate::peers::pgpool::Pgpool;
use crate::pgbench::CLIENTS;
use crate::rounds::{Contender, Pace, Turn};
use crate::server::Server;

const TENANTS: usize = 200;
/// Enough for a report of about 5 ms.
const ORDERS_PER_TENANT: usize = 8_000;
const STATEMENTS_PER_WRITE: u64 = 50;

struct Shop {
    orders: Orders,
    standby: Option<Server>,
    primary: Server,
}

impl Shop {
    fn new(primary: Server, orders: Orders, reads: Reads) -> Self {
        let standby = (reads == Reads::OnStandby).then(|| primary.start_synchronous_standby());
        let shop = Self { orders, standby, primary };
        let mut session = shop.read_server().connect();
        shop.orders.tenants().for_each(|tenant| _ = shop.orders.read(&mut session, tenant));
        shop
    }

    fn read_server(&self) -> &Server {
        self.standby.as_ref().unwrap_or(&self.primary)
    }

    fn direct_load(&self) -> Load<'_> {
        Load::new(&self.orders, || Client {
            session: self.read_server().connect(),
            primary: self.standby.is_some().then(|| self.primary.connect()),
        })
    }
}

struct Client {
    session: Session,
    /// For the writes, if `session` cannot take them.
    primary: Option<Session>,
}

struct Load<'a> {
    orders: &'a Orders,
    clients: Vec<Client>,
    wrong_answers: AtomicU64,
    hit_rates: Vec<f64>,
}

impl<'a> Load<'a> {
    fn new(orders: &'a Orders, connect: impl Fn() -> Client) -> Self {
        let clients = (0..CLIENTS).map(|_| connect()).collect();
        Self { orders, clients, wrong_answers: AtomicU64::new(0), hit_rates: Vec::new() }
    }

    /// `hits` reads the cache's own count of hits.
    fn contender<'b>(&'b mut self, hits: impl Fn() -> u64 + 'b) -> Contender<'b> {
        Box::new(move |count| {
            let writes = count.div_ceil(STATEMENTS_PER_WRITE);
            let (statements, hits_before) = (writes * STATEMENTS_PER_WRITE, hits());
            let turn = Turn::time(statements, || self.send(statements));
            self.hit_rates.push((hits() - hits_before) as f64 / (statements - writes) as f64);
            turn
        })
    }

    /// Begins with a write, so that Pgpool-II keeps nothing from before the turns that went around it.
    fn send(&mut self, statements: u64) {
        let (next, orders, wrong_answers) = (AtomicU64::new(0), self.orders, &self.wrong_answers);
        let serve = |Client { session, primary }: &mut Client| {
            while let Some(number) = Some(next.fetch_add(1, Relaxed)).filter(|number| *number < statements) {
                if number % STATEMENTS_PER_WRITE == 0 {
                    orders.write(primary.as_mut().unwrap_or(session), orders.any_tenant());
                } else if !orders.read(session, orders.any_tenant()).is_right() {
                    wrong_answers.fetch_add(1, Relaxed);
                }
            }
        };
        thread::scope(|scope| self.clients.iter_mut().for_each(|client| _ = scope.spawn(|| serve(client))));
    }

    fn hit_rate(&self, what: &str, pace: Pace) -> Row {
        Row::new(what, Unit::Share, &self.hit_rates[self.hit_rates.len() - pace.rounds..])
    }
}

pub fn throughput(pace: Pace, reads: Reads) -> Vec<Row> {
    let (ours, bare) = (Server::start(), Server::without_library());
    let [our_orders, bare_orders] = [&ours, &bare].map(|server| Orders::create(server, TENANTS, ORDERS_PER_TENANT));
    let our_orders = our_orders.tracked(&ours);
    let (ours, bare) = (Shop::new(ours, our_orders, reads), Shop::new(bare, bare_orders, reads));
    let pgpool = match &bare.standby {
        Some(standby) => Pgpool::start_reading_from(standby, &bare.primary),
        None => Pgpool::start(&bare.primary),
    };

    let mut session = bare.read_server().connect();
    let [alone] =
        pace.with_short_turns().race([steps(|_| _ = bare.orders.read(&mut session, bare.orders.any_tenant()))]);

    let (mut cached, mut uncached) = (ours.direct_load(), bare.direct_load());
    let mut pooled = Load::new(&bare.orders, || Client { session: pgpool.connect(), primary: None });
    let [our_time, pgpool_time, bare_time] = pace.race([
        cached.contender(|| ours.read_server().counter("hits")),
        pooled.contender(|| pgpool.hits_and_misses()[0]),
        uncached.contender(|| 0),
    ]);
    assert_eq!(uncached.wrong_answers.load(Relaxed), 0, "the check must accept every answer of a server with no cache");
    if reads == Reads::OnStandby {
        let [on_primary, on_standby] = pgpool.selects_by_server();
        assert!(
            on_standby > 10 * on_primary,
            "Pgpool-II sent {on_primary} reads to the primary, {on_standby} to the standby"
        );
    }

    let statements = Row::new("statements", Unit::Throughput, &our_time);
    vec![
        statements.against("Pgpool-II", &pgpool_time).at_least(10.0),
        statements.against("no cache", &bare_time),
        cached.hit_rate("hits among the reads", pace),
        pooled.hit_rate("the same for Pgpool-II", pace),
        Row::new("wrong answers", Unit::Count, &[cached.wrong_answers.load(Relaxed) as f64]).at_most(0.0),
        Row::new("the report alone, uncached", Unit::Seconds, &alone),
    ]
}
