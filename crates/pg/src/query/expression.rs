//! A read-only view of the expression trees that the parser and the planner make.

use std::ffi::c_void;
use std::marker::PhantomData;

use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, Node, NodeTag, Oid};

use crate::catalogs::operator::Operator;
use crate::catalogs::relation::AttNum;
use crate::{Lock, Relation, pointers};

/// A node of an expression tree, with all that is below it. The tree lasts for `'a`.
#[derive(Clone, Copy)]
pub struct Expression<'a> {
    pub(crate) node: *mut Node,
    tree: PhantomData<&'a ()>,
}

/// What the top node of an expression is. The variants have the names of PostgreSQL's node types.
pub enum Shape<'a> {
    Var(Var),
    Const {
        is_null: bool,
    },
    /// `left <operator> right`. An operator with one operand is [`Other`](Self::Other).
    OpExpr(Operation<'a>),
    /// `left <operator> ANY (right)` or `ALL (right)`. An `IN` list becomes the former.
    ScalarArrayOpExpr(Operation<'a>, Quantifier),
    FuncExpr {
        arguments: Vec<Expression<'a>>,
    },
    /// A cast that changes no byte, or a change of collation.
    RelabelType(Expression<'a>),
    /// A cast by way of text.
    CoerceViaIo(Expression<'a>),
    /// The `SQLValueFunction` for `current_user`, or for its synonyms `current_role` and `user`.
    CurrentUser,
    Other,
}

/// A reference to a column.
#[derive(Clone, Copy)]
pub struct Var {
    pub source: VarSource,
    /// This counts from 1. Zero stands for the whole row, and system columns are negative.
    pub column: AttNum,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VarSource {
    /// In a plan, the output of the node's outer child.
    OuterInput,
    /// In a plan, the output of the node's inner child.
    InnerInput,
    /// A table, or whatever else is scanned.
    Scan,
}

/// An operator with its two operands.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    pub operator: Operator,
    /// The collation under which the operands are compared. It is invalid if they have none.
    pub collation: Oid,
    pub left: Expression<'a>,
    pub right: Expression<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quantifier {
    Any,
    All,
}

impl<'a> Expression<'a> {
    /// # Safety
    /// `node` is an expression that has been through parse analysis. It is neither freed nor
    /// changed during `'a`.
    pub(crate) unsafe fn new(node: *mut Node) -> Self {
        Self { node, tree: PhantomData }
    }

    /// # Safety
    /// `list` is NIL, or a list of such expressions as [`new`](Self::new) takes.
    pub(crate) unsafe fn all_in(list: *mut pg_sys::List) -> Vec<Self> {
        // SAFETY: the caller's promise.
        unsafe { pointers(list).into_iter().map(|node| Self::new(node)).collect() }
    }

    pub fn shape(self) -> Shape<'a> {
        let node = self.node;
        // SAFETY: the node is cast by its tag, and its children belong to the same tree.
        unsafe {
            match (*node).type_ {
                NodeTag::T_Var => {
                    let variable = &*node.cast::<pg_sys::Var>();
                    let source = match variable.varno {
                        pg_sys::OUTER_VAR => VarSource::OuterInput,
                        pg_sys::INNER_VAR => VarSource::InnerInput,
                        _ => VarSource::Scan,
                    };
                    Shape::Var(Var { source, column: variable.varattno })
                }
                NodeTag::T_Const => {
                    Shape::Const { is_null: (*node.cast::<pg_sys::Const>()).constisnull }
                }
                NodeTag::T_OpExpr => {
                    let call = &*node.cast::<pg_sys::OpExpr>();
                    match Operation::new(call.opno, call.inputcollid, &Self::all_in(call.args)) {
                        Some(operation) => Shape::OpExpr(operation),
                        None => Shape::Other,
                    }
                }
                NodeTag::T_ScalarArrayOpExpr => {
                    let call = &*node.cast::<pg_sys::ScalarArrayOpExpr>();
                    let quantifier = if call.useOr { Quantifier::Any } else { Quantifier::All };
                    match Operation::new(call.opno, call.inputcollid, &Self::all_in(call.args)) {
                        Some(operation) => Shape::ScalarArrayOpExpr(operation, quantifier),
                        None => Shape::Other,
                    }
                }
                NodeTag::T_FuncExpr => {
                    let call = &*node.cast::<pg_sys::FuncExpr>();
                    Shape::FuncExpr { arguments: Self::all_in(call.args) }
                }
                NodeTag::T_RelabelType => {
                    let cast = &*node.cast::<pg_sys::RelabelType>();
                    Shape::RelabelType(Self::new(cast.arg.cast()))
                }
                NodeTag::T_CoerceViaIO => {
                    let cast = &*node.cast::<pg_sys::CoerceViaIO>();
                    Shape::CoerceViaIo(Self::new(cast.arg.cast()))
                }
                NodeTag::T_SQLValueFunction => {
                    use pg_sys::SQLValueFunctionOp::*;
                    match (*node.cast::<pg_sys::SQLValueFunction>()).op {
                        SVFOP_CURRENT_USER | SVFOP_CURRENT_ROLE | SVFOP_USER => Shape::CurrentUser,
                        _ => Shape::Other,
                    }
                }
                _ => Shape::Other,
            }
        }
    }

    /// Whether `wanted` accepts the expression or any part of it. This reaches the parts of every
    /// kind of node, but does not go into subqueries.
    pub fn contains(self, mut wanted: impl FnMut(Expression<'a>) -> bool) -> bool {
        let mut wanted: Predicate<'_, 'a> = &mut wanted;
        // SAFETY: the tree lasts for `'a`, and the predicate until the walk ends.
        unsafe { walk(self.node, (&raw mut wanted).cast()) }
    }

    /// The expression without the casts at its top that change no byte.
    pub fn unlabelled(self) -> Self {
        let mut expression = self;
        while let Shape::RelabelType(inner) = expression.shape() {
            expression = inner;
        }
        expression
    }

    pub fn type_id(self) -> Oid {
        // SAFETY: the function only reads the tree.
        unsafe { pg_sys::exprType(self.node) }
    }

    /// The collation of its result. It is invalid if the type has none.
    pub fn collation(self) -> Oid {
        // SAFETY: the function only reads the tree.
        unsafe { pg_sys::exprCollation(self.node) }
    }

    /// Whether it reads a column of its own query level.
    pub fn reads_columns(self) -> bool {
        // SAFETY: the function only reads the tree.
        unsafe { pg_sys::contain_var_clause(self.node) }
    }

    /// Whether it calls only `IMMUTABLE` functions.
    pub fn is_immutable(self) -> bool {
        // SAFETY: the function only reads the tree and the catalogs.
        unsafe { !pg_sys::contain_mutable_functions(self.node) }
    }

    /// Whether it calls a `VOLATILE` function.
    pub fn is_volatile(self) -> bool {
        // SAFETY: the function only reads the tree and the catalogs.
        unsafe { pg_sys::contain_volatile_functions(self.node) }
    }

    /// Whether it passes columns only to `LEAKPROOF` functions.
    pub fn is_leakproof(self) -> bool {
        // SAFETY: the function only reads the tree and the catalogs.
        unsafe { !pg_sys::contain_leaked_vars(self.node) }
    }
}

type Predicate<'p, 'a> = &'p mut dyn FnMut(Expression<'a>) -> bool;

/// Whether the predicate accepts `node` or anything below it.
///
/// # Safety
/// `node` is null or part of an expression, and `wanted` points to a [`Predicate`] for its
/// lifetime.
unsafe fn walk(node: *mut Node, wanted: *mut c_void) -> bool {
    /// # Safety
    /// As for `walk`. Only PostgreSQL's walker calls it.
    unsafe extern "C-unwind" fn callback(node: *mut Node, wanted: *mut c_void) -> bool {
        // SAFETY: the caller's promise.
        unsafe { pgrx_extern_c_guard(|| walk(node, wanted)) }
    }
    // SAFETY: the caller's promise. The walker also passes lists and subqueries, which are not
    // expressions.
    unsafe {
        if node.is_null() || pgrx::is_a(node, NodeTag::T_Query) {
            return false;
        }
        let is_expression = !pgrx::is_a(node, NodeTag::T_List);
        if is_expression && (*wanted.cast::<Predicate>())(Expression::new(node)) {
            return true;
        }
        pg_sys::expression_tree_walker(node, Some(callback), wanted)
    }
}

/// Two expressions are equal if their trees are, as by PostgreSQL's `equal`.
impl PartialEq for Expression<'_> {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: the function only reads the trees.
        unsafe { pg_sys::equal(self.node.cast(), other.node.cast()) }
    }
}

impl<'a> Operation<'a> {
    fn new(operator: Oid, collation: Oid, operands: &[Expression<'a>]) -> Option<Self> {
        let &[left, right] = operands else { return None };
        Some(Self { operator: Operator(operator), collation, left, right })
    }
}

/// A new parser whose range table is that one table. Its columns can be named if `is_visible`. Otherwise the
/// table is in the join list, as in a query that has been analysed.
pub(crate) fn parser_over(table: &Relation, is_visible: bool) -> *mut pg_sys::ParseState {
    let (lock, alias, with_children, is_in_from_clause) =
        (Lock::AccessShare as i32, std::ptr::null_mut(), false, true);
    // SAFETY: the table is open, and the parser is the one that was made here.
    unsafe {
        let parser = pg_sys::make_parsestate(std::ptr::null_mut());
        let add_entry = pg_sys::addRangeTableEntryForRelation;
        let item = add_entry(parser, table.raw(), lock, alias, with_children, is_in_from_clause);
        pg_sys::addNSItemToQuery(parser, item, !is_visible, is_visible, is_visible);
        parser
    }
}
