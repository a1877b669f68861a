//! What `cache_invalidate` costs its caller and everybody else.

use std::time::Duration;

use stampede_tests::Call;

use crate::figures::{Row, Unit};
use crate::keys::{FEW, Keys, MANY, SMALL_QUERY};
use crate::loads::{Neighbour, steps};
use crate::rounds::Pace;
use crate::server::Server;

const HANDFUL: u64 = 100;

pub fn one_key(pace: Pace) -> Vec<Row> {
    let servers = [MANY, HANDFUL].map(|count| (Server::start().with_items(MANY), count));
    let contenders = servers.each_ref().map(|(server, count)| {
        let [mut writer, mut reader] = [server.connect(), server.connect()];
        Keys::create(server, "small", *count, &[SMALL_QUERY]).filled(&mut reader);
        let invalidate_and_read = steps(move |step| {
            let number = (1 + step % HANDFUL).to_string();
            let call = Call::new(&format!("small:{number}"), &SMALL_QUERY.replace('#', &number));
            writer.run(&format!("SELECT cache_invalidate('{}')", call.key));
            reader.run(&call.statement());
        });
        server.all_counted_as("misses", invalidate_and_read)
    });
    let [many, few] = pace.with_short_turns().race(contenders);
    vec![Row::new("among 100,000 entries", Unit::Seconds, &many).against("among 100", &few).at_least(0.8)]
}

pub fn beside_a_hot_key(pace: Pace) -> Vec<Row> {
    let pace = pace.with_more_rounds().with_short_turns();
    let server = Server::start().with_items(FEW);
    let hot = Keys::hot(&server);
    Keys::create(&server, "other", FEW, &[SMALL_QUERY]).filled(&mut server.connect());

    let write = format!("UPDATE items SET price = price + 1 WHERE id = (SELECT 2 + (random() * ({FEW} - 2))::int)");
    let mut writers = ["cache_invalidate('other:' || id)", "'other:' || id"].map(|returned| {
        Neighbour::new(server.connect(), &format!("{write} RETURNING {returned}"), Duration::from_millis(1))
    });
    let [invalidating, only_writing] =
        pace.race(writers.each_mut().map(|writer| writer.beside(hot.hits(&server, server.connect()))));
    vec![
        Row::new("a hit", Unit::Seconds, &invalidating).against("beside the writes alone", &only_writing).at_least(0.9),
        Row::new("invalidations achieved", Unit::Throughput, &writers[0].seconds_each(pace)),
    ]
}
