//! The store against a plain map, with its invariants checked after every step.

#[pgrx::pg_schema]
mod tests {
    use std::collections::BTreeMap;

    use pgrx::prelude::*;
    use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

    use crate::pg::{Oid, clock};
    use crate::policy::freshness::Timing;
    use crate::store::{Form, Invalidation, Label, Labels, Layout, Metadata, Name, NewEntry, Store};
    use crate::validity::Basis;

    const KEYS: [&[u8]; 6] = [b"", b"a", b"ab", b"abc", b"b", b"ba"];
    /// Around the places where a value gains another piece.
    const SIZES: [usize; 10] = [1, 8, 100, 8183, 8184, 8192, 8193, 16_376, 16_377, 40_000];

    #[derive(Clone)]
    struct Expected {
        metadata: Metadata,
        labels: Vec<u8>,
        bodies: [Vec<u8>; 3],
        layout: Option<Layout>,
    }

    impl Expected {
        fn messages_in(&self, layout: Layout) -> Vec<u8> {
            let mask = 1 + u8::from(Some(layout) == Layout::new(Form::Rows, [true].into_iter()));
            self.bodies[0].iter().map(|byte| byte ^ mask).collect()
        }
    }

    struct Run {
        store: &'static Store,
        /// Of no real database, since other tests share the store.
        database: Oid,
        hash: fn(&Store, &[u8]) -> u64,
        random: SmallRng,
        model: BTreeMap<u8, Expected>,
    }

    impl Run {
        fn name(&self, number: u8) -> Name {
            let bytes = [&self.database.to_u32().to_ne_bytes()[..], &[number]].concat();
            Name { hash: (self.hash)(self.store, &bytes), bytes: bytes.into() }
        }

        fn body(&mut self) -> Vec<u8> {
            let mut body = vec![0; *SIZES.choose(&mut self.random).unwrap()];
            self.random.fill(&mut body[..]);
            body
        }

        fn label(&mut self) -> Label<'static> {
            let handle = *KEYS.choose(&mut self.random).unwrap();
            match self.random.random_range(0..3) {
                0 => Label::Key(handle),
                1 => Label::Tag(handle),
                _ => Label::Relation(self.random.random_range(1..9).into()),
            }
        }

        fn publish(&mut self, number: u8) {
            let mut labels = Vec::new();
            Label::Key(KEYS[usize::from(number) % KEYS.len()]).append_to(&mut labels);
            (0..self.random.random_range(0..3)).for_each(|_| self.label().append_to(&mut labels));
            let timing = Timing { began_at: clock::next_us(), delta_us: 1_000_000, ..Timing::default() };
            let (metadata, rows) = (
                Metadata {
                    basis: Basis { timing, ..Basis::default() },
                    database: self.database,
                    ..Metadata::default()
                },
                self.body(),
            );
            let entry = NewEntry {
                metadata,
                useful_until: i64::MAX,
                labels: Labels::new(&labels),
                appendix: &[number],
                query: b"q",
                bodies: [&rows, &[], &[]],
            };
            assert!(self.store.entries().publish(None, &self.name(number), &entry));
            self.model
                .insert(number, Expected { metadata, labels, bodies: [rows, Vec::new(), Vec::new()], layout: None });
        }

        fn add_form(&mut self, number: u8) {
            let (form, body, name) = (*Form::ALL.choose(&mut self.random).unwrap(), self.body(), self.name(number));
            let Some(expected) = self.model.get_mut(&number) else { return };
            self.store.entries().add_form(&name, &expected.metadata, form, &body, usize::MAX);
            if expected.bodies[form as usize].is_empty() {
                expected.bodies[form as usize] = body;
            }
        }

        fn layout(&mut self, form: Form) -> Layout {
            Layout::new(form, [self.random.random()].into_iter()).unwrap()
        }

