//! What the current user may do.

use pgrx::pg_sys::{self, AclResult::ACLCHECK_OK, Oid};

use crate::catalogs::lookup;
use crate::catalogs::relation::{AttNum, Lock, Relation};
use crate::compat;
use crate::runtime::settings;
use crate::values::encoding;

#[derive(Debug, Clone, Copy)]
pub enum Privilege {
    Select = pg_sys::ACL_SELECT as isize,
    Insert = pg_sys::ACL_INSERT as isize,
    Update = pg_sys::ACL_UPDATE as isize,
    Delete = pg_sys::ACL_DELETE as isize,
}

fn user() -> Oid {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetUserId() }
}

pub fn user_name() -> String {
    let missing_ok = false;
    // SAFETY: returns a new C string, or raises an error.
    unsafe { encoding::string(pg_sys::GetUserNameFromId(user(), missing_ok)) }
}

/// Whether a role with that name exists, and the one that has logged in is no member of it.
pub fn is_foreign_to_session(role: &str) -> bool {
    let is_missing_ok = true;
    // SAFETY: catalog lookups.
    unsafe {
        let role = pg_sys::get_role_oid(encoding::c_string(role).as_ptr(), is_missing_ok);
        role != Oid::INVALID && !pg_sys::is_member_of_role(pg_sys::GetSessionUserId(), role)
    }
}

pub fn owns_database() -> bool {
    // SAFETY: reads a variable.
    compat::owns(user(), pg_sys::DatabaseRelationId, unsafe { pg_sys::MyDatabaseId })
}

/// Whether the user may see other roles' activity, as a member of `pg_monitor` may.
pub fn may_read_all_statistics() -> bool {
    // SAFETY: a catalog lookup.
    unsafe { pg_sys::has_privs_of_role(user(), pg_sys::ROLE_PG_READ_ALL_STATS.into()) }
}

pub fn owns_relation(relation: Oid) -> bool {
    compat::owns(user(), pg_sys::RelationRelationId, relation)
}

/// Whether the user may SELECT all of a table, and no policy binds them. It takes no lock, and is false
/// for a table that is gone.
pub fn reads_whole(relation: Oid) -> bool {
    let (current_user, no_error, mut is_missing) = (Oid::INVALID, true, false);
    let select = Privilege::Select as pg_sys::AclMode;
    // SAFETY: catalog lookups, of which the first tells whether the table exists.
    unsafe {
        pg_sys::pg_class_aclcheck_ext(relation, user(), select, &mut is_missing) == ACLCHECK_OK
            && compat::may_use_schema(user(), pg_sys::get_rel_namespace(relation))
            && pg_sys::check_enable_rls(relation, current_user, no_error)
                != pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
    }
}

impl Relation {
    pub fn is_owned_by_superuser(&self) -> bool {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::superuser_arg(self.class().relowner) }
    }

    /// Runs `work` under the restrictions of an index build, as the owner of the table, or of its
    /// root if it is a partition. So no other role's DDL lends its rights to the owner's code.
    pub fn as_owner<R>(&self, work: impl FnOnce() -> R) -> R {
        let root = lookup::partition_root(self.id());
        let owner = Relation::open(root, Lock::AccessShare).class().relowner;
        // Nor may a role without the owner's rights choose what that code's names mean.
        let path = if owns_relation(root) { &[][..] } else { &[settings::SAFE_SEARCH_PATH] };
        let mut caller = Oid::INVALID;
        let mut restrictions = 0;
        // SAFETY: the caller is restored here, or by the abort after an error.
        settings::with(path, || unsafe {
            pg_sys::GetUserIdAndSecContext(&mut caller, &mut restrictions);
            pg_sys::SetUserIdAndSecContext(
                owner,
                restrictions | pg_sys::SECURITY_RESTRICTED_OPERATION as i32,
            );
            let level = pg_sys::NewGUCNestLevel();
            let result = work();
            // Ending the level as an abort would undoes any SET that the owner's code has run.
            let is_commit = false;
            pg_sys::AtEOXact_GUC(is_commit, level);
            pg_sys::SetUserIdAndSecContext(caller, restrictions);
            result
        })
    }

    pub fn may_use_schema(&self) -> bool {
        compat::may_use_schema(user(), self.class().relnamespace)
    }

    /// Whether the user has the privilege on the whole table.
    pub fn grants(&self, privilege: Privilege) -> bool {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::pg_class_aclcheck(self.id(), user(), privilege as _) == ACLCHECK_OK }
    }

    /// Whether the user may insert, update or delete, in the table or in any of its columns.
    pub fn grants_some_write(&self) -> bool {
        let on_column = (pg_sys::ACL_INSERT | pg_sys::ACL_UPDATE) as pg_sys::AclMode;
        let on_table = on_column | Privilege::Delete as pg_sys::AclMode;
        let any_column = pg_sys::AclMaskHow::ACLMASK_ANY;
        // SAFETY: catalog lookups, which ask for any of the modes.
        unsafe {
            pg_sys::pg_class_aclcheck(self.id(), user(), on_table) == ACLCHECK_OK
                || pg_sys::pg_attribute_aclcheck_all(self.id(), user(), on_column, any_column)
                    == ACLCHECK_OK
        }
    }

    /// Whether the user has the privilege on the whole table, or on this column.
    pub fn grants_on(&self, column: AttNum, privilege: Privilege) -> bool {
        // SAFETY: a catalog lookup.
        self.grants(privilege)
            || unsafe {
                pg_sys::pg_attribute_aclcheck(self.id(), column, user(), privilege as _)
                    == ACLCHECK_OK
            }
    }

    /// Whether policies bind the current user here. Under `row_security = off` that is an error.
    pub fn applies_policies(&self) -> bool {
        let current_user = Oid::INVALID;
        let no_error = false;
        // SAFETY: catalog lookups.
        unsafe {
            pg_sys::check_enable_rls(self.id(), current_user, no_error)
                == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
        }
    }
}
