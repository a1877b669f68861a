//! Following a call into the function that it names.

use super::builtins::{self, Effect};
use super::collector::Collector;
use super::dependency::{self, Dependency, Resolution};
use super::footprint::Traits;
use super::statement;
use crate::pg::catalog::{self, Row};
use crate::pg::node::{self, Node};
use crate::pg::{Oid, datum, ffi, memory, sys, xact};

const SQL_LANGUAGE: Oid = Oid::from_u32(14);
/// The columns of `pg_aggregate` that name its transition, final and other support functions.
const AGGREGATE_SUPPORT_COLUMNS: std::ops::RangeInclusive<u32> = 4..=11;

type Function = Row<sys::FormData_pg_proc>;

impl Collector {
    /// `call` is the expression that calls it.
    pub(super) fn call(&mut self, id: Oid, call: Node, in_policy: bool) {
        let Some(function) = self.use_function(id) else { return };
        self.walk_defaults(&function, call, in_policy);
        if catalog::is_built_in(id) {
            self.call_built_in(&function, Some(call), in_policy);
        } else if let Some(aggregate) = catalog::aggregate(id) {
            self.depend(Dependency::Role(function.proowner));
            let support = AGGREGATE_SUPPORT_COLUMNS.filter_map(|column| aggregate.get(column));
            support.for_each(|id| self.call_unseen(Oid::from(id.value() as u32), in_policy));
        } else if function.prolang != SQL_LANGUAGE || !self.follow_sql(&function, call, in_policy) {
            self.mark_opaque(in_policy);
            if reads_unseen(&function) {
                self.mark(Traits::UNTRACKED);
            }
            if may_use_callers_cursor(&function) {
                self.mark(Traits::CONNECTION);
            }
        }
    }

    /// A function that PostgreSQL calls on the query's behalf, with no expression to show for it.
    pub(super) fn call_unseen(&mut self, id: Oid, in_policy: bool) {
        match self.use_function(id) {
            Some(function) if catalog::is_built_in(id) => self.call_built_in(&function, None, in_policy),
            Some(function) => {
                // A body that was parsed at CREATE is not seen when it runs.
                if function.get(sys::Anum_pg_proc_prosqlbody).is_some() {
                    self.follow_body(&function, None, in_policy);
                }
                self.mark_opaque(in_policy);
            }
            None => {}
        }
    }

    /// The planner fills in the arguments that a call leaves out, so they are not in its tree.
    fn walk_defaults(&mut self, function: &Function, call: Node, in_policy: bool) {
        let given = call.get::<sys::FuncExpr>().map_or(0, |expression| call.items(expression.args).count());
        let defaults = function.get(sys::Anum_pg_proc_proargdefaults).filter(|_| given < function.pronargs as usize);
        if let Some(defaults) = defaults.filter(|_| self.followed.insert(dependency::hash((function.oid, in_policy)))) {
            // SAFETY: the column holds a node tree.
            unsafe { Node::read(defaults) }.into_iter().for_each(|defaults| self.walk(defaults, in_policy));
        }
    }

    fn use_function(&mut self, id: Oid) -> Option<Function> {
        if id == Oid::INVALID {
            return None;
        }
        let is_new = self.depend(Dependency::Function(id));
        let function = catalog::function(id)?;
        if is_new {
            self.depend(Dependency::Resolution(Resolution::Overloads(id)));
            self.use_schema(function.pronamespace, |_| None);
            if function.prosecdef {
                self.depend(Dependency::Role(function.proowner));
            }
        }
        Some(function)
    }

    fn mark_opaque(&mut self, in_policy: bool) {
        self.mark(if in_policy { Traits::OPAQUE | Traits::OPAQUE_POLICY } else { Traits::OPAQUE });
    }

