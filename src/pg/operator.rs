//! What the catalogs say about an operator, and about the index families that it belongs to.

use pgrx::pg_sys::{self, Oid};

#[derive(Clone, Copy)]
pub struct Operator(pub(super) Oid);

/// A set of operators that one index can serve.
#[derive(Clone, Copy)]
pub struct OperatorFamily(pub(super) Oid);

impl Operator {
    /// Whether it is the equality of some B-tree family, when its left operand has that type.
    pub fn is_btree_equality(self, left_type: Oid) -> bool {
        // SAFETY: catalog lookups.
        unsafe { pg_sys::op_mergejoinable(self.0, left_type) }
    }
}

impl OperatorFamily {
    /// The family of a plain B-tree on that type. If there is none, the result contains no operator.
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
