//! From a scan's conditions to the keys of the rows that can pass them.

use std::collections::BTreeMap;

use super::tracked::{Method, TrackedColumn};
use crate::pg::node::{self, Node};
use crate::pg::scans::{Scan, Scans};
use crate::pg::value::Field;
use crate::pg::{Oid, comparison, error, sys};
use crate::validity::slices;

/// A condition with more keys than this counts as reading the whole table.
pub const KEY_LIMIT: usize = 1024;
/// No time zone is further than this from UTC.
const ZONE_MARGIN_US: i64 = 168 * 3600 * 1_000_000;

/// Every row that passes a condition has one of these keys.
#[derive(Default)]
struct Selection {
    keys: Vec<u32>,
    /// Most writes fall into the newest slice, so values tell more than spans of time do.
    has_spans: bool,
}

/// What one comparison says about a tracked column.
enum Bound {
    Keys(Selection),
    /// The column's place among the tracked ones, and its least and greatest value.
    Range(usize, i64, i64),
}

impl Bound {
    /// `None` stands for a null.
    fn value(column: TrackedColumn, value_hash: Option<u32>) -> Self {
        Self::Keys(Selection { keys: vec![column.value_key(value_hash)], has_spans: false })
    }
}

pub struct Conditions<'a, 'run> {
    pub run: &'a Scans<'run>,
    pub scan: &'a Scan<'run>,
    pub columns: &'a [TrackedColumn],
    /// Functions that read settings would give what they gave during the run.
    pub may_call: bool,
}