    fn call_built_in(&mut self, function: &Function, call: Option<Node>, in_policy: bool) {
        let name = catalog::name(&function.proname).to_bytes();
        let how = || [name, b"()"].concat();
        let mut depend_on = |catalogs: [Oid; 2]| catalogs.map(|id| self.depend(Dependency::Catalog(id)));
        match builtins::effect(name, function.provolatile as u8) {
            Effect::None => {}
            Effect::ReadsRoles => _ = depend_on([dependency::PG_AUTHID, dependency::PG_AUTH_MEMBERS]),
            Effect::ReadsTextSearch => _ = depend_on([dependency::PG_TS_CONFIG_MAP, dependency::PG_TS_DICT]),
            // With a timestamp, `timezone` is as steady as the rest; with a time it takes today's offset.
            Effect::Varies if name == b"timezone" && function.prorettype != sys::TIMETZOID => {}
            Effect::Varies => self.mark(Traits::VARIES),
            Effect::TransactionTime => self.mark(Traits::VARIES | Traits::TRANSACTION_TIME),
            Effect::Statistics => self.mark(Traits::VARIES | Traits::TRANSACTION_SNAPSHOT),
            Effect::ReadsNamedSetting => self.read_named_setting(call),
            Effect::ReadsSetting(setting) => self.read_setting(setting.to_bytes()),
            Effect::ReadsAllSettings => {
                self.mark(Traits::ANY_CUSTOM_SETTING | Traits::ANY_BUILT_IN_SETTING | Traits::VARIES)
            }
            Effect::RunsSql => self.mark_opaque(in_policy),
            Effect::Connection => self.mark(Traits::CONNECTION),
            Effect::Lookup => self.mark(Traits::LOOKUP),
            Effect::Undoable(does) => self.refuse_unless_undone(does, &how()),
            Effect::Lasting(does) => self.refuse(does, &how()),
        }
    }

    fn read_named_setting(&mut self, call: Option<Node>) {
        let name = call.and_then(|call| call.items(call.get::<sys::FuncExpr>()?.args).next());
        if let Some(name) = name.and_then(text_constant) {
            self.read_setting(name);
        } else if name.is_some_and(has_dotted_part) {
            self.mark(Traits::ANY_CUSTOM_SETTING);
        } else {
            self.mark(Traits::ANY_CUSTOM_SETTING | Traits::ANY_BUILT_IN_SETTING);
        }
    }

    /// Walks a SQL function's body once for each way in which it can resolve. False if it cannot be read.
    fn follow_sql(&mut self, function: &Function, call: Node, in_policy: bool) -> bool {
        let arguments =
            call.get::<sys::FuncExpr>().map(|call| call.args).or(call.get::<sys::OpExpr>().map(|call| call.args));
        let types: Vec<Oid> =
            arguments.into_iter().flat_map(|list| call.items(list)).map(Node::expression_type).collect();
        let way = dependency::hash((function.oid, in_policy, types, xact::user().0, catalog::search_path()));
        !self.followed.insert(way) || self.follow_body(function, Some(call), in_policy)
    }

    /// The body may name what does not exist and never be reached, so an error only means "unreadable".
    fn follow_body(&mut self, function: &Function, call: Option<Node>, in_policy: bool) -> bool {
        let outcome = xact::trial(|| {
            if function.prosecdef {
                xact::become_user(function.proowner, xact::user().1);
            }
            // SAFETY: the columns have these types, and the rollback restores the settings.
            unsafe {
                sys::check_stack_depth();
                if let Some(settings) = function.get(sys::Anum_pg_proc_proconfig) {
                    let context =
                        if sys::superuser() { sys::GucContext::PGC_SUSET } else { sys::GucContext::PGC_USERSET };
                    let settings = sys::pg_detoast_datum(settings.cast_mut_ptr()).cast();
                    sys::ProcessGUCArray(
                        settings,
                        context,
                        sys::GucSource::PGC_S_SESSION,
                        sys::GucAction::GUC_ACTION_SAVE,
                    );
                }
            }
            for query in self.rewritten_body(function, call) {
                self.walk(query, in_policy);
            }
        });
        outcome.is_ok()
    }

