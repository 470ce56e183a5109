//! Opens a user's function whose body is one query, so that a policy's terms can be looked for inside it.
//!
//! A body is read and run as PostgreSQL would: as the function's definer if it has one, and under its
//! `SET` clauses. Nothing that the caller has written ever runs that way.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};

use cloudsync_error::Error;
use pgrx::is_a;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, FuncExpr, GucContext, Node, NodeTag, Oid, Query};

use super::tree;
use crate::runtime::memory::MemoryContext;
use crate::runtime::{report, settings};
use crate::values::datum::TypedDatum;
use crate::{cells, check_stack_depth, compat, in_context, missing, pointers};

const MAX_DEPTH: usize = 8;

/// The functions that a part of a policy lies inside. It lasts as long as the policy's tree.
#[derive(Clone, Copy)]
pub(super) struct Calls(*const Call);

#[derive(Clone, Copy)]
struct Call {
    outer: Calls,
    function: Oid,
    definer: Option<Oid>,
    /// Its `SET` clauses, or null.
    settings: *mut pg_sys::ArrayType,
}

impl Calls {
    pub const NONE: Self = Self(null());

    pub fn are_none(self) -> bool {
        self.0.is_null()
    }

    pub fn functions(self) -> Vec<Oid> {
        self.all().iter().map(|call| call.function).collect()
    }

    /// The first whose rights they run with.
    pub fn outermost_definer(self) -> Option<Oid> {
        self.all().iter().rev().find_map(|call| call.definer)
    }

    /// The innermost first.
    fn all(self) -> Vec<Call> {
        // SAFETY: each link is null or a call in the policy's memory.
        let at = |calls: Self| unsafe { calls.0.as_ref().copied() };
        std::iter::successors(at(self), |call| at(call.outer)).collect()
    }

    /// Runs `work` as the innermost function's body would run. Use it only within [`quietly`], whose
    /// rollback restores the user and the settings after an error.
    pub fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        let (mut user, mut flags) = (Oid::INVALID, 0);
        // SAFETY: these are the steps of `fmgr_security_definer`. Taking them again for the functions that
        // are entered already changes nothing.
        unsafe {
            pg_sys::GetUserIdAndSecContext(&mut user, &mut flags);
            let level = pg_sys::NewGUCNestLevel();
            for call in self.all().into_iter().rev() {
                if let Some(definer) = call.definer {
                    let flags = flags | pg_sys::SECURITY_LOCAL_USERID_CHANGE as i32;
                    pg_sys::SetUserIdAndSecContext(definer, flags);
                }
                if !call.settings.is_null() {
                    pg_sys::ProcessGUCArray(
                        call.settings,
                        if pg_sys::superuser() {
                            GucContext::PGC_SUSET
                        } else {
                            GucContext::PGC_USERSET
                        },
                        pg_sys::GucSource::PGC_S_SESSION,
                        pg_sys::GucAction::GUC_ACTION_SAVE,
                    );
                }
            }
            let result = settings::with(&[(c"client_min_messages", c"error")], work);
            let is_commit = true;
            pg_sys::AtEOXact_GUC(is_commit, level);
            pg_sys::SetUserIdAndSecContext(user, flags);
            result
        }
    }
}

/// `None` if `work` fails. Its error may quote what only a definer can read, so nobody gets to see it.
/// What it allocates stays in the current memory context.
pub(super) fn quietly<R>(work: impl FnOnce() -> Option<R>) -> Option<R> {
    // SAFETY: the current context outlasts the subtransaction.
    let outcome = unsafe {
        let memory = pg_sys::CurrentMemoryContext;
        report::subtransaction(|| Ok(in_context(memory, work)))
    };
    match outcome {
        Err(error) if error.cause().is_transient() => report::raise(Error::new(
            error.0.sqlstate,
            "a query for a policy's values could not be finished",
        )),
        outcome => outcome.ok().flatten(),
    }
}

pub(super) struct Body {
    /// It is a rewritten `SELECT`, with a parameter for each argument.
    pub query: *mut Query,
    /// With the function itself.
    pub calls: Calls,
}