impl<'run> Conditions<'_, 'run> {
    /// `None` if any row could pass.
    pub fn keys(&self) -> Option<Vec<u32>> {
        self.all_of(self.scan.conditions()).map(|selection| selection.keys)
    }

    /// Any one of the conditions will do, so the narrowest is taken.
    fn all_of(&self, conditions: impl Iterator<Item = Node<'run>>) -> Option<Selection> {
        let (mut candidates, mut ranges) = (Vec::new(), BTreeMap::new());
        for bound in conditions.filter_map(|condition| self.bound(condition)) {
            match bound {
                Bound::Keys(selection) => candidates.push(selection),
                Bound::Range(column, least, greatest) => {
                    let range = ranges.entry(column).or_insert((least, greatest));
                    *range = (range.0.max(least), range.1.min(greatest));
                }
            }
        }
        candidates.extend(
            ranges
                .into_iter()
                .filter_map(|(column, (least, greatest))| self.select(Bound::Range(column, least, greatest))),
        );
        candidates.into_iter().min_by_key(|selection| (selection.has_spans, selection.keys.len()))
    }

    fn any_of(&self, mut bounds: impl Iterator<Item = Option<Bound>>) -> Option<Bound> {
        let union = bounds.try_fold(Selection::default(), |mut union, bound| {
            let selection = self.select(bound?)?;
            union.keys.extend(selection.keys);
            union.has_spans |= selection.has_spans;
            (union.keys.len() <= KEY_LIMIT).then_some(union)
        });
        union.map(Bound::Keys)
    }

    fn select(&self, bound: Bound) -> Option<Selection> {
        let (column, least, greatest) = match bound {
            Bound::Keys(selection) => return Some(selection),
            Bound::Range(column, least, greatest) => (self.columns[column], least, greatest),
        };
        let Method::Slices { grain_us, .. } = column.method else { return None };
        let spans = slices::spans_covering(slices::slice_of(least, grain_us)..=slices::slice_of(greatest, grain_us));
        Some(Selection { keys: spans.map(|span| column.span_key(grain_us, span)).collect(), has_spans: true })
    }

    fn tracked(&self, operand: Node<'run>) -> Option<usize> {
        let number = self.scan.column(operand)?;
        self.columns.iter().position(|column| column.number == number)
    }

    fn bound(&self, condition: Node<'run>) -> Option<Bound> {
        error::check_stack_depth();
        let pair = |operands| <[Node; 2]>::try_from(node::items(operands).collect::<Vec<_>>()).ok();
        if let Some(logic) = condition.get::<sys::BoolExpr>() {
            let parts = node::items(logic.arguments());
            match logic.boolop {
                sys::BoolExprType::AND_EXPR => self.all_of(parts).map(Bound::Keys),
                sys::BoolExprType::OR_EXPR => self.any_of(parts.map(|part| self.bound(part))),
                _ => self.truth(parts.last()?, false),
            }
        } else if condition.get::<sys::Var>().is_some() {
            self.truth(condition, true)
        } else if let Some(test) = condition.get::<sys::NullTest>() {
            let column = self
                .tracked(test.argument()?)
                .filter(|_| test.nulltesttype == sys::NullTestType::IS_NULL && !test.argisrow)?;
            Some(Bound::value(self.columns[column], None))
        } else if let Some(list) = condition.get::<sys::ScalarArrayOpExpr>() {
            let [operand, array] = pair(list.arguments()).filter(|_| list.useOr)?;
            let compare = self.comparison(self.tracked(operand)?, list.opno, list.inputcollid, true)?;
            let values = self.run.evaluate(array, self.may_call)?.into_iter().flat_map(Field::elements);
            self.any_of(values.flatten().map(compare))
        } else {
            let operation = condition.get::<sys::OpExpr>()?;
            let [first, second] = pair(operation.arguments())?;
            let (column, other, is_column_first) = match self.tracked(first) {
                Some(column) => (column, second, true),
                None => (self.tracked(second)?, first, false),
            };
            let compare = self.comparison(column, operation.opno, operation.inputcollid, is_column_first)?;
            // No row passes a comparison with a null.
            self.run.evaluate(other, self.may_call)?.map_or(Some(Bound::Keys(Selection::default())), compare)
        }
    }

    /// The planner writes `flag = true` as `flag`.
    fn truth(&self, operand: Node<'run>, truth: bool) -> Option<Bound> {
        let column = self.columns[self.tracked(operand)?];
        let Method::Values(hasher) = column.method else { return None };
        Some(Bound::value(column, Some(hasher.hash_truth(truth)?)))
    }

    /// If the operator bounds the column, what gives the bound for a value of its other operand.
    #[expect(clippy::type_complexity, reason = "a closure")]
    fn comparison(
        &self,
        place: usize,
        operator: Oid,
        collation: Oid,
        is_column_first: bool,
    ) -> Option<Box<dyn Fn(Field) -> Option<Bound>>> {
        let (column, is_zone_known) = (self.columns[place], self.may_call);
        match column.method {
            Method::Values(hasher) => {
                let hash = hasher.for_other_operand(operator, collation, is_column_first)?;
                Some(Box::new(move |value| Some(Bound::value(column, Some(hash(value))))))
            }
            Method::Slices { base_type, .. } => {
                let strategy = Some(comparison::strategy(operator, base_type)).filter(|strategy| *strategy != 0)?;
                let strategy = if is_column_first { strategy } else { sys::BTMaxStrategyNumber + 1 - strategy };
                Some(Box::new(move |value| {
                    let (earliest, latest) = moments(value, base_type, is_zone_known)?;
                    let (least, greatest) = match strategy {
                        sys::BTLessStrategyNumber => (i64::MIN, latest.saturating_sub(1)),
                        sys::BTLessEqualStrategyNumber => (i64::MIN, latest),
                        sys::BTEqualStrategyNumber => (earliest, latest),
                        _ => (earliest, i64::MAX),
                    };
                    Some(Bound::Range(place, least, greatest))
                }))
            }
        }
    }
}

/// The earliest and the latest value of a column of this type that could count as equal to `value`.
fn moments(value: Field, column_type: Oid, is_zone_known: bool) -> Option<(i64, i64)> {
    let value_type = Some(comparison::base_type(value.type_id())).filter(|id| comparison::is_moment(*id))?;
    let (moment, margin_us) = match (column_type, value_type) {
        _ if column_type == value_type => (comparison::microseconds(value, value_type), 0),
        (sys::TIMESTAMPTZOID, _) if is_zone_known => (comparison::as_timestamptz(value)?, 0),
        (sys::TIMESTAMPTZOID, _) | (_, sys::TIMESTAMPTZOID) => {
            (comparison::microseconds(value, value_type), ZONE_MARGIN_US)
        }
        _ => (comparison::microseconds(value, value_type), 0),
    };
    Some((moment.saturating_sub(margin_us), moment.saturating_add(margin_us)))
}
