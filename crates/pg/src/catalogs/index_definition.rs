//! What an index is built on, as `CREATE INDEX` says it: columns, expressions and collations.

use pgrx::pg_sys::{self, Oid};

use crate::catalogs::index::Index;
use crate::catalogs::operator::OperatorFamily;
use crate::catalogs::relation::{AttNum, Lock, Relation};
use crate::pointers;
use crate::query::expression::Expression;
use crate::runtime::memory::MemoryContext;
use crate::values::encoding;

pub struct IndexDefinition<'a> {
    pub method: AccessMethod,
    /// Whether it has a `WHERE` clause.
    pub is_partial: bool,
    /// These leave out any `INCLUDE` columns.
    pub columns: Vec<IndexColumn<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccessMethod {
    Btree,
    Hash,
    Other,
}

pub struct IndexColumn<'a> {
    pub content: Indexed<'a>,
    pub collation: Oid,
    pub family: OperatorFamily,
}

#[derive(Clone, Copy)]
pub enum Indexed<'a> {
    Column(AttNum),
    Expression(Expression<'a>),
}

impl<'a> IndexDefinition<'a> {
    /// Locks the index for reading, and copies its expressions to `memory`.
    pub fn of(index: &Index, memory: &'a MemoryContext) -> Self {
        let open = Relation::open(index.id, Lock::AccessShare);
        let data = open.data();
        assert!(!data.rd_index.is_null(), "the relation is an index");
        let method = match open.class().relam {
            pg_sys::BTREE_AM_OID => AccessMethod::Btree,
            pg_sys::HASH_AM_OID => AccessMethod::Hash,
            _ => AccessMethod::Other,
        };
        // SAFETY: an index has a collation and a family for each of its key columns. Both functions
        // return copies in the current memory context.
        memory.enter(|| unsafe {
            assert_eq!(index.columns.len(), (*data.rd_index).indnkeyatts as usize);
            let is_partial = !pg_sys::RelationGetIndexPredicate(open.raw()).is_null();
            let expressions = Expression::all_in(pg_sys::RelationGetIndexExpressions(open.raw()));
            let mut expressions = expressions.into_iter();
            let mut columns = Vec::new();
            for (place, &number) in index.columns.iter().enumerate() {
                let content = match number {
                    0 => Indexed::Expression(expressions.next().expect("each zero has one")),
                    _ => Indexed::Column(number),
                };
                columns.push(IndexColumn {
                    content,
                    collation: *data.rd_indcollation.add(place),
                    family: OperatorFamily(*data.rd_opfamily.add(place)),
                });
            }
            Self { method, is_partial, columns }
        })
    }
}

impl Relation {
    /// Whether it is a table or a materialized view that did not come with PostgreSQL.
    pub fn accepts_indexes(&self) -> bool {
        let kind = self.class().relkind as u8;
        self.id().to_u32() >= pg_sys::FirstNormalObjectId
            && matches!(kind, pg_sys::RELKIND_RELATION | pg_sys::RELKIND_MATVIEW)
    }
}

/// An expression on one column of a table, in the form in which an index on that table would store
/// it.
pub struct ColumnExpression<'a> {
    expression: Expression<'a>,
    table: &'a Relation,
}

impl<'a> ColumnExpression<'a> {
    /// Copies `original`, and makes the copy read that column in place of the one that it reads
    /// now. It panics unless the original has exactly one reference to a column.
    pub fn new(
        original: Expression,
        table: &'a Relation,
        column: AttNum,
        memory: &'a MemoryContext,
    ) -> Self {
        // SAFETY: only the copy is changed, which is in `memory`. The list points into that copy.
        let expression = memory.enter(|| unsafe {
            let copy = pg_sys::copyObjectImpl(original.node.cast()).cast();
            let variables = pointers::<pg_sys::Var>(pg_sys::pull_var_clause(copy, 0));
            let [variable] = variables[..] else { panic!("the expression reads one column") };
            let pg_sys::Var { vartype, vartypmod, varcollid, .. } = *variable;
            // In an index's expressions the table is number 1.
            *variable = *pg_sys::makeVar(1, column, vartype, vartypmod, varcollid, 0);
            Expression::new(copy)
        });
        Self { expression, table }
    }

    pub fn expression(&self) -> Expression<'a> {
        self.expression
    }

    /// Names are qualified as far as the present search path needs, and implicit casts are shown.
    pub fn to_sql(&self) -> String {
        let table_name = self.table.class().relname.data.as_ptr();
        let names_the_table = false;
        let shows_implicit_casts = true;
        // SAFETY: the expression's one variable refers to the context's one table.
        MemoryContext::new().enter(|| unsafe {
            let context = pg_sys::deparse_context_for(table_name, self.table.id());
            encoding::string(pg_sys::deparse_expression(
                self.expression.node,
                context,
                names_the_table,
                shows_implicit_casts,
            ))
        })
    }
}

/// The name of a collation, quoted, and qualified as far as the present search path needs.
pub fn collation_sql(collation: Oid) -> String {
    // SAFETY: the function returns a new C string, or raises an error.
    MemoryContext::new()
        .enter(|| unsafe { encoding::string(pg_sys::generate_collation_name(collation)) })
}
