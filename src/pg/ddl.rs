//! What an event trigger was called for.

use pgrx::pg_sys::{self, NodeTag, ObjectType, Oid};

use super::call::Call;
use super::{compat, encoding, pointers};

/// What the catalogs cannot tell once a command has run.
#[derive(Debug, Default)]
pub struct Command {
    /// The old and the new name.
    pub renamed_column: Option<(String, String)>,
    pub renamed_trigger: Option<String>,
    pub replaced_trigger: Option<String>,
    /// Each with whether its `USING` clause is more than a cast.
    pub retyped_columns: Vec<(String, bool)>,
    /// Whether it gives a generated column a new expression.
    pub recomputes: bool,
    pub relabelled_enum: Option<Oid>,
    /// It makes or changes a publication.
    pub may_publish_tables: bool,
}

/// # Safety
/// `step` is an `ALTER COLUMN ... TYPE`.
unsafe fn computes_values(step: *mut pg_sys::AlterTableCmd) -> bool {
    // SAFETY: such a step has a column definition. Each node below it is cast by its tag.
    unsafe {
        let mut using = (*(*step).def.cast::<pg_sys::ColumnDef>()).raw_default;
        while pgrx::is_a(using, NodeTag::T_TypeCast) {
            using = (*using.cast::<pg_sys::TypeCast>()).arg;
        }
        if !pgrx::is_a(using, NodeTag::T_ColumnRef) {
            return !using.is_null();
        }
        let name = pointers::<pg_sys::String>((*using.cast::<pg_sys::ColumnRef>()).fields)[0];
        !pgrx::is_a(name.cast(), NodeTag::T_String)
            || encoding::string((*name).sval) != encoding::string((*step).name)
    }
}

impl Call {
    /// `None` unless this is an event trigger.
    pub fn ddl_command(&self) -> Option<Command> {
        let mut command = Command::default();
        if !self.context_is(NodeTag::T_EventTriggerData) {
            return None;
        }
        // SAFETY: each node is cast by its tag, and each name is read only for kinds that have it.
        unsafe {
            let tree = (*(*self.info).context.cast::<pg_sys::EventTriggerData>()).parsetree;
            match (*tree).type_ {
                NodeTag::T_RenameStmt => {
                    let pg_sys::RenameStmt { renameType: kind, subname: old, newname: new, .. } =
                        *tree.cast();
                    if matches!(kind, ObjectType::OBJECT_COLUMN | ObjectType::OBJECT_ATTRIBUTE) {
                        command.renamed_column =
                            Some((encoding::string(old), encoding::string(new)));
                    } else if kind == ObjectType::OBJECT_TRIGGER {
                        command.renamed_trigger = Some(encoding::string(old));
                    }
                }
                NodeTag::T_AlterTableStmt => {
                    let steps = pointers::<pg_sys::AlterTableCmd>(
                        (*tree.cast::<pg_sys::AlterTableStmt>()).cmds,
                    );
                    command.recomputes =
                        steps.iter().any(|&step| compat::sets_expression((*step).subtype));
                    let retypes = steps.into_iter().filter(|&step| {
                        (*step).subtype == pg_sys::AlterTableType::AT_AlterColumnType
                    });
                    command.retyped_columns = retypes
                        .map(|step| (encoding::string((*step).name), computes_values(step)))
                        .collect();
                }
                NodeTag::T_CreateTrigStmt => {
                    let pg_sys::CreateTrigStmt { replace, trigname: name, .. } = *tree.cast();
                    command.replaced_trigger = replace.then(|| encoding::string(name));
                }
                NodeTag::T_AlterEnumStmt => {
                    let pg_sys::AlterEnumStmt { typeName: name, oldVal: old_label, .. } =
                        *tree.cast();
                    let find = || {
                        pg_sys::typenameTypeId(
                            std::ptr::null_mut(),
                            pg_sys::makeTypeNameFromNameList(name),
                        )
                    };
                    command.relabelled_enum = (!old_label.is_null()).then(find);
                }
                NodeTag::T_CreatePublicationStmt | NodeTag::T_AlterPublicationStmt => {
                    command.may_publish_tables = true;
                }
                _ => {}
            }
        }
        Some(command)
    }
}

/// Whether this transaction holds a lock on the relation that some DDL would have taken. That
/// finds the tables that a command has reached indirectly too, and asks nothing of other backends.
pub fn is_locked_for_ddl(relation: Oid) -> bool {
    // SAFETY: reads a variable.
    let database = unsafe { pg_sys::MyDatabaseId };
    let tag = pg_sys::LOCKTAG {
        locktag_field1: database.to_u32(),
        locktag_field2: relation.to_u32(),
        locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        ..Default::default()
    };
    let modes = [
        pg_sys::ShareUpdateExclusiveLock,
        pg_sys::ShareRowExclusiveLock,
        pg_sys::AccessExclusiveLock,
    ];
    modes.into_iter().any(|mode| compat::holds_lock(&tag, mode as i32))
}
