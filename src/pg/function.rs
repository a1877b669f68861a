//! A function's definition.

use std::ffi::CStr;
use std::ptr;

use super::catalog::{self, Row};
use super::memory::{self, Arena};
use super::node::{self, Node};
use super::parser::{self, RawStatement};
use super::tuple::Descriptor;
use super::{Oid, datum, error, ffi, process, subxact, sys, xact};

pub type Function = Row<sys::FormData_pg_proc>;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Internal,
    C,
    Sql,
    PlPgSql,
    Other,
}

impl Function {
    fn text(&self, column: u32) -> Option<&[u8]> {
        // SAFETY: the callers name columns of type text.
        self.get(column).map(|text| unsafe { datum::contents(text) })
    }

    pub fn name(&self) -> &CStr {
        catalog::name(&self.proname)
    }

    /// The file that holds a C function.
    pub fn library(&self) -> Option<&[u8]> {
        self.text(sys::Anum_pg_proc_probin)
    }

    /// The body's text, or a compiled function's symbol.
    pub fn source(&self) -> &[u8] {
        self.text(sys::Anum_pg_proc_prosrc).unwrap_or_default()
    }

    /// Whether the code is in the library of this name.
    pub fn is_in(&self, library: &[u8]) -> bool {
        let file = self.library().and_then(|path| path.rsplit(|byte| *byte == b'/').next());
        file.is_some_and(|file| file.strip_suffix(b".so").unwrap_or(file) == library)
    }

    pub fn is_ours(&self) -> bool {
        self.is_in(process::LIBRARY.to_bytes())
    }

    pub fn is_immutable(&self) -> bool {
        self.provolatile as u8 == sys::PROVOLATILE_IMMUTABLE
    }

    pub fn is_parallel_safe(&self) -> bool {
        self.proparallel as u8 == sys::PROPARALLEL_SAFE
    }

    pub fn language(&self) -> Language {
        match self.prolang.to_u32() {
            12 => Language::Internal,
            13 => Language::C,
            14 => Language::Sql,
            _ if catalog::language_handler(self.prolang).is_some_and(|handler| handler.is_in(b"plpgsql")) => {
                Language::PlPgSql
            }
            _ => Language::Other,
        }
    }

    /// The built-in function that a function in language `internal` is another name for.
    pub fn built_in_original(&self) -> Option<Self> {
        // SAFETY: a valid C string.
        catalog::function(unsafe { sys::fmgr_internal_function(datum::c_string(self.source()).as_ptr()) })
    }

    /// Loads a C function's library, which declares its settings.
    pub fn load_library(&self) {
        if let Some(path) = self.library().map(datum::c_string) {
            // SAFETY: valid C strings; only a missing file is an error.
            unsafe { sys::load_external_function(path.as_ptr(), c"".as_ptr(), false, ptr::null_mut()) };
        }
    }

    /// Of the input and output arguments, and of the result.
    pub fn signature_types(&self) -> Vec<Oid> {
        let types = self.get(sys::Anum_pg_proc_proallargtypes).or(self.get(sys::Anum_pg_proc_proargtypes));
        // SAFETY: both columns are arrays of oids.
        let arguments = types.map(|types| unsafe { datum::elements(types) }).unwrap_or_default();
        arguments.into_iter().flatten().map(|id| Oid::from(id.value() as u32)).chain([self.prorettype]).collect()
    }