impl Body {
    /// `None` unless the current user may call the function, and its body is one query without side
    /// effects. Use it only within [`quietly`].
    ///
    /// # Safety
    /// `call` lies inside `outer`, which is entered. The current memory context is the policy's.
    pub unsafe fn of(call: *mut FuncExpr, outer: Calls) -> Option<Self> {
        // SAFETY: the caller's promise. The catalog's row is copied before anything else is looked up.
        unsafe {
            let (function, callers) = ((*call).funcid, outer.all());
            if function.to_u32() < pg_sys::FirstNormalObjectId
                || callers.len() >= MAX_DEPTH
                || callers.iter().any(|it| it.function == function)
                || !compat::may_execute(pg_sys::GetUserId(), function)
            {
                return None;
            }
            let unused = pg_sys::Datum::null();
            let row =
                pg_sys::SearchSysCacheCopy(FUNCTIONS, function.into(), unused, unused, unused);
            let definition = &*pg_sys::GETSTRUCT(row.as_mut()?).cast::<pg_sys::FormData_pg_proc>();
            let settings = value_in(row, pg_sys::Anum_pg_proc_proconfig);
            if settings.is_some_and(|it| sets_the_role(it)) {
                return None;
            }
            let inner = pg_sys::palloc(size_of::<Call>()).cast::<Call>();
            inner.write(Call {
                outer,
                function,
                definer: definition.prosecdef.then_some(definition.proowner),
                settings: settings.unwrap_or(null_mut()).cast(),
            });
            let calls = Calls(inner);
            calls.enter(|| {
                let query = parse(row, definition, call)?;
                let is_plain = (*query).commandType == pg_sys::CmdType::CMD_SELECT
                    && !(*query).targetList.is_null()
                    && !has_side_effects(query.cast(), calls);
                is_plain.then_some(Self { query, calls })
            })
        }
    }

    /// The body as a subquery that stands where the call does. `None` if an argument has another type
    /// than its parameter.
    ///
    /// # Safety
    /// `arguments` are expressions without subqueries, one for each of the function's.
    pub unsafe fn with(&self, arguments: &[*mut Node]) -> Option<*mut Query> {
        let mut binding = Binding { arguments, depth: 0, fits: true };
        // SAFETY: the callback gets the binding that it expects, and returns a copy.
        let query =
            unsafe { pg_guard_ffi_boundary(|| bind(self.query.cast(), (&raw mut binding).cast())) };
        binding.fits.then_some(query.cast())
    }
}

const FUNCTIONS: i32 = pg_sys::SysCacheIdentifier::PROCOID as i32;

/// # Safety
/// `row` is of `pg_proc`, and the column is of variable length.
unsafe fn value_in(row: pg_sys::HeapTuple, column: u32) -> Option<*mut pg_sys::varlena> {
    let mut is_null = false;
    // SAFETY: the caller's promise.
    unsafe {
        let value = pg_sys::SysCacheGetAttr(FUNCTIONS, row, column as i16, &mut is_null);
        (!is_null).then(|| pg_sys::pg_detoast_datum(value.cast_mut_ptr()))
    }
}

/// That could not be done again, or undone, inside a definer's function.
///
/// # Safety
/// `settings` are a function's `SET` clauses.
unsafe fn sets_the_role(settings: *mut pg_sys::varlena) -> bool {
    // SAFETY: the caller's promise.
    let settings = unsafe { TypedDatum::new(settings.into(), false, pg_sys::TEXTARRAYOID) };
    let is_role = |it: &String| it.starts_with("role=") || it.starts_with("session_authorization=");
    settings.texts(&MemoryContext::new()).iter().any(is_role)
}