        fn add_messages(&mut self, number: u8) {
            let (layout, name) = (self.layout(Form::Rows), self.name(number));
            let Some(expected) = self.model.get_mut(&number) else { return };
            let messages = [&layout.to_bytes()[..], &expected.messages_in(layout)].concat();
            self.store.entries().add_messages(&name, &expected.metadata, layout, &messages, usize::MAX);
            expected.layout = Some(layout);
        }

        fn invalidate(&mut self) {
            let selector = match self.label() {
                Label::Key(b"abc") if self.random.random() => Label::Prefix(b"ab"),
                label => label,
            };
            let soft_at = self.random.random_bool(0.5).then(clock::now_us);
            self.store.entries().invalidate(Some(self.database), &[Invalidation { selector, soft_at }]);
            self.model.retain(|_, expected| {
                let is_selected = Labels::new(&expected.labels).iter().any(|label| match (selector, label) {
                    (Label::Prefix(prefix), Label::Key(key)) => key.starts_with(prefix),
                    _ => selector == label,
                });
                if is_selected && expected.metadata.basis.timing.expired_at == 0 {
                    expected.metadata.basis.timing.expired_at = soft_at.unwrap_or(0);
                }
                !is_selected || soft_at.is_some()
            });
        }

        /// Often enough, at times, for the entry to enter this backend's memo.
        fn check_reads(&mut self, number: u8) {
            let (name, form) = (self.name(number), *Form::ALL.choose(&mut self.random).unwrap());
            let layout = Some(self.layout(form)).filter(|_| self.random.random());
            for _ in 0..*[1, 40].choose(&mut self.random).unwrap() {
                let (entry, expected) =
                    (self.store.entries().read(&name, form, layout, clock::now_us()), self.model.get(&number));
                assert_eq!(entry.is_some(), expected.is_some());
                let (Some(entry), Some(expected)) = (entry, expected) else { return };
                let body = [form, Form::Rows]
                    .map(|form| &expected.bodies[form as usize])
                    .into_iter()
                    .find(|body| !body.is_empty());
                // The memo may still have messages whose place others have taken.
                assert!(entry.header.layout == layout || (entry.header.layout.is_none() && layout != expected.layout));
                let messages = entry.header.layout.map(|layout| expected.messages_in(layout));
                assert!(entry.body() == messages.as_ref().or(body).unwrap());
                assert_eq!((entry.labels().as_bytes(), entry.appendix()), (&expected.labels[..], &[number][..]));
                assert!(entry.metadata().basis.timing.expired_at == expected.metadata.basis.timing.expired_at);
                self.store.entries().count_hit(&name, &entry, clock::now_us());
            }
        }
    }

    fn run(database: u32, hash: fn(&Store, &[u8]) -> u64) {
        let store = Store::get().unwrap();
        store.follow_configuration();
        let mut run = Run {
            store,
            database: database.into(),
            hash,
            random: SmallRng::seed_from_u64(database.into()),
            model: BTreeMap::new(),
        };
        let mut most = 0;
        for _ in 0..1500 {
            let number = run.random.random_range(0..100);
            match run.random.random_range(0..40) {
                0..14 => run.publish(number),
                14..20 => run.add_form(number),
                20 => run.invalidate(),
                21 => {
                    store.entries().remove(&run.name(number));
                    run.model.remove(&number);
                }
                22..28 => run.add_messages(number),
                _ => {}
            }
            run.check_reads(number);
            store.validate();
            assert_eq!(store.entries().totals(run.database).0, run.model.len());
            most = most.max(run.model.len());
        }
        assert!(most > 40, "{most}");
        store.entries().invalidate(Some(run.database), &[Invalidation::EVERYTHING]);
        assert_eq!(store.entries().totals(run.database), (0, 0));
    }

    #[pg_test]
    fn the_store_behaves_like_a_map() {
        run(90, Store::hash);
    }

    #[pg_test]
    fn names_with_one_hash_keep_their_own_values() {
        run(91, |_, _| 42);
    }
}
