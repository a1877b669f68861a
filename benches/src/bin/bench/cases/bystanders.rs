//! What the preloaded library costs statements that do not read through it.
//!
//! The cost is far below the noise between seconds, and below the difference between two servers. So
//! turns last a millisecond, and the servers are restarted for each round with their parts exchanged.

use super::overhead::BASELINE;
use crate::duel::{self, Cost, QUICK_STATEMENTS, Side, Step, duel};
use crate::figures::Row;
use crate::keys::MANY;
use crate::pgbench::Protocol;
use crate::rounds::Pace;
use crate::server::Server;

const LOOKUP: &str = "SELECT name FROM items WHERE id = $1";

pub fn readers(pace: Pace, protocol: Protocol) -> Vec<Row> {
    let servers = [(); 2].map(|()| Server::start().with_items(MANY));
    duel::rows(&with_and_without_library(pace, servers, |server, _| reader(server, protocol)), BASELINE, 0.99)
}

/// Each round's costs with the library and without it. `side` is told whether its server has the library.
pub fn with_and_without_library(
    pace: Pace,
    mut servers: [Server; 2],
    side: impl Fn(&Server, bool) -> Side,
) -> Vec<[Cost; 2]> {
    let mut libraries = ["pg_stampede", ""];
    pace.with_more_rounds().repeat(|| {
        libraries.reverse();
        let sides = [0, 1].map(|index| {
            servers[index].cluster.write_setting("shared_preload_libraries", libraries[index]);
            servers[index].cluster.restart();
            side(&servers[index], !libraries[index].is_empty())
        });
        let mut costs = duel(sides, pace.seconds);
        if libraries[0].is_empty() {
            costs.reverse();
        }
        costs
    })
}

fn reader(server: &Server, protocol: Protocol) -> Side {
    let mut session = server.connect();
    session.run("SELECT count(name) FROM items");
    let id = |number: u64| (1 + number * 7919 % MANY) as i32;
    let look_up: Step = match protocol {
        Protocol::Prepared => {
            let lookup = session.client.prepare(LOOKUP).expect("prepare");
            Box::new(move |session, number| _ = session.client.query_one(&lookup, &[&id(number)]).expect("a row"))
        }
        Protocol::Simple => {
            Box::new(move |session, number| session.run(&LOOKUP.replace("$1", &id(number).to_string())))
        }
    };
    Side::new(session, QUICK_STATEMENTS, look_up)
}
