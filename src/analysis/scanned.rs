//! Which rows a computation has read, by the scans that its plans have run.
//!
//! A plan knows more than a query: views are flattened, policies applied, equalities carried across joins
//! and partitions pruned. A scan that never started cannot have affected the result.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::conditions::{Conditions, KEY_LIMIT};
use super::dependency::TABLE_CONSTRAINTS;
use super::tracked::TrackedColumn;
use crate::pg::executor::Plan;
use crate::pg::memory::Arena;
use crate::pg::scans::Run;
use crate::pg::{Oid, catalog, reports, subxact, xact};
use crate::validity::Rows;

/// Of a function's statements, only so many have their conditions looked at.
const STATEMENT_LIMIT: u32 = 1000;

/// Each table that one run has scanned, with the keys that the scan selects, or `None` for all rows.
pub type RunRows = Vec<(Oid, Option<Vec<u32>>)>;

/// How closely to look at a run.
#[derive(Clone, Copy)]
pub struct Scrutiny {
    reads_conditions: bool,
    may_call: bool,
}

/// This may run a user's functions, which the observer must hear of. `None` if the rows cannot be told.
pub fn rows_read(run: Run, Scrutiny { reads_conditions, may_call }: Scrutiny) -> Option<RunRows> {
    let (mut left_out, run) = (run.relations_left_out(), run.scans()?);
    // Evaluating takes a subtransaction, which a parallel operation forbids.
    let reads_conditions = reads_conditions && !xact::in_parallel_mode();
    let tracked =
        run.scans.iter().map(|scan| if reads_conditions { TrackedColumn::all_of(scan.relation) } else { Vec::new() });
    let tracked: Vec<_> = tracked.collect();
    let find_keys = || {
        let scans = run.scans.iter().zip(&tracked);
        reports::silenced(|| {
            scans.map(|(scan, columns)| Conditions { run: &run, scan, columns, may_call }.keys()).collect()
        })
    };
    // The query may never have reached an expression that fails.
    let keys: Option<Vec<_>> =
        tracked.iter().any(|columns| !columns.is_empty()).then(|| subxact::optional(find_keys)).flatten();
    let keys = keys.into_iter().flatten().chain(std::iter::repeat(None));
    // The constraints of a tracked table are followed, so a table that is scanned elsewhere in the plan is safe.
    let scanned: HashSet<Oid> = run.scans.iter().map(|scan| scan.relation.id()).collect();
    left_out.retain(|id| !scanned.contains(id) || has_check_by_user_function(*id));
    let whole = left_out.into_iter().flat_map(catalog::family).map(|id| (id, None));
    Some(run.scans.iter().map(|scan| scan.relation.id()).zip(keys).chain(whole).collect())
}

/// Such a function can be replaced without a change to the constraint.
fn has_check_by_user_function(table: Oid) -> bool {
    let (arena, mut pending) = (Arena::new(), Vec::new());
    TABLE_CONSTRAINTS.of(table, |row| pending.extend(row.tree(&arena, c"conbin")));
    while let Some(node) = pending.pop() {
        if !node.functions().into_iter().all(catalog::is_built_in) {
            return true;
        }
        node.append_children(&mut pending);
    }
    false
}

#[derive(Default)]
pub struct Scanned {
    /// `None` unless every read so far has been seen. A table has `None` if any row counts.
    tables: Option<BTreeMap<u32, Option<BTreeSet<u32>>>>,
    /// The address and the relations of each plan whose run has not returned. One that fails never does.
    running: Vec<(usize, Vec<Oid>)>,
    statements: u32,
    has_changed_settings: bool,
}

impl Scanned {
    pub(super) fn new(is_wanted: bool) -> Self {
        Self { tables: is_wanted.then(BTreeMap::new), ..Self::default() }
    }

    pub(super) fn begin_run(&mut self, plan: Plan) {
        self.running.extend(self.tables.is_some().then(|| (plan.as_ptr().addr(), plan.relations().collect())));
    }

    /// `None` if there is no need to look at it.
    pub(super) fn end_run(&mut self, plan: Plan) -> Option<Scrutiny> {
        let place = self.running.iter().rposition(|(address, _)| *address == plan.as_ptr().addr())?;
        self.give_up_runs_from(place + 1);
        self.running.pop();
        self.statements = self.statements.saturating_add(1);
        let reads_conditions = self.running.is_empty() || self.statements <= STATEMENT_LIMIT;
        self.tables.is_some().then_some(Scrutiny { reads_conditions, may_call: !self.has_changed_settings })
    }

    /// For runs whose errors a function has caught. What they had read is not known.
    pub(super) fn give_up_runs_from(&mut self, place: usize) {
        let failed: HashSet<Oid> = self.running.drain(place..).flat_map(|(_, relations)| relations).collect();
        self.add(Some(failed.into_iter().flat_map(catalog::family).map(|id| (id, None)).collect()));
    }

    pub(super) fn note_side_effect(&mut self) {
        self.has_changed_settings = true;
    }

    pub(super) fn add(&mut self, rows: Option<RunRows>) {
        let (Some(tables), Some(rows)) = (&mut self.tables, rows) else { return self.tables = None };
        for (table, keys) in rows {
            let known = tables.entry(table.to_u32()).or_insert(Some(BTreeSet::new()));
            *known = known.take().zip(keys).and_then(|(mut known, keys)| {
                known.extend(keys);
                (known.len() <= KEY_LIMIT).then_some(known)
            });
        }
    }

    /// The rows of a table that the result may depend on.
    pub fn rows_of(&self, table: Oid) -> Vec<Rows> {
        match self.tables.as_ref().filter(|_| self.running.is_empty()).map(|tables| tables.get(&table.to_u32())) {
            Some(None) => Vec::new(),
            Some(Some(Some(keys))) => keys.iter().copied().map(Rows::WithKey).collect(),
            None | Some(Some(None)) => vec![Rows::All],
        }
    }
}
