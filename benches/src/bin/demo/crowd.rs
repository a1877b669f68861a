//! Many connections that read at once.

use std::sync::Barrier;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use stampede_tests::{Cluster, Session};

use crate::display::join;

pub const CONNECTIONS: usize = 50;
pub const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(50);

pub struct Crowd {
    sessions: Vec<Session>,
}

impl Crowd {
    pub fn connect(cluster: &Cluster) -> Self {
        Self { sessions: (0..CONNECTIONS).map(|_| cluster.connect()).collect() }
    }

    /// Has every connection read for `period`, at least once. `read` is given the connection's number.
    pub fn read_for<T: Send>(&mut self, period: Duration, read: impl Fn(usize, &mut Session) -> T + Sync) -> Vec<T> {
        let start = Barrier::new(CONNECTIONS);
        let keep_reading = |(number, session): (usize, &mut Session)| {
            start.wait();
            let end = Instant::now() + period;
            let mut reads = vec![read(number, session)];
            while Instant::now() + PAUSE_BETWEEN_READS < end {
                sleep(PAUSE_BETWEEN_READS);
                reads.push(read(number, session));
            }
            reads
        };
        thread::scope(|scope| {
            let readers = self.sessions.iter_mut().enumerate();
            let threads: Vec<_> = readers.map(|reader| scope.spawn(|| keep_reading(reader))).collect();
            threads.into_iter().flat_map(join).collect()
        })
    }
}
