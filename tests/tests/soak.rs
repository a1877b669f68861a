//! Short runs of the soak, which makes its own checks. These add that it did its work.
//!
//! A binary of its own, since its 64 busy connections would starve the tests about lifetimes.

use std::time::Duration;

use stampede_tests::soak::{Soak, Tally};

#[track_caller]
fn assert_counted(tally: &Tally, names: &[&str]) {
    for name in names {
        assert!(tally.keys().any(|counted| counted.starts_with(name)), "no {name} in {tally:?}");
    }
}

#[test]
fn every_value_is_right_under_faults_with_or_without_preloading() {
    for is_preloaded in [false, true] {
        let soak = Soak { duration: Duration::from_secs(10), seed: rand::random::<u32>().into(), is_preloaded };
        println!("{soak:?}");
        let report = soak.run();
        println!("{report}");
        assert_counted(&report.calls, &["hit", "miss"]);
        assert_counted(&report.faults, &["cancel", "terminate", "kill"]);
        assert_counted(&report.changes, &["invalidation", "max_memory"]);
        if is_preloaded {
            let hits = ["primary: hit", "primary, repeatable: hit", "standby: hit", "standby, repeatable: hit"];
            assert_counted(&report.exact_calls, &hits);
            assert_counted(&report.changes, &["ledger"]);
        }
    }
}