/// The only query of a function's body, rewritten.
///
/// # Safety
/// `row` is the function's, and has that definition.
unsafe fn parse(
    row: pg_sys::HeapTuple,
    definition: &pg_sys::FormData_pg_proc,
    call: *mut FuncExpr,
) -> Option<*mut Query> {
    let only = |list: Vec<*mut Node>| <[_; 1]>::try_from(list).ok().map(|[only]| only);
    // SAFETY: these are the steps by which the planner inlines a function. Nodes are cast by their tags.
    unsafe {
        let text_in =
            |column| value_in(row, column).map(|it| CStr::from_ptr(pg_sys::text_to_cstring(it)));
        if let Some(tree) = text_in(pg_sys::Anum_pg_proc_prosqlbody) {
            let mut body = pg_sys::stringToNode(tree.as_ptr()).cast::<Node>();
            // `BEGIN ATOMIC` is stored as a list that holds the list of its statements.
            while !body.is_null() && is_a(body, NodeTag::T_List) {
                body = only(pointers(body.cast()))?;
            }
            let query = body
                .cast::<Query>()
                .as_mut()
                .filter(|it| it.commandType == pg_sys::CmdType::CMD_SELECT)?;
            let (for_execution, is_for_update) = (true, false);
            pg_sys::AcquireRewriteLocks(query, for_execution, is_for_update);
            return only(pointers(pg_sys::pg_rewrite_query(query))).map(|it| it.cast());
        }

        let source = text_in(pg_sys::Anum_pg_proc_prosrc)?;
        let is_missing_ok = false;
        let language = CStr::from_ptr(pg_sys::get_language_name(definition.prolang, is_missing_ok));
        let sql = match language.to_bytes() {
            b"sql" => source.to_owned(),
            b"plpgsql" if columns_hide_variables() => {
                returned_by(source.to_bytes(), definition.proretset)?
            }
            _ => return None,
        };
        let mut statements = pointers::<pg_sys::RawStmt>(pg_sys::pg_parse_query(sql.as_ptr()));
        // SQL's grammar takes the block's `END` for a `COMMIT`.
        if language == c"plpgsql" {
            statements.pop().filter(|&last| is_a((*last).stmt, NodeTag::T_TransactionStmt))?;
        }
        let &[statement] = statements.as_slice() else { return None };
        if !is_a((*statement).stmt, NodeTag::T_SelectStmt) {
            return None;
        }
        let collation = (*call).inputcollid;
        let parameters = pg_guard_ffi_boundary(|| {
            missing::prepare_sql_fn_parse_info(row, call.cast(), collation)
        });
        let set_up = Some(missing::sql_fn_parser_setup as _);
        let queries = pg_sys::pg_analyze_and_rewrite_withcb(
            statement,
            sql.as_ptr(),
            set_up,
            parameters,
            null_mut(),
        );
        only(pointers(queries)).map(|it| it.cast())
    }
}

/// In SQL they do. PL/pgSQL raises an error by default, and then no value makes the function true.
fn columns_hide_variables() -> bool {
    settings::custom(c"plpgsql.variable_conflict")
        .is_none_or(|it| !it.eq_ignore_ascii_case("use_variable"))
}

/// Turns `BEGIN RETURN …` into `SELECT …`, and `BEGIN RETURN QUERY …` into its query.
fn returned_by(source: &[u8], returns_set: bool) -> Option<CString> {
    let start = after_word(b"declare", source).unwrap_or(source);
    let returned = after_word(b"return", after_word(b"begin", start)?)?;
    let sql = match returns_set {
        true => after_word(b"query", returned)?.to_vec(),
        false => [b"SELECT ", returned].concat(),
    };
    CString::new(sql).ok()
}

/// What follows the keyword, if only white space and line comments come before it.
fn after_word<'t>(word: &[u8], mut text: &'t [u8]) -> Option<&'t [u8]> {
    while let Some(comment) = text.trim_ascii_start().strip_prefix(b"--") {
        text = &comment[comment.iter().position(|it| b"\r\n".contains(it))?..];
    }
    let (start, rest) = text.trim_ascii_start().split_at_checked(word.len())?;
    let is_whole = rest.first().is_some_and(|&next| next.is_ascii_whitespace() || next == b'(');
    (start.eq_ignore_ascii_case(word) && is_whole).then_some(rest)
}

