//! Following a call into the function that it names.

use super::builtins::{self, CHANGES_CACHE, Effect};
use super::catalogs;
use super::collector::Collector;
use super::dependency::{Dependency, Resolution};
use super::statement;
use super::types::Origin;
use crate::fault::Fault;
use crate::pg::function::{Function, Language};
use crate::pg::memory::Arena;
use crate::pg::node::{self, Node};
use crate::pg::{Oid, catalog, datum, error, parser, scanner, sys};
use crate::validity::Traits;

/// Our functions that read through the cache. They tell an enclosing computation what they use.
const READERS: [&[u8]; 4] = [b"cache_get_or_compute", b"cache_json", b"cache_rows", b"cache_rows_as"];
/// Our functions that show the cache's state.
const VIEWERS: [&[u8]; 2] = [b"cache_list_", b"cache_read_"];
/// Contrib libraries that keep no state, and read tables only by running SQL.
const HARMLESS_LIBRARIES: [&[u8]; 2] = [b"tablefunc", b"pgxml"];

/// How much can be known of what a function does.
enum Kind {
    /// What it does is listed.
    Listed(Effect),
    Sql,
    /// Compiled code that depends on its arguments and on declared settings.
    Immutable,
    /// All that it reads, it reads by statements that can be watched.
    Watchable,
    /// Compiled code that uses no state of its connection, but may read anything else.
    Stateless,
    /// Nothing.
    Stateful,
}

fn kind_of(function: &Function) -> Kind {
    let is_stateless = function.is_immutable() || function.is_parallel_safe();
    match function.language() {
        _ if catalog::is_built_in(function.oid) => Kind::Listed(builtins::effect(function)),
        Language::Internal => match function.built_in_original() {
            Some(original) => kind_of(&original),
            // An aggregate, whose parts are followed.
            None => Kind::Listed(Effect::None),
        },
        Language::Sql => Kind::Sql,
        Language::PlPgSql => Kind::Watchable,
        Language::C if function.is_ours() => match function.source() {
            _ if function.is_immutable() => Kind::Listed(Effect::None),
            symbol if READERS.contains(&symbol) => Kind::Watchable,
            symbol if VIEWERS.iter().any(|start| symbol.starts_with(start)) => Kind::Listed(Effect::Lookup),
            b"cache_last_call" => Kind::Listed(Effect::Connection),
            _ => Kind::Listed(Effect::Lasting(CHANGES_CACHE)),
        },
        Language::C if function.is_immutable() => Kind::Immutable,
        Language::C if HARMLESS_LIBRARIES.iter().any(|library| function.is_in(library)) => Kind::Watchable,
        Language::C if is_stateless => Kind::Stateless,
        Language::Other if is_stateless => Kind::Watchable,
        Language::C | Language::Other => Kind::Stateful,
    }
}

/// Whether a function may use its connection's state in a way that nothing shows.
pub fn has_hidden_state(id: Oid) -> bool {
    catalog::function(id).is_some_and(|function| matches!(kind_of(&function), Kind::Stateful))
}

/// What calling a function does besides giving a value, and whether a rollback undoes that.
pub(super) fn side_effect(function: &Function) -> Option<(Fault, bool)> {
    let fault = |does| Fault::SideEffect { does, how: [function.name().to_bytes(), b"()"].concat()[..].into() };
    match kind_of(function) {
        Kind::Listed(Effect::Undoable(does)) => Some((fault(does), true)),
        Kind::Listed(Effect::Lasting(does)) => Some((fault(does), false)),
        _ => None,
    }
}

impl Collector {
    /// `call` is the expression that calls it, if the query has one.
    pub(super) fn call(&mut self, id: Oid, call: Option<Node>) {
        self.call_with_columns(id, call, &[]);
    }

    pub(super) fn call_unless_known(&mut self, id: Oid) {
        if self.follow_here(("called", id)) {
            self.call(id, None);
        }
    }

    /// A function that defines a type's text or order. PostgreSQL takes compiled ones to be
    /// immutable, whatever their label.
    pub(super) fn call_support(&mut self, id: Oid) {
        match catalog::function(id).filter(|_| !catalog::is_built_in(id)).map(|function| function.language()) {
            None | Some(Language::Internal) => {}
            Some(Language::C) => _ = self.use_function(id).inspect(|function| self.run_compiled(function)),
            Some(_) => self.call(id, None),
        }
    }

