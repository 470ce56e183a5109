//! A column's default, as an expression that can be looked at without running a user's code.

use pgrx::pg_sys::{self, NodeTag, Oid};

use crate::catalogs::relation::{AttNum, Relation};
use crate::query::expression::Expression;
use crate::runtime::memory::MemoryContext;
use crate::values::datum::TypedDatum;

/// A default, or a part of one.
#[derive(Clone, Copy)]
pub struct DefaultValue<'a>(Expression<'a>);

/// What the top of a default is.
pub enum Form<'a> {
    /// A call of a function, also by way of an operator or a cast.
    Call {
        function: Oid,
        arguments: Vec<DefaultValue<'a>>,
    },
    /// `CURRENT_TIMESTAMP` or one of its kin, with the digits after the second if it names them.
    CurrentTime {
        digits: Option<i32>,
    },
    /// A cast that prints its operand and reads that text.
    CastThroughText(DefaultValue<'a>),
    Other,
}

impl Relation {
    /// What an INSERT that leaves the column out would compute: its default or identity, or else its
    /// domain's default.
    pub fn default_of<'a>(
        &self,
        column: AttNum,
        memory: &'a MemoryContext,
    ) -> Option<DefaultValue<'a>> {
        let exists = self.attributes().iter().any(|attribute| attribute.number == column);
        assert!(exists, "the relation has that column");
        // SAFETY: the column exists. The result is null, or an analysed tree in `memory`.
        memory.enter(|| unsafe {
            let node = pg_sys::build_column_default(self.raw(), column.into());
            (!node.is_null()).then(|| DefaultValue(Expression::new(node)))
        })
    }
}

impl<'a> DefaultValue<'a> {
    /// The type below all domains.
    pub fn base_type(self) -> Oid {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::getBaseType(self.0.type_id()) }
    }

    /// Without the casts at its top that change no byte. A domain's checks go with them.
    fn bare(self) -> Expression<'a> {
        let mut expression = self.0.unlabelled();
        while tag_of(expression) == NodeTag::T_CoerceToDomain {
            // SAFETY: the node is cast by its tag, and its operand belongs to the same tree.
            let operand = unsafe {
                Expression::new((*expression.node.cast::<pg_sys::CoerceToDomain>()).arg.cast())
            };
            expression = operand.unlabelled();
        }
        expression
    }

    pub fn form(self) -> Form<'a> {
        let bare = self.bare();
        // SAFETY: the node is cast by its tag, and its children belong to the same tree.
        unsafe {
            // Callers recurse into the parts.
            pg_sys::check_stack_depth();
            if let Some((function, arguments)) = call_in(bare) {
                let arguments = Expression::all_in(arguments).into_iter().map(Self).collect();
                return Form::Call { function, arguments };
            }
            match tag_of(bare) {
                NodeTag::T_SQLValueFunction => {
                    let keyword = &*bare.node.cast::<pg_sys::SQLValueFunction>();
                    // The other keywords, such as CURRENT_USER, all give a name.
                    if keyword.type_ == pg_sys::NAMEOID {
                        return Form::Other;
                    }
                    Form::CurrentTime { digits: (keyword.typmod >= 0).then_some(keyword.typmod) }
                }
                NodeTag::T_CoerceViaIO => {
                    let operand = (*bare.node.cast::<pg_sys::CoerceViaIO>()).arg;
                    Form::CastThroughText(Self(Expression::new(operand.cast())))
                }
                _ => Form::Other,
            }
        }
    }

    /// Its value in its base type, if that is always the same and takes only PostgreSQL's own code
    /// to compute. That code may raise an error, as it would in an INSERT.
    pub fn constant(self, memory: &'a MemoryContext) -> Option<TypedDatum<'a>> {
        let bare = self.bare();
        if bare.contains(may_run_users_code) || !bare.is_immutable() {
            return None;
        }
        // SAFETY: the planner folds a copy in `memory`, and the result is cast by its tag. The
        // casts that `bare` has taken off changed no byte, so the value is one of the base type.
        memory.enter(|| unsafe {
            let folded = pg_sys::expression_planner(bare.node.cast());
            if !pgrx::is_a(folded.cast(), NodeTag::T_Const) {
                return None;
            }
            let constant = &*folded.cast::<pg_sys::Const>();
            Some(TypedDatum::new(constant.constvalue, constant.constisnull, self.base_type()))
        })
    }

    /// Whether it is an identity, or calls `nextval`.
    pub fn draws_from_sequence(self) -> bool {
        self.0.contains(|part| {
            let calls_nextval = |(function, _): (Oid, _)| function.to_u32() == pg_sys::F_NEXTVAL;
            tag_of(part) == NodeTag::T_NextValueExpr || call_in(part).is_some_and(calls_nextval)
        })
    }
}

fn tag_of(expression: Expression) -> NodeTag {
    // SAFETY: an expression points to a node.
    unsafe { (*expression.node).type_ }
}

/// The function that the top node calls, and the list of its arguments.
fn call_in(expression: Expression) -> Option<(Oid, *mut pg_sys::List)> {
    // SAFETY: the node is cast by its tag. The other call is a catalog lookup.
    unsafe {
        match tag_of(expression) {
            NodeTag::T_FuncExpr => {
                let call = &*expression.node.cast::<pg_sys::FuncExpr>();
                Some((call.funcid, call.args))
            }
            NodeTag::T_OpExpr => {
                let call = &*expression.node.cast::<pg_sys::OpExpr>();
                Some((pg_sys::get_opcode(call.opno), call.args))
            }
            _ => None,
        }
    }
}

/// Judges one node, without those below it. Whatever is not known to be harmless counts.
fn may_run_users_code(part: Expression) -> bool {
    if let Some((function, _)) = call_in(part) {
        return function.to_u32() >= pg_sys::FirstGenbkiObjectId;
    }
    let is_harmless = matches!(
        tag_of(part),
        NodeTag::T_Const
            | NodeTag::T_RelabelType
            | NodeTag::T_CollateExpr
            | NodeTag::T_NamedArgExpr
            | NodeTag::T_ArrayExpr
            | NodeTag::T_RowExpr
            // Input and output functions are written in C. Those that check domains are not immutable.
            | NodeTag::T_CoerceViaIO
            // The cast of each element is a node of its own, with a placeholder for the element.
            | NodeTag::T_ArrayCoerceExpr
            | NodeTag::T_CaseTestExpr
    );
    !is_harmless
}
