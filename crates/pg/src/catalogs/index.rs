//! A relation's indexes.

use pgrx::pg_sys::{self, Oid};

use crate::catalogs::relation::{AttNum, Lock, Relation};
use crate::runtime::memory::MemoryContext;
use crate::values::{encoding, text};
use crate::{into_oids, pointers};

#[derive(Debug, Clone)]
pub struct Index {
    pub id: Oid,
    /// The key columns in their order, with a zero for each expression.
    pub columns: Vec<AttNum>,
    /// It has no expression, predicate or exclusion constraint.
    pub is_plain: bool,
    pub is_primary: bool,
    /// This is also true if it backs an exclusion constraint.
    pub is_unique: bool,
    pub is_immediate: bool,
    /// It may be read.
    pub is_valid: bool,
    /// It must be written.
    pub is_ready: bool,
}

impl Index {
    /// Returns `None` if there is no such index.
    pub(crate) fn look_up(id: Oid) -> Option<Self> {
        let cache = pg_sys::SysCacheIdentifier::INDEXRELID as i32;
        let predicate = pg_sys::Anum_pg_index_indpred as i32;
        // SAFETY: the cached pg_index row has `indnkeyatts` keys, and is read before its release.
        unsafe {
            let row = pg_sys::SearchSysCache1(cache, id.into());
            let data = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row.as_mut()?);
            let columns = data.indkey.values.as_slice(data.indnkeyatts as usize).to_vec();
            let is_partial = !pg_sys::heap_attisnull(row, predicate, std::ptr::null_mut());
            let has_expression = columns.contains(&0);
            let index = Self {
                id,
                columns,
                is_plain: !is_partial && !data.indisexclusion && !has_expression,
                is_primary: data.indisprimary,
                is_unique: data.indisunique || data.indisexclusion,
                is_immediate: data.indimmediate,
                is_valid: data.indisvalid,
                is_ready: data.indisready,
            };
            pg_sys::ReleaseSysCache(row);
            Some(index)
        }
    }
}

/// Which of its table's rows an index holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Covers<Column = AttNum> {
    All,
    WhereNull(Column),
    WhereNotNull(Column),
}

/// How a B-tree orders one of its key columns.
pub(crate) struct BtreeColumn {
    family: Oid,
    /// The type that the column's operator class is for.
    pub class_type: Oid,
    pub collation: Oid,
}

impl BtreeColumn {
    /// The operator for one of the five B-tree strategies.
    pub fn operator(&self, strategy: i16) -> Oid {
        // SAFETY: a catalog lookup.
        unsafe {
            pg_sys::get_opfamily_member(self.family, self.class_type, self.class_type, strategy)
        }
    }
}

impl Relation {
    pub fn indexes(&self) -> Vec<Index> {
        // SAFETY: the function returns a new list of oids.
        let ids = unsafe { into_oids(pg_sys::RelationGetIndexList(self.raw())) };
        ids.into_iter().filter_map(Index::look_up).collect()
    }

    /// Unlike the relation cache's answer, this includes a deferrable key.
    pub fn primary_key(&self) -> Option<Index> {
        self.indexes().into_iter().find(|index| index.is_primary)
    }

    /// It panics unless this is a B-tree with that key column, counted from 0.
    pub(crate) fn btree_column(&self, number: usize) -> BtreeColumn {
        assert!(self.is_btree());
        let index = self.data();
        // SAFETY: a B-tree has its pg_index row, and its arrays cover its key columns.
        unsafe {
            assert!(number < (*index.rd_index).indnkeyatts as usize);
            BtreeColumn {
                family: *index.rd_opfamily.add(number),
                class_type: *index.rd_opcintype.add(number),
                collation: *index.rd_indcollation.add(number),
            }
        }
    }

    /// SQL that compares `left` with `right` by the equality of this index's column `number`. Each
    /// side is a piece of SQL and its type.
    pub fn equality_sql(&self, number: usize, left: (&str, Oid), right: (&str, Oid)) -> String {
        let (left_sql, left_type) = left;
        let (right_sql, right_type) = right;
        let left_sql = encoding::c_string(left_sql);
        let right_sql = encoding::c_string(right_sql);
        let equal = self.btree_column(number).operator(pg_sys::BTEqualStrategyNumber as i16);
        // SAFETY: this is how foreign keys write their comparisons.
        MemoryContext::new().enter(|| unsafe {
            let sql = pg_sys::makeStringInfo();
            pg_sys::generate_operator_clause(
                sql,
                left_sql.as_ptr(),
                left_type,
                equal,
                right_sql.as_ptr(),
                right_type,
            );
            encoding::string((*sql).data)
        })
    }

    /// `None` if this index's predicate is anything but a test of one column for NULL.
    pub fn covers(&self) -> Option<Covers> {
        assert!(self.is_btree());
        // SAFETY: this returns a copy of the predicate's terms, each of which is cast by its tag.
        MemoryContext::new().enter(|| unsafe {
            let terms = pointers::<pg_sys::Node>(pg_sys::RelationGetIndexPredicate(self.raw()));
            let test = match terms[..] {
                [] => return Some(Covers::All),
                [term] if pgrx::is_a(term, pg_sys::NodeTag::T_NullTest) => {
                    &*term.cast::<pg_sys::NullTest>()
                }
                _ => return None,
            };
            if test.argisrow || !pgrx::is_a(test.arg.cast(), pg_sys::NodeTag::T_Var) {
                return None;
            }
            let column = (*test.arg.cast::<pg_sys::Var>()).varattno;
            Some(match test.nulltesttype {
                pg_sys::NullTestType::IS_NULL => Covers::WhereNull(column),
                _ => Covers::WhereNotNull(column),
            })
        })
    }

    /// Whether this is a B-tree in ascending order, with no expressions or `INCLUDE` columns.
    pub fn is_bare_btree(&self) -> bool {
        if !self.is_btree() {
            return false;
        }
        let index = self.data();
        // SAFETY: a B-tree has its pg_index row, and options for each key column.
        unsafe {
            let keys = (*index.rd_index).indnkeyatts;
            let options = std::slice::from_raw_parts(index.rd_indoption, keys as usize);
            let columns = (*index.rd_index).indkey.values.as_slice(keys as usize);
            keys == (*index.rd_index).indnatts
                && options.iter().all(|&option| option == 0)
                && !columns.contains(&0)
        }
    }

    pub fn is_btree(&self) -> bool {
        self.class().relam == pg_sys::BTREE_AM_OID
    }
}

impl Relation {
    /// A B-tree that has all rows in the ascending order of that column, with NULL last, and that takes
    /// no two texts for equal.
    pub fn ascending_index_on(&self, column: AttNum) -> Option<Oid> {
        let mut indexes = self.indexes();
        indexes.retain(|it| it.is_valid && it.is_plain && it.columns[0] == column);
        indexes.sort_by_key(|it| it.columns.len());
        indexes.into_iter().map(|it| it.id).find(|&id| {
            let index = Relation::open(id, Lock::AccessShare);
            // SAFETY: an index has options for each of its columns.
            index.is_btree() && unsafe { *index.data().rd_indoption } == 0 && {
                let BtreeColumn { family, collation, .. } = index.btree_column(0);
                family.to_u32() < pg_sys::FirstNormalObjectId && text::is_deterministic(collation)
            }
        })
    }
}
