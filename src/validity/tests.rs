//! The judge against a model of a server, whose tables have a version for each commit that wrote them.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::policy::freshness::Timing;
use crate::policy::options::Options;

const TABLES: u32 = 4;

/// Commit `n`, counted from 1, wrote table `commits[n - 1]` at time `10 * n`.
#[derive(Clone, Debug)]
struct Server {
    commits: Vec<u32>,
    are_reported: bool,
    /// The commits that a repeatable read sees.
    snapshot: usize,
    ddl: u32,
}

impl Server {
    /// What a query on these tables gives after so many commits.
    fn result(&self, reads: impl Iterator<Item = Read>, commits: usize) -> Vec<usize> {
        reads.map(|read| self.commits[..commits].iter().filter(|table| **table == read.table).count()).collect()
    }
}

impl Changes for Server {
    fn are_reported(&self) -> bool {
        self.are_reported
    }

    fn position(&self) -> Position {
        Position(self.commits.len() as u64)
    }

    fn first_written(&self, mut reads: impl Iterator<Item = Read>, since: Position) -> Option<Reason> {
        assert!(self.are_reported);
        reads
            .find(|read| self.commits[since.0 as usize..].contains(&read.table))
            .map(|read| Reason::Written(read.table))
    }

    fn is_snapshot_behind(&self, reads: impl Iterator<Item = Read>) -> bool {
        self.first_written(reads, Position(self.snapshot as u64)).is_some()
    }

    fn hash_rows(&self, reads: impl Iterator<Item = Read>) -> Option<u64> {
        Some(self.result(reads, self.commits.len()).into_iter().sum::<usize>() as u64)
    }

    fn unfollowed_ddl(&self) -> u32 {
        self.ddl
    }
}

#[derive(Clone, Debug)]
struct Case {
    server: Server,
    reads: Vec<Read>,
    /// The commits before the computation, and before the call.
    computed_after: usize,
    called_after: usize,
    traits: Traits,
    isolation: Isolation,
    is_exact: bool,
    is_void: bool,
    has_hash: bool,
    ttl_us: i64,
    window_us: i64,
}

impl Case {
    fn policy_reads(&self) -> impl Iterator<Item = Read> {
        self.reads.iter().copied().filter(|read| read.is_for_policy)
    }

    fn basis(&self) -> Basis<Details> {
        let at = self.computed_after;
        let mut basis = Basis::begin(10 * at as i64 + 2, Position(at as u64), self.traits);
        basis.timing.is_void = self.is_void;
        basis.details.reads.extend(&self.reads);
        let rows = self.server.result(self.policy_reads(), at).into_iter().sum::<usize>();
        basis.details.policy_rows = self.has_hash.then_some(rows as u64);
        basis
    }

    fn began_at(&self) -> i64 {
        10 * self.called_after as i64 + 5
    }

    fn judge_with(&self, basis: &Basis<Details>, change: impl FnOnce(&mut Reader)) -> Verdict {
        let options = Options {
            ttl_us: self.ttl_us,
            stale_while_revalidate_us: self.window_us,
            invalidate_on_write: self.is_exact,
            ..Options::default()
        };
        let mut reader = Reader {
            options: &options,
            began_at: self.began_at(),
            isolation: self.isolation,
            traits: Traits::empty(),
            obstacle: None,
            has_temporary_schema: false,
            fingerprint: Some(0),
            inputs: None,
            wants_other_tags: false,
            is_refresh_due: false,
        };
        change(&mut reader);
        judge(Some(&basis.with(Encoded(&basis.details.encode()))), &reader, &self.server)
    }

    fn verdict(&self) -> Verdict {
        self.judge_with(&self.basis(), |_| {})
    }

    /// Whether the stored result is what these tables held at some moment since the call began.
    fn is_current(&self, reads: &[Read]) -> bool {
        let result = |commits| self.server.result(reads.iter().copied(), commits);
        (self.called_after..=self.server.commits.len()).any(|commits| result(commits) == result(self.computed_after))
    }
}

