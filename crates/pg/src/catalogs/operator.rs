//! What the catalogs say about an operator, and about the index families that it belongs to.

use pgrx::pg_sys::{self, Oid};

#[derive(Clone, Copy)]
pub struct Operator(pub(crate) Oid);

/// A set of operators that one index can serve.
#[derive(Clone, Copy)]
pub struct OperatorFamily(pub(crate) Oid);

/// The five strategies of a B-tree.
#[derive(Clone, Copy)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Equal,
    GreaterOrEqual,
    Greater,
}

impl Operator {
    /// The operator that gives the same answer with its operands swapped.
    pub fn commutator(self) -> Option<Self> {
        // SAFETY: a catalog lookup.
        let id = unsafe { pg_sys::get_commutator(self.0) };
        if id == Oid::INVALID { None } else { Some(Self(id)) }
    }

    /// Which comparison it is, if it is a built-in one between `smallint`, `integer` and `bigint`.
    pub fn integer_comparison(self) -> Option<Comparison> {
        let family = pg_sys::INTEGER_BTREE_FAM_OID;
        // SAFETY: a catalog lookup, which gives zero for an operator that is not in the family.
        let strategy = unsafe { pg_sys::get_op_opfamily_strategy(self.0, family) };
        match strategy as u32 {
            pg_sys::BTLessStrategyNumber => Some(Comparison::Less),
            pg_sys::BTLessEqualStrategyNumber => Some(Comparison::LessOrEqual),
            pg_sys::BTEqualStrategyNumber => Some(Comparison::Equal),
            pg_sys::BTGreaterEqualStrategyNumber => Some(Comparison::GreaterOrEqual),
            pg_sys::BTGreaterStrategyNumber => Some(Comparison::Greater),
            _ => None,
        }
    }

    /// Whether it is the equality of some B-tree family, when its left operand has that type.
    pub fn is_btree_equality(self, left_type: Oid) -> bool {
        // SAFETY: catalog lookups.
        unsafe { pg_sys::op_mergejoinable(self.0, left_type) }
    }
}

impl OperatorFamily {
    /// The family of a plain B-tree on that type. If there is none, the result contains no
    /// operator.
    pub fn default_btree(type_id: Oid) -> Self {
        let wanted = pg_sys::TYPECACHE_BTREE_OPFAMILY as i32;
        // SAFETY: the lookup raises an error or returns an entry, which is never freed.
        Self(unsafe { (*pg_sys::lookup_type_cache(type_id, wanted)).btree_opf })
    }

    pub fn contains(self, operator: Operator) -> bool {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::op_in_opfamily(operator.0, self.0) }
    }
}