struct Binding<'a> {
    arguments: &'a [*mut Node],
    /// How many queries lie between the call and the present node.
    depth: i32,
    fits: bool,
}

/// # Safety
/// `node` is null or part of a body, and `binding` points to a [`Binding`].
unsafe extern "C-unwind" fn bind(node: *mut Node, binding: *mut c_void) -> *mut Node {
    let state = binding.cast::<Binding>();
    // SAFETY: the caller's promise. Nodes are cast by their tags.
    unsafe {
        pgrx_extern_c_guard(|| {
            if node.is_null() {
                return node;
            }
            if is_a(node, NodeTag::T_Query) {
                (*state).depth += 1;
                let query = compat::mutate_query(node.cast(), bind, binding);
                (*state).depth -= 1;
                return query.cast();
            }
            let parameter = node.cast::<pg_sys::Param>();
            if !is_a(node, NodeTag::T_Param)
                || (*parameter).paramkind != pg_sys::ParamKind::PARAM_EXTERN
            {
                return compat::mutate_expression(node, bind, binding);
            }
            let arguments = (*state).arguments;
            let argument = arguments.get((*parameter).paramid as usize - 1);
            let Some(&argument) =
                argument.filter(|&&it| pg_sys::exprType(it) == (*parameter).paramtype)
            else {
                (*state).fits = false;
                return node;
            };
            let argument = tree::copy(argument);
            pg_sys::IncrementVarSublevelsUp(argument, (*state).depth, 0);
            argument
        })
    }
}

/// Whether running it may change something, or give another result each time. A function that is `VOLATILE`
/// only because it has not said otherwise does neither.
///
/// # Safety
/// `node` is a rewritten query or a part of one. It lies inside `calls`, which are entered.
pub(super) unsafe fn has_side_effects(node: *mut Node, mut calls: Calls) -> bool {
    // SAFETY: the caller's promise. An error leaves the callback by `longjmp`, as it would leave C.
    unsafe { pg_guard_ffi_boundary(|| find_side_effect(node, (&raw mut calls).cast())) }
}

/// # Safety
/// As for [`has_side_effects`]. `node` can be null, and `calls` points to the [`Calls`].
unsafe extern "C-unwind" fn find_side_effect(node: *mut Node, calls: *mut c_void) -> bool {
    unsafe extern "C-unwind" fn is_volatile(function: Oid, _: *mut c_void) -> bool {
        // SAFETY: a catalog lookup.
        unsafe {
            pgrx_extern_c_guard(|| {
                pg_sys::func_volatile(function) as u8 == pg_sys::PROVOLATILE_VOLATILE
            })
        }
    }
    let lacks_defaults = |node: *mut Node| {
        let call = node.cast::<FuncExpr>();
        // SAFETY: the node is cast by its tag.
        unsafe {
            is_a(node, NodeTag::T_FuncExpr)
                && cells((*call).args).len() < pg_sys::get_func_nargs((*call).funcid) as usize
        }
    };
    // SAFETY: the caller's promise. Nodes are cast by their tags.
    unsafe {
        pgrx_extern_c_guard(|| {
            check_stack_depth();
            if node.is_null() {
                return false;
            }
            // Simplifying a call fills in its defaults.
            let node = if lacks_defaults(node) { tree::simplify(node) } else { node };
            if is_a(node, NodeTag::T_Query) {
                let query = node.cast::<Query>();
                return (*query).hasModifyingCTE
                    || !(*query).rowMarks.is_null()
                    || pg_sys::query_tree_walker(query, Some(find_side_effect), calls, 0);
            }
            let is_harmless = || {
                is_a(node, NodeTag::T_FuncExpr)
                    && quietly(|| Body::of(node.cast(), *calls.cast::<Calls>())).is_some()
            };
            pg_sys::check_functions_in_node(node, Some(is_volatile), null_mut()) && !is_harmless()
                || pg_sys::expression_tree_walker(node, Some(find_side_effect), calls)
        })
    }
}