prop_compose! {
    fn cases()(
        commits in prop::collection::vec(0..TABLES, 0..6),
        reads in prop::collection::btree_map(0..TABLES, any::<bool>(), 0..3),
        moments in any::<[prop::sample::Index; 3]>(),
        odd_trait in prop::option::weighted(0.3, 0..Traits::all().bits().count_ones()),
        isolation in prop::sample::select(&[Isolation::ReadCommitted, Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable][..]),
        [are_reported, is_exact, has_hash] in any::<[bool; 3]>(),
        [is_void, has_ddl] in [prop::bool::weighted(0.1), prop::bool::weighted(0.1)],
        (ttl_us, window_us) in (1..60i64, 0..30i64),
    ) -> Case {
        let [computed_after, called_after, snapshot] = moments.map(|moment| moment.index(commits.len() + 1));
        let read = |(table, is_for_policy)| Read { table, storage: table, rows: Rows::All, is_for_policy };
        let reads: Vec<Read> = reads.into_iter().map(read).collect();
        let mut traits = odd_trait.map_or(Traits::empty(), |bit| Traits::from_bits_retain(1 << bit));
        traits |= if reads.iter().any(|read| read.is_for_policy) { Traits::ROW_SECURITY } else { Traits::empty() };
        let server = Server { commits, are_reported, snapshot: snapshot.min(called_after), ddl: has_ddl.into() };
        let is_exact = is_exact && are_reported;
        Case { server, reads, computed_after, called_after, traits, isolation, is_exact, is_void, has_hash, ttl_us, window_us }
    }
}

proptest! {
    #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(2015), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_is_served_is_what_the_query_could_have_given(case in cases()) {
        let verdict = case.verdict();
        if verdict.is_usable() {
            let age_us = case.began_at() - case.basis().timing.as_of;
            prop_assert!(case.is_current(&case.policy_reads().collect::<Vec<_>>()));
            prop_assert!(!case.is_exact || case.is_current(&case.reads));
            prop_assert!(!case.is_void || case.computed_after > case.called_after);
            prop_assert!(case.traits.forbid_sharing(false).is_none());
            match verdict {
                Verdict::Serve => prop_assert!(age_us <= case.ttl_us),
                Verdict::Renew(_) => prop_assert!(case.is_current(&case.reads) && case.server.ddl == 0 && case.traits.is_deterministic()),
                _ => prop_assert!(age_us <= case.ttl_us + case.window_us),
            }
        }
    }

    #[test]
    fn a_transaction_with_one_snapshot_gets_only_what_that_sees(case in cases()) {
        if case.verdict().is_usable() && case.isolation != Isolation::ReadCommitted {
            let result = |commits| case.server.result(case.reads.iter().copied(), commits);
            prop_assert_eq!(case.isolation, Isolation::RepeatableRead);
            prop_assert_eq!(result(case.server.snapshot), result(case.computed_after));
        }
    }

    #[test]
    fn an_entry_that_nothing_has_touched_is_served_or_renewed(mut case in cases()) {
        let is_unwritten = |read: &Read| !case.server.commits.contains(&read.table);
        case.reads = case.reads.iter().copied().filter(is_unwritten).collect();
        (case.traits, case.is_void, case.server.ddl, case.server.are_reported) = (Traits::ROW_SECURITY, false, 0, true);
        prop_assert_eq!(case.verdict().is_fresh(), case.isolation != Isolation::Serializable);
    }

    #[test]
    fn another_callers_entry_is_never_usable(case in cases()) {
        let changes: [fn(&mut Reader); 4] = [
            |reader| reader.fingerprint = Some(1),
            |reader| reader.fingerprint = None,
            |reader| reader.inputs = Some(b"tenant"),
            |reader| reader.obstacle = Some(Reason::OwnWrite),
        ];
        for change in changes {
            prop_assert!(!case.judge_with(&case.basis(), change).is_intact());
        }
    }

    #[test]
    fn an_outer_result_is_no_better_than_a_nested_one(case in cases()) {
        let (inner, now) = (case.basis(), case.server.commits.len());
        let mut outer = Basis::begin(10 * now as i64 + 7, Position(now as u64), Traits::OPAQUE);
        outer.merge(&inner.with(Encoded(&inner.details.encode())), false);
        let Timing { as_of, .. } = outer.timing;
        prop_assert_eq!(as_of, { inner.timing.as_of });
        if case.judge_with(&outer, |_| {}).is_usable() {
            prop_assert!(!case.is_exact || case.is_current(&case.reads));
            prop_assert!(case.is_current(&case.policy_reads().collect::<Vec<_>>()) && case.traits.forbid_sharing(false).is_none());
        }
    }
}