    /// The expressions for arguments that a call leaves out.
    pub fn defaults<'tree>(&self, arena: &'tree Arena) -> Option<Node<'tree>> {
        // SAFETY: the column holds a node tree.
        self.get(sys::Anum_pg_proc_proargdefaults).and_then(|defaults| unsafe { Node::read(arena, defaults) })
    }

    /// The transition, final and other functions of an aggregate.
    pub fn aggregate_parts(&self) -> Option<Vec<Oid>> {
        const COLUMNS: std::ops::RangeInclusive<u32> = 4..=11;
        let aggregate = catalog::aggregate(self.oid)?;
        Some(COLUMNS.filter_map(|column| aggregate.oid_in(column)).collect())
    }

    /// Whether a `SET` clause names this setting.
    pub fn sets(&self, name: &CStr) -> bool {
        // SAFETY: the column is an array of text.
        unsafe {
            let settings = self.get(sys::Anum_pg_proc_proconfig).map(|settings| datum::elements(settings));
            let names_it =
                |setting| datum::contents(setting).split(|byte| *byte == b'=').next() == Some(name.to_bytes());
            settings.into_iter().flatten().flatten().any(names_it)
        }
    }

    /// Runs `body` as the role and with the settings that a call would have, in a subtransaction.
    pub fn try_inside<T>(&self, body: impl FnOnce() -> T) -> Result<T, error::Error> {
        subxact::trial(|| {
            if self.prosecdef {
                xact::become_user(self.proowner, xact::user().1 | sys::SECURITY_LOCAL_USERID_CHANGE as i32);
            }
            if let Some(settings) = self.get(sys::Anum_pg_proc_proconfig) {
                let (source, action) = (sys::GucSource::PGC_S_SESSION, sys::GucAction::GUC_ACTION_SAVE);
                // SAFETY: the column is an array of text, and the rollback restores the settings.
                unsafe {
                    let context =
                        if sys::superuser() { sys::GucContext::PGC_SUSET } else { sys::GucContext::PGC_USERSET };
                    sys::ProcessGUCArray(
                        sys::pg_detoast_datum(settings.cast_mut_ptr()).cast(),
                        context,
                        source,
                        action,
                    );
                }
            }
            body()
        })
    }

    /// The statements of a SQL function, with views and policies applied. `call` settles polymorphic
    /// types. `inspect` is shown each statement that is kept as text, before it is analyzed.
    pub fn sql_body<'tree>(
        &self,
        arena: &'tree Arena,
        call: Option<Node>,
        mut inspect: impl FnMut(RawStatement),
    ) -> Vec<Node<'tree>> {
        if let Some(body) = self.get(sys::Anum_pg_proc_prosqlbody) {
            // SAFETY: the column holds one query, or a list that holds the list of queries.
            let body = unsafe { Node::read(arena, body) };
            let statements = node::items(node::items(body).next());
            let only = body.filter(|body| body.tag() == sys::NodeTag::T_Query);
            return statements.chain(only).flat_map(|query| parser::rewrite(arena, query)).collect();
        }
        let source = datum::c_string(self.source());
        // SAFETY: the same steps as PostgreSQL takes to run the function.
        arena.enter(|| unsafe {
            let call = call.map_or(ptr::null_mut(), |call| self.in_declared_order(call));
            let info = ffi::prepare_sql_fn_parse_info(self.as_tuple(), call, sys::exprInputCollation(call));
            let analyze = |raw: RawStatement| {
                inspect(raw);
                let raw = ptr::from_ref(&*raw).cast_mut();
                unsafe extern "C-unwind" fn setup(state: *mut sys::ParseState, info: *mut std::ffi::c_void) {
                    // SAFETY: the description made above.
                    unsafe { super::private::raw::sql_fn_parser_setup(state, info.cast()) }
                }
                parser::nodes(
                    arena,
                    ffi::pg_analyze_and_rewrite_withcb(raw, source.as_ptr(), Some(setup), info.cast(), ptr::null_mut()),
                )
            };
            parser::parse(arena, &source).into_iter().flat_map(analyze).collect()
        })
    }

    /// Polymorphic types are resolved by position, which named and default arguments upset.
    fn in_declared_order(&self, call: Node) -> *mut sys::Node {
        let Some(expression) = call.get::<sys::FuncExpr>().filter(|call| call.funcid == self.oid) else {
            return call.as_ptr();
        };
        let arguments = expression.arguments().map_or(ptr::null_mut(), Node::copy);
        // SAFETY: a copy of the arguments of a call of this function.
        let args =
            unsafe { sys::expand_function_arguments(arguments, false, expression.funcresulttype, self.as_tuple()) };
        memory::boxed(sys::FuncExpr { args, ..*expression }).cast()
    }

    /// The type of the result and, if that is a row whose columns are declared, their types.
    pub fn result_types(&self, call: Option<Node>) -> (Oid, Vec<Oid>) {
        let (mut result, mut descriptor) = (Oid::INVALID, ptr::null_mut());
        // SAFETY: both calls set the descriptor to null or to a copy.
        unsafe {
            match call {
                Some(call) => sys::get_expr_result_type(self.in_declared_order(call), &mut result, &mut descriptor),
                None => sys::get_func_result_type(self.oid, &mut result, &mut descriptor),
            };
            let columns = if descriptor.is_null() { Vec::new() } else { Descriptor::borrowed(descriptor).columns() };
            (result, columns.into_iter().flatten().map(|column| column.type_id).collect())
        }
    }
}