    /// `columns` are the types in the column definition list of a function in `FROM`.
    pub(super) fn call_with_columns(&mut self, id: Oid, call: Option<Node>, columns: &[Oid]) {
        error::check_stack_depth();
        let Some(function) = self.use_function(id) else { return };
        self.walk_defaults(&function, call);
        if !catalog::is_built_in(id) && self.follow_here(("signature", id)) {
            self.follow_here(("called", id));
            function.signature_types().into_iter().for_each(|type_id| self.use_type(type_id, Origin::Made));
            function.aggregate_parts().inspect(|parts| self.call_aggregate(&function, parts));
        }
        let kind = kind_of(&function);
        if matches!(kind, Kind::Immutable | Kind::Watchable | Kind::Stateless) {
            self.run_compiled(&function);
        }
        match kind {
            Kind::Listed(effect) => self.call_listed(&function, effect, call),
            Kind::Sql if self.follow_sql(&function, call, columns) => {}
            Kind::Immutable => {}
            Kind::Sql | Kind::Watchable => self.call_opaque(&function),
            Kind::Stateless => {
                self.call_opaque(&function);
                self.mark(Traits::UNTRACKED);
            }
            Kind::Stateful => {
                self.call_opaque(&function);
                self.mark_stateful(id);
            }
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

    /// The planner fills in the arguments that a call leaves out, so they are not in its tree.
    fn walk_defaults(&mut self, function: &Function, call: Option<Node>) {
        let given = node::items(call.and_then(|call| call.get::<sys::FuncExpr>()?.arguments())).count();
        if function.pronargdefaults > 0
            && given < function.pronargs as usize
            && self.follow_here(("defaults", function.oid))
        {
            function.defaults(&Arena::new()).inspect(|defaults| self.walk(*defaults));
        }
    }

    /// Only the aggregate's own parallel label counts, and its compiled parts are given nothing but values.
    fn call_aggregate(&mut self, aggregate: &Function, parts: &[Oid]) {
        self.depend(Dependency::Role(aggregate.proowner));
        for id in parts {
            match self.use_function(*id).filter(|part| part.language() == Language::C && !part.is_immutable()) {
                Some(part) if part.is_parallel_safe() || aggregate.is_parallel_safe() => {
                    self.run_compiled(&part);
                    self.call_opaque(&part);
                }
                _ => self.call(*id, None),
            }
        }
    }

    fn run_compiled(&mut self, function: &Function) {
        if function.language() == Language::C && !function.is_ours() {
            self.mark(Traits::EXTENSION_CODE);
            self.depend(Dependency::Library(function.oid));
            // Such as unaccent's, which its functions find by name.
            self.depend(Dependency::Additions(catalogs::PG_TS_DICT));
        }
    }

    fn mark_opaque(&mut self) {
        self.mark(if self.in_policy { Traits::OPAQUE | Traits::OPAQUE_POLICY } else { Traits::OPAQUE });
        self.convert_values();
    }

    fn call_opaque(&mut self, function: &Function) {
        self.mark_opaque();
        // PL/pgSQL checks and converts what it assigns to a variable without running a statement.
        if function.language() == Language::PlPgSql && self.follow_here(("variables", function.oid)) {
            let outcome = function.try_inside(|| {
                self.resolve_names_here();
                declared_types(function).into_iter().for_each(|id| self.use_type(id, Origin::Made));
            });
            if outcome.is_err() {
                self.mark(Traits::LOOKUP);
            }
        }
    }

    fn call_listed(&mut self, function: &Function, effect: Effect, call: Option<Node>) {
        // `jsonb_object_agg` prints its values although it is labelled immutable.
        let may_convert = !function.is_immutable() || function.prorettype == sys::JSONBOID;
        if may_convert && function.signature_types().into_iter().any(catalog::is_pseudo_type) {
            self.convert_values();
        }
        let mut depend_on = |catalogs: &[Oid]| catalogs.iter().for_each(|id| _ = self.depend(Dependency::Catalog(*id)));
        match effect {
            Effect::None => {}
            Effect::ReadsRoles => depend_on(&[catalogs::PG_AUTHID, catalogs::PG_AUTH_MEMBERS]),
            Effect::ReadsTextSearch => {
                depend_on(&[catalogs::PG_TS_CONFIG, catalogs::PG_TS_CONFIG_MAP, catalogs::PG_TS_DICT]);
                self.depend(Dependency::Schemas);
            }
            Effect::Varies => self.mark(Traits::VARIES),
            Effect::TransactionTime => self.mark(Traits::VARIES | Traits::TRANSACTION_TIME),
            Effect::ServerState => self.mark(Traits::VARIES | Traits::UNTRACKED),
            Effect::Statistics => self.mark(Traits::VARIES | Traits::UNTRACKED | Traits::TRANSACTION_SNAPSHOT),
            Effect::ReadsNamedSetting => self.read_named_setting(call),
            Effect::ReadsSetting(setting) => self.read_setting(setting.to_bytes()),
            Effect::ReadsAllSettings => self
                .mark(Traits::ANY_CUSTOM_SETTING | Traits::ANY_BUILT_IN_SETTING | Traits::VARIES | Traits::UNTRACKED),
            Effect::RunsSql => self.mark_opaque(),
            Effect::Connection => self.mark(Traits::CONNECTION),
            Effect::Lookup => self.mark(Traits::LOOKUP),
            Effect::Undoable(_) | Effect::Lasting(_) => {
                self.side_effect = self.side_effect.take().or(side_effect(function).map(|(fault, _)| fault));
            }
        }
    }

    fn read_named_setting(&mut self, call: Option<Node>) {
        let name = node::items(call.and_then(|call| call.get::<sys::FuncExpr>()?.arguments())).next();
        if let Some(name) = name.and_then(text_constant) {
            self.read_setting(name);
        } else if name.is_some_and(has_dotted_part) {
            self.mark(Traits::ANY_CUSTOM_SETTING);
        } else {
            self.mark(Traits::ANY_CUSTOM_SETTING | Traits::ANY_BUILT_IN_SETTING);
        }
    }

    /// Walks a SQL function's body once for each way in which it can resolve. False if that does not
    /// tell all: the body may name what does not exist and never be reached, and whether a role may be
    /// taken depends on the session.
    fn follow_sql(&mut self, function: &Function, call: Option<Node>, columns: &[Oid]) -> bool {
        let arguments = call.and_then(|call| {
            call.get::<sys::FuncExpr>().map_or_else(|| call.get::<sys::OpExpr>()?.arguments(), |call| call.arguments())
        });
        self.mark(Traits::SQL_FUNCTION);
        let types: Vec<Oid> = node::items(arguments).map(Node::expression_type).collect();
        if !self.follow_here((function.oid, types, columns)) {
            return true;
        }
        let call = call.filter(|call| call.get::<sys::FuncExpr>().is_some() || call.get::<sys::OpExpr>().is_some());
        let (arena, outer) = (Arena::new(), (self.in_policy, std::mem::replace(&mut self.in_function, true)));
        let outcome = function.try_inside(|| {
            self.resolve_names_here();
            let queries = function.sql_body(&arena, call, |raw| {
                if statement::survey(raw).names_a_moment {
                    self.mark(Traits::VARIES | Traits::TRANSACTION_TIME);
                }
            });
            queries.iter().for_each(|query| self.walk(*query));
            let (result, declared) = function.result_types(call);
            let columns = if columns.is_empty() { &declared } else { columns };
            queries.last().inspect(|last| self.walk_result_casts(&arena, **last, result, columns));
        });
        (self.in_policy, self.in_function) = outer;
        outcome.is_ok() && !function.sets(c"role") && !function.sets(builtins::SESSION_USER)
    }

    /// PostgreSQL casts the last statement's columns to the declared result as it runs the function.
    fn walk_result_casts<'tree>(&mut self, arena: &'tree Arena, last: Node<'tree>, result: Oid, columns: &[Oid]) {
        let values: Vec<Node> = statement::visible_targets(last).filter_map(|target| target.expression()).collect();
        let whole = values.first().filter(|_| values.len() == 1 && !catalog::is_pseudo_type(result)).zip(Some(&result));
        for (value, target) in values.iter().zip(columns).chain(whole) {
            if value.expression_type() != *target {
                parser::assignment_cast(arena, *value, *target).inspect(|cast| self.walk(*cast));
            }
        }
    }
}

/// The types, and the tables' row types, that a PL/pgSQL function's declarations could name.
fn declared_types(function: &Function) -> Vec<Oid> {
    let source = datum::c_string(function.source());
    let words: Vec<&[u8]> = scanner::tokens(&source).into_iter().map(|token| &source.to_bytes()[token]).collect();
    let is_among = |word: &[u8], list: &[&str]| list.iter().any(|other| word.eq_ignore_ascii_case(other.as_bytes()));
    let (mut types, mut is_declaring, mut is_in_type) = (Vec::new(), false, false);
    for (index, word) in words.iter().enumerate().skip(1) {
        // The name of a variable, or of a cursor's argument.
        let is_name =
            is_among(words[index - 1], &["declare", ";"]) || (is_in_type && is_among(words[index - 1], &["(", ","]));
        is_declaring = (is_declaring || is_among(words[index - 1], &["declare"])) && !is_among(word, &["begin"]);
        is_in_type = is_declaring && (is_name || (is_in_type && !is_among(word, &[":=", "=", "default", "for", "is"])));
        if let Some(name) = scanner::identifier(word).filter(|_| is_in_type && !is_name) {
            let schema = index.checked_sub(2).filter(|before| words[before + 1] == b".");
            types.extend(parser::find_type(
                schema.and_then(|before| scanner::identifier(words[before])).as_deref(),
                &name,
            ));
        }
    }
    types
}

fn text_constant<'tree>(node: Node<'tree>) -> Option<&'tree [u8]> {
    node.without_relabelling().get::<sys::Const>().filter(|constant| constant.constlen == -1)?.bytes()
}

/// Whether a name is a concatenation with a dot in it, as only a custom setting's can be.
fn has_dotted_part(name: Node) -> bool {
    error::check_stack_depth();
    let concatenation = name.get::<sys::OpExpr>().filter(|operator| operator.opfuncid == sys::F_TEXTCAT.into());
    text_constant(name).is_some_and(|part| part.contains(&b'.'))
        || concatenation.is_some_and(|operator| node::items(operator.arguments()).any(has_dotted_part))
}