    fn rewritten_body<'tree>(&mut self, function: &Function, call: Option<Node>) -> Vec<Node<'tree>> {
        let mut queries = Vec::new();
        // SAFETY: the same steps as PostgreSQL takes to run the function; the trees live in the
        // subtransaction's memory.
        unsafe {
            let mut keep = |rewritten| {
                queries.extend(node::pointers::<sys::Query>(rewritten).filter_map(|query| Node::new(query)))
            };
            if let Some(body) = function.get(sys::Anum_pg_proc_prosqlbody) {
                let mut pending: Vec<Node> = Node::read(body).into_iter().collect();
                while let Some(item) = pending.pop() {
                    if item.tag() == sys::NodeTag::T_List {
                        pending.extend(item.items(item.as_ptr()));
                    } else {
                        sys::AcquireRewriteLocks(item.as_ptr(), true, false);
                        keep(sys::pg_rewrite_query(item.as_ptr()));
                    }
                }
            } else if let Some(source) = function.get(sys::Anum_pg_proc_prosrc) {
                let source = datum::c_string(datum::contents(source));
                let call = call.map_or(std::ptr::null_mut(), |call| in_declared_order(function, call));
                let info = ffi::prepare_sql_fn_parse_info(function.as_tuple(), call, sys::exprInputCollation(call));
                for raw in node::pointers::<sys::RawStmt>(ffi::pg_parse_query(source.as_ptr())) {
                    if Node::new((*raw).stmt).is_some_and(|statement| statement::survey(statement).names_a_moment) {
                        self.mark(Traits::VARIES | Traits::TRANSACTION_TIME);
                    }
                    keep(ffi::pg_analyze_and_rewrite_withcb(
                        raw,
                        source.as_ptr(),
                        ffi::sql_fn_parser_setup,
                        info,
                        std::ptr::null_mut(),
                    ));
                }
            }
        }
        queries
    }
}

/// Polymorphic types are resolved by position, which named and default arguments upset.
fn in_declared_order(function: &Function, call: Node) -> *mut sys::Node {
    let Some(expression) = call.get::<sys::FuncExpr>() else { return call.as_ptr() };
    // SAFETY: a copy of the arguments of a call of this function.
    let args = unsafe {
        let arguments = sys::copyObjectImpl(expression.args.cast()).cast();
        sys::expand_function_arguments(arguments, false, expression.funcresulttype, function.as_tuple())
    };
    memory::boxed(sys::FuncExpr { args, ..*expression }).cast()
}

/// Fetching from a cursor by name parses no statement, so it would go unseen.
fn may_use_callers_cursor(function: &Function) -> bool {
    const TYPE_NAME: &[u8] = b"refcursor";
    // SAFETY: the columns are an array of oids and text.
    unsafe {
        let arguments =
            function.get(sys::Anum_pg_proc_proargtypes).map(|types| datum::elements(types)).unwrap_or_default();
        let source = function.get(sys::Anum_pg_proc_prosrc).map(|source| datum::contents(source)).unwrap_or_default();
        arguments.contains(&Some(sys::REFCURSOROID.into()))
            || source.windows(TYPE_NAME.len()).any(|word| word.eq_ignore_ascii_case(TYPE_NAME))
    }
}

/// Compiled code can read tables without parsing a statement, as dblink does.
fn reads_unseen(function: &Function) -> bool {
    function.provolatile as u8 != sys::PROVOLATILE_IMMUTABLE && function.library().is_some() && !function.is_ours()
}

fn text_constant<'tree>(node: Node<'tree>) -> Option<&'tree [u8]> {
    if let Some(relabelled) = node.get::<sys::RelabelType>() {
        return text_constant(node.field(relabelled.arg)?);
    }
    let constant = node.get::<sys::Const>().filter(|constant| !constant.constisnull && constant.constlen == -1)?;
    // SAFETY: a varlena in the tree.
    Some(unsafe { datum::contents(constant.constvalue) })
}

/// Whether a name is a concatenation with a dot in it, as only a custom setting's can be.
fn has_dotted_part(name: Node) -> bool {
    let concatenation = name.get::<sys::OpExpr>().filter(|operator| operator.opfuncid == sys::F_TEXTCAT.into());
    text_constant(name).is_some_and(|part| part.contains(&b'.'))
        || concatenation.is_some_and(|operator| name.items(operator.args).any(has_dotted_part))
}
