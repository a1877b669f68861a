//! The scans that a plan has run.
//!
//! This relies on the executor's state nodes, and on a node keeping the function that
//! `ExecSetExecProcNode` gave it until it first runs.

use std::collections::HashSet;
use std::ffi::c_void;
use std::ptr;

use foldhash::fast::RandomState;

use super::raw;
use crate::pg::executor::Plan;
use crate::pg::node::{self, Node};
use crate::pg::trigger::OpenRelation;
use crate::pg::value::Field;
use crate::pg::{Oid, catalog, error, sys};

/// A query whose run has just returned.
#[derive(Clone, Copy)]
pub struct Run<'run>(pub(super) &'run sys::QueryDesc);

pub struct Scan<'run> {
    pub relation: OpenRelation<'run>,
    /// Lists of conditions. A row that fails one has no effect on the scan's result.
    conditions: [Option<Node<'run>>; 3],
    /// For an index-only scan, what its columns stand for.
    index_columns: Option<Node<'run>>,
}

pub struct Scans<'run> {
    pub scans: Vec<Scan<'run>>,
    executor: &'run sys::EState,
    /// The parameters that subqueries set once for the whole run.
    fixed_params: Vec<i32>,
}

impl<'run> Run<'run> {
    pub fn plan(self) -> Plan<'run> {
        // SAFETY: a running query has a plan.
        unsafe { Plan::borrowed(self.0.plannedstmt) }
    }

    /// The relations that the planner has left out on other grounds than the bounds of partitions, such as a
    /// constraint. A partitioned table among them stands for all its partitions.
    pub fn relations_left_out(self) -> Vec<Oid> {
        use sys::NodeTag::*;
        // SAFETY: the tags name the structures, and the lists hold what the planner puts there.
        unsafe {
            let planned = &*self.0.plannedstmt;
            let parents =
                node::pointers::<sys::AppendRelInfo>(planned.appendRelations).map(|child| (*child).parent_relid);
            let mut used: HashSet<_, RandomState> = parents.collect();
            let mut pending: Vec<*mut sys::Plan> = node::pointers(planned.subplans).chain([planned.planTree]).collect();
            while let Some(pointer) = pending.pop() {
                let Some(plan) = pointer.as_ref() else { continue };
                pending.extend([plan.lefttree, plan.righttree]);
                match plan.type_ {
                    T_Append => {
                        pending.extend(node::pointers::<sys::Plan>((*pointer.cast::<sys::Append>()).appendplans))
                    }
                    T_MergeAppend => {
                        pending.extend(node::pointers::<sys::Plan>((*pointer.cast::<sys::MergeAppend>()).mergeplans))
                    }
                    T_SubqueryScan => pending.push((*pointer.cast::<sys::SubqueryScan>()).subplan),
                    T_SeqScan | T_IndexScan | T_IndexOnlyScan | T_BitmapHeapScan => {
                        _ = used.insert((*pointer.cast::<sys::Scan>()).scanrelid)
                    }
                    _ => {}
                }
            }
            let entries: Vec<_> = node::pointers::<sys::RangeTblEntry>(planned.rtable).map(|entry| &*entry).collect();
            let has_outer_join = entries
                .iter()
                .any(|entry| entry.rtekind == sys::RTEKind::RTE_JOIN && entry.jointype != sys::JoinType::JOIN_INNER);
            // With no join to remove and no constraint to refute, only its bounds can have ruled out a partitioned table.
            let is_pruned = |entry: &sys::RangeTblEntry| {
                entry.relkind as u8 == sys::RELKIND_PARTITIONED_TABLE
                    && !has_outer_join
                    && entries.iter().filter(|other| other.relid == entry.relid).count() == 1
                    && catalog::relation(entry.relid).is_some_and(|table| table.relchecks == 0)
            };
            let unused =
                (1..).zip(&entries).filter(|(index, entry)| entry.relid != Oid::INVALID && !used.contains(index));
            unused.filter(|(_, entry)| !is_pruned(entry)).map(|(_, entry)| entry.relid).collect()
        }
    }

    /// Those that have run, here or perhaps in a parallel worker. `None` if an extension's node may read tables.
    pub fn scans(self) -> Option<Scans<'run>> {
        unsafe extern "C-unwind" fn collect(node: *mut sys::PlanState, found: *mut c_void) -> bool {
            // SAFETY: the vector passed below.
            unsafe { (*found.cast::<Vec<*mut sys::PlanState>>()).push(node) };
            false
        }
        // SAFETY: the tags name the structures, which live until the query is ended.
        unsafe {
            let (executor, mut unrun) = (&*self.0.estate, sys::PlanState::default());
            raw::ExecSetExecProcNode(&mut unrun, None);
            let address = |node: &sys::PlanState| node.ExecProcNode.map(|function| function as usize);
            let mut found = Scans { scans: Vec::new(), executor, fixed_params: Vec::new() };
            let mut pending: Vec<_> = node::pointers(executor.es_subplanstates).chain([self.0.planstate]).collect();
            let mut seen = HashSet::<_, RandomState>::default();
            while let Some(pointer) = pending.pop() {
                let Some(state) = pointer.as_ref().filter(|_| seen.insert(pointer)) else { continue };
                (state.type_ != sys::NodeTag::T_CustomScanState).then_some(())?;
                for subquery in node::pointers::<sys::SubPlanState>(state.initPlan) {
                    if (*(*(*subquery).planstate).plan).extParam.is_null() {
                        found.fixed_params.extend(node::integers((*(*subquery).subplan).setParam));
                    }
                }
                if state.type_ == sys::NodeTag::T_AppendState {
                    seen.extend(pruned_everywhere(&*pointer.cast(), &found.fixed_params));
                }
                if self.plan().is_parallel() || address(state) != address(&unrun) {
                    found.scans.extend(Scan::of(pointer));
                }
                sys::planstate_tree_walker(pointer, Some(collect), (&raw mut pending).cast());
            }
            Some(found)
        }
    }
}

