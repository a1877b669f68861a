//! Seeded fuzzing of what is decoded from shared memory: damage gives a refusal, never a wild read.

#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use crate::analysis::Params;
    use crate::job::{Caller, Job, JobKind};
    use crate::pg::memory::Arena;
    use crate::pg::param::Param;
    use crate::pg::tuple::{Column, Descriptor, Slot};
    use crate::pg::{Value, subxact};
    use crate::policy::options::PartialOptions;
    use crate::request::Request;
    use crate::result::{Builder, Overflow, Rows};
    use crate::store::{Label, Labels};

    /// Copies of `valid` with a few bytes changed, added or cut off.
    fn damaged(valid: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> {
        let mut random = SmallRng::seed_from_u64(8);
        std::iter::repeat_with(move || {
            let mut bytes = valid.to_vec();
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(0..bytes.len());
                match random.random_range(0..8) {
                    0 => bytes.truncate(at + 1),
                    1 => bytes.insert(at, random.random()),
                    _ => bytes[at] = random.random(),
                }
            }
            bytes
        })
        .take(count)
    }

    #[pg_test]
    fn a_job_decodes_to_itself_and_a_damaged_one_safely() {
        let params = [Param::from_text(pg_sys::NUMERICOID, Some(b"1.5")), Param::from_text(pg_sys::TEXTOID, None)];
        let request = Request {
            key: b"k\xe9y",
            query: b"SELECT $1, $2",
            parsed: None,
            params: Params { values: params.into() },
            tags: vec![b"", b"b"],
            scope: Some(b"tenant"),
            options: PartialOptions { ttl_us: Some(5), invalidate_on_write: Some(true), ..Default::default() },
        };
        let kind = JobKind::Refresh { moment: 7, is_early: true };
        let encoded =
            postcard::to_stdvec(&Job { database: 5.into(), caller: Caller::current(), request, comments: None, kind })
                .unwrap();
        assert_eq!(postcard::to_stdvec(&Job::decode(&encoded).unwrap()).unwrap(), encoded);
        let refused = damaged(&encoded, 20_000).filter(|bytes| Job::decode(bytes).is_none()).count();
        assert!((1000..20_000).contains(&refused), "{refused}");
    }

    #[pg_test]
    fn damaged_labels_stay_within_their_bytes() {
        let labels = [Label::Key(b"key"), Label::Tag(&[7; 300]), Label::Relation(9.into()), Label::Any];
        let mut encoded = Vec::new();
        labels.iter().for_each(|label| label.append_to(&mut encoded));
        assert!(Labels::new(&encoded).iter().eq(labels));
        for bytes in damaged(&encoded, 20_000) {
            let mut again = Vec::new();
            Labels::new(&bytes).iter().for_each(|label| label.append_to(&mut again));
            assert!(again.len() <= bytes.len());
        }
    }

    /// The framing is ours. What is inside a tuple is PostgreSQL's, and is trusted as a heap page is.
    #[pg_test]
    fn damaged_rows_are_refused_or_stay_within_their_bytes() {
        let columns =
            [pg_sys::INT4OID, pg_sys::TEXTOID].map(|type_id| Column { name: c"c".into(), type_id, typmod: -1 });
        let arena = Arena::new();
        let (descriptor, mut builder) = (Descriptor::new(&arena, &columns), Builder::new(1 << 20, Overflow::Spill));
        builder.start(descriptor);
        for n in 0..21 {
            builder.push(Slot::of(&arena, descriptor, [n.into(), Value::bytes(vec![b'x'; n as usize])]));
        }
        let rows = builder.finish();
        let (packed, count) = rows.packed().unwrap();
        let count_rows = |bytes: &[u8]| {
            subxact::within(subxact::Effects::Undone, || {
                let mut count = 0;
                Rows::from_packed(rows.columns.clone(), bytes.to_vec().into()).for_each(|_| count += 1);
                count
            })
        };
        assert_eq!((count, count_rows(packed).ok()), (21, Some(21)));
        let outcomes: Vec<_> = damaged(packed, 5000).map(|bytes| count_rows(&bytes).ok()).collect();
        assert!(outcomes.contains(&None));
        assert!(outcomes.into_iter().flatten().all(|count| count <= packed.len() / 8));
    }
}
