//! A relation's indexes.

use pgrx::pg_sys::{self, Oid};

use crate::pg::catalogs::relation::{AttNum, Relation};
use crate::pg::into_oids;
use crate::pg::runtime::memory::Arena;
use crate::pg::values::encoding;

#[derive(Debug, Clone)]
pub struct Index {
    pub id: Oid,
    /// For a primary key, in the order of its clause.
    pub columns: Vec<AttNum>,
    /// It has no expression, predicate or exclusion constraint.
    pub is_plain: bool,
    pub is_primary: bool,
    /// Or it backs an exclusion constraint.
    pub is_unique: bool,
    pub is_immediate: bool,
    /// It may be read.
    pub is_valid: bool,
    /// It must be written.
    pub is_ready: bool,
}

impl Relation {
    pub fn indexes(&self) -> Vec<Index> {
        // SAFETY: the list is ours; the cached pg_index row has `indnkeyatts` keys.
        let describe = |id: Oid| unsafe {
            let row =
                pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as i32, id.into());
            let data = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row.as_mut()?);
            let columns = data.indkey.values.as_slice(data.indnkeyatts as usize).to_vec();
            let is_whole = pg_sys::heap_attisnull(
                row,
                pg_sys::Anum_pg_index_indpred as i32,
                std::ptr::null_mut(),
            );
            let index = Index {
                id,
                is_plain: is_whole && !data.indisexclusion && !columns.contains(&0),
                is_primary: data.indisprimary,
                is_unique: data.indisunique || data.indisexclusion,
                is_immediate: data.indimmediate,
                is_valid: data.indisvalid,
                is_ready: data.indisready,
                columns,
            };
            pg_sys::ReleaseSysCache(row);
            Some(index)
        };
        // SAFETY: the list is ours.
        unsafe { into_oids(pg_sys::RelationGetIndexList(self.0)) }
            .into_iter()
            .filter_map(describe)
            .collect()
    }

    /// Unlike the relation cache's answer, this includes a deferrable key.
    pub fn primary_key(&self) -> Option<Index> {
        self.indexes().into_iter().find(|index| index.is_primary)
    }

    /// For an index: SQL that compares its column `number`, written as `left`, with `right`, by the
    /// index's own equality. Each side comes with its type.
    pub fn equality_sql(&self, number: usize, left: (&str, Oid), right: (&str, Oid)) -> String {
        let (index, [left_sql, right_sql]) =
            (self.data(), [left.0, right.0].map(encoding::c_string));
        // SAFETY: the index's arrays cover its key columns. The rest is what foreign keys do.
        Arena::new().enter(|| unsafe {
            assert!(self.is_btree() && number < (*index.rd_index).indnkeyatts as usize);
            let (family, class_type) =
                (*index.rd_opfamily.add(number), *index.rd_opcintype.add(number));
            let equal = pg_sys::get_opfamily_member(
                family,
                class_type,
                class_type,
                pg_sys::BTEqualStrategyNumber as i16,
            );
            let sql = pg_sys::makeStringInfo();
            pg_sys::generate_operator_clause(
                sql,
                left_sql.as_ptr(),
                left.1,
                equal,
                right_sql.as_ptr(),
                right.1,
            );
            encoding::string((*sql).data)
        })
    }

    /// For an index: a B-tree in ascending order, with no `INCLUDE` columns.
    pub fn is_bare_btree(&self) -> bool {
        let index = self.data();
        // SAFETY: a B-tree has its pg_index row, and options for each key column.
        self.is_btree()
            && unsafe {
                let keys = (*index.rd_index).indnkeyatts;
                keys == (*index.rd_index).indnatts
                    && (0..keys as usize).all(|n| *index.rd_indoption.add(n) == 0)
            }
    }

    pub fn is_btree(&self) -> bool {
        self.class().relam == pg_sys::BTREE_AM_OID
    }
}