/// The children that this process has pruned by values which its parallel workers have too.
///
/// # Safety
/// `append` is part of a running query.
unsafe fn pruned_everywhere(append: &sys::AppendState, fixed_params: &[i32]) -> Vec<*mut sys::PlanState> {
    // SAFETY: the caller's promise; the node has so many children.
    unsafe {
        let is_known = append.as_prune_state.cast::<raw::PartitionPruneState>().as_ref().is_some_and(|pruning| {
            let is_fixed = node::members(pruning.execparamids).all(|param| fixed_params.contains(&param));
            is_fixed && !append.as_valid_subplans.is_null()
        });
        let pruned =
            (0..append.as_nplans).filter(|child| is_known && !sys::bms_is_member(*child, append.as_valid_subplans));
        pruned.map(|child| *append.appendplans.add(child as usize)).collect()
    }
}

impl<'run> Scan<'run> {
    /// # Safety
    /// `state` lives for `'run`.
    unsafe fn of(state: *mut sys::PlanState) -> Option<Self> {
        use sys::NodeTag::*;
        // SAFETY: the caller's promise, and the tags name the structures.
        unsafe {
            let plan = (*state).plan;
            let (by_index, index_columns) = match (*plan).type_ {
                T_SeqScan | T_SampleScan | T_TidScan | T_TidRangeScan => (ptr::null_mut(), ptr::null_mut()),
                T_IndexScan => ((*plan.cast::<sys::IndexScan>()).indexqualorig, ptr::null_mut()),
                T_BitmapHeapScan => ((*plan.cast::<sys::BitmapHeapScan>()).bitmapqualorig, ptr::null_mut()),
                T_IndexOnlyScan => {
                    let scan = &*plan.cast::<sys::IndexOnlyScan>();
                    (scan.indexqual, scan.indextlist)
                }
                _ => return None,
            };
            // The planner leaves out the conditions that a partial index implies.
            let index = match (*plan).type_ {
                T_IndexScan => (*state.cast::<sys::IndexScanState>()).iss_RelationDesc,
                T_IndexOnlyScan => (*state.cast::<sys::IndexOnlyScanState>()).ioss_RelationDesc,
                _ => ptr::null_mut(),
            };
            let predicate = if index.is_null() { ptr::null_mut() } else { sys::RelationGetIndexPredicate(index) };
            Some(Self {
                relation: OpenRelation(&*(*state.cast::<sys::ScanState>()).ss_currentRelation),
                conditions: [Node::new(by_index), Node::new((*plan).qual), Node::new(predicate)],
                index_columns: Node::new(index_columns),
            })
        }
    }

    pub fn conditions(&self) -> impl Iterator<Item = Node<'run>> {
        self.conditions.into_iter().flat_map(node::items)
    }

    /// The number of the table's column that an operand of a condition is, if it is one.
    pub fn column(&self, operand: Node<'run>) -> Option<i16> {
        let variable = operand.without_relabelling().get::<sys::Var>()?;
        let Some(columns) = self.index_columns.filter(|_| variable.varno == sys::INDEX_VAR) else {
            return Some(variable.varattno);
        };
        let indexed = node::items(Some(columns)).nth(usize::try_from(variable.varattno - 1).ok()?)?;
        Some(indexed.get::<sys::TargetEntry>()?.expression()?.without_relabelling().get::<sys::Var>()?.varattno)
    }
}

impl<'run> Scans<'run> {
    /// The value of an expression that had one value for the whole run, in the current memory context.
    /// Unless it `may_call` functions that are not immutable, one that has them gives `None` too.
    pub fn evaluate(&self, expression: Node<'run>, may_call: bool) -> Option<Option<Field<'run>>> {
        let (mut pending, mut has_param, mut calls_user) = (vec![expression], false, false);
        // SAFETY: an expression of the plan, which refers to nothing but parameters that have their values.
        unsafe {
            while let Some(node) = pending.pop() {
                let is_set = |id: i32| {
                    self.fixed_params.contains(&id)
                        && (*self.executor.es_param_exec_vals.add(id as usize)).execPlan.is_null()
                };
                match node.get::<sys::Param>() {
                    Some(param) if param.paramkind == sys::ParamKind::PARAM_EXTERN || is_set(param.paramid) => {
                        has_param = true
                    }
                    None if !matches!(node.tag(), sys::NodeTag::T_Var | sys::NodeTag::T_SubPlan) => {
                        calls_user |= !node.functions().into_iter().all(catalog::is_built_in);
                        node.append_children(&mut pending);
                    }
                    _ => return None,
                }
            }
            let may_vary = if may_call { sys::contain_volatile_functions } else { sys::contain_mutable_functions };
            // The planner has run a stable function of constants for its estimates. With a parameter, the query may never have.
            (!(may_vary(expression.as_ptr()) || (has_param && calls_user))).then_some(())?;
            let context = &mut *sys::CreateStandaloneExprContext();
            (context.ecxt_param_list_info, context.ecxt_param_exec_vals) =
                (self.executor.es_param_list_info, self.executor.es_param_exec_vals);
            let state = sys::ExecInitExprWithParams(expression.as_ptr(), self.executor.es_param_list_info);
            let (function, mut is_null) = ((*state).evalfunc?, false);
            let value = error::guard(|| function(state, context, &mut is_null));
            Some((!is_null).then(|| Field::new(value, expression.expression_type())))
        }
    }
}
