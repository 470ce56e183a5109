//! What an event trigger was called for.

use std::ffi::CStr;

use pgrx::pg_sys::{self, NodeTag, ObjectType, Oid};

use crate::catalogs::relation::is_locked_in;
use crate::runtime::call::Call;
use crate::values::encoding;
use crate::{compat, pointers};

/// The facts about a DDL command that the catalogs cannot tell once it has run.
#[derive(Debug, Default)]
pub struct Command {
    /// The column's old name, and its new one.
    pub renamed_column: Option<(String, String)>,
    /// The trigger's old name.
    pub renamed_trigger: Option<String>,
    /// The name in a `CREATE OR REPLACE TRIGGER`.
    pub replaced_trigger: Option<String>,
    /// The name of each column that gets a new type, and how its values get there.
    pub retyped_columns: Vec<(String, Conversion)>,
    /// Whether it may add an attribute to a table, view or composite type.
    pub may_add_attributes: bool,
    /// The names of the columns that it adds, unless it may also take a default away or convert values.
    pub added_columns: Vec<String>,
    /// Whether it gives a generated column a new expression.
    pub recomputes: bool,
    pub relabelling: Option<Relabelling>,
    /// The name in an `ALTER POLICY`.
    pub altered_policy: Option<String>,
    /// The policy's old name.
    pub renamed_policy: Option<String>,
    /// Whether it makes or changes a publication.
    pub may_publish_tables: bool,
    /// Whether it gives a table another name or schema.
    pub renames_table: bool,
    /// What the names in a DROP TABLE mean at this moment. None of them is locked.
    pub tables_to_drop: Vec<Oid>,
}

/// An `ALTER TYPE ... RENAME VALUE`.
#[derive(Debug)]
pub struct Relabelling {
    pub type_id: Oid,
    pub old: String,
    pub new: String,
}

/// The `USING` clause of an `ALTER COLUMN ... TYPE`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conversion {
    /// There is none, or it only names the column.
    Assignment,
    /// It casts the column to its new type.
    DirectCast,
    /// It casts the column to `text` or `text[]`, and then to its new type.
    ThroughText,
    /// It casts the column by way of other types.
    OtherCasts,
    Expression,
}

impl Call {
    /// The command that fired this event trigger. Returns `None` if the call is not an event
    /// trigger's.
    pub fn ddl_command(&self) -> Option<Command> {
        if !self.context_is(NodeTag::T_EventTriggerData) {
            return None;
        }
        let mut command = Command::default();
        // SAFETY: each node is cast by its tag, and is as the parser made it.
        unsafe {
            let data = &*(*self.info).context.cast::<pg_sys::EventTriggerData>();
            let is_at_start = CStr::from_ptr(data.event) == c"ddl_command_start";
            let tree = data.parsetree;
            match (*tree).type_ {
                NodeTag::T_RenameStmt => command.read_rename(&*tree.cast()),
                NodeTag::T_AlterTableStmt => command.read_alter_table(&*tree.cast()),
                NodeTag::T_CreateTrigStmt => command.read_create_trigger(&*tree.cast()),
                NodeTag::T_AlterEnumStmt => command.read_alter_enum(&*tree.cast()),
                NodeTag::T_AlterObjectSchemaStmt => {
                    let kind = (*tree.cast::<pg_sys::AlterObjectSchemaStmt>()).objectType;
                    command.renames_table = kind == ObjectType::OBJECT_TABLE;
                }
                NodeTag::T_DropStmt if is_at_start => command.read_drop(&*tree.cast()),
                NodeTag::T_AlterPolicyStmt => {
                    let name = (*tree.cast::<pg_sys::AlterPolicyStmt>()).policy_name;
                    command.altered_policy = Some(encoding::string(name));
                }
                NodeTag::T_ViewStmt => {
                    command.may_add_attributes = (*tree.cast::<pg_sys::ViewStmt>()).replace;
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

impl Command {
    /// # Safety
    /// The statement is from the parser.
    unsafe fn read_drop(&mut self, statement: &pg_sys::DropStmt) {
        if statement.removeType != ObjectType::OBJECT_TABLE {
            return;
        }
        let (lock, flags) = (pg_sys::NoLock as i32, pg_sys::RVROption::RVR_MISSING_OK);
        // SAFETY: each of its objects is a list of names, which this looks up as the statement will.
        unsafe {
            for name in pointers::<pg_sys::List>(statement.objects) {
                let name = pg_sys::makeRangeVarFromNameList(name);
                self.tables_to_drop.push(pg_sys::RangeVarGetRelidExtended(
                    name,
                    lock,
                    flags,
                    None,
                    std::ptr::null_mut(),
                ));
            }
        }
    }

    /// # Safety
    /// The statement is from the parser.
    unsafe fn read_rename(&mut self, statement: &pg_sys::RenameStmt) {
        // SAFETY: these kinds of statement have both names.
        unsafe {
            match statement.renameType {
                ObjectType::OBJECT_COLUMN | ObjectType::OBJECT_ATTRIBUTE => {
                    let old = encoding::string(statement.subname);
                    let new = encoding::string(statement.newname);
                    self.renamed_column = Some((old, new));
                }
                ObjectType::OBJECT_TABLE => self.renames_table = true,
                ObjectType::OBJECT_POLICY => {
                    self.renamed_policy = Some(encoding::string(statement.subname));
                }
                ObjectType::OBJECT_TRIGGER => {
                    self.renamed_trigger = Some(encoding::string(statement.subname));
                }
                _ => {}
            }
        }
    }

    /// # Safety
    /// The statement is from the parser.
    unsafe fn read_alter_table(&mut self, statement: &pg_sys::AlterTableStmt) {
        let mut may_hide_values = false;
        // SAFETY: the list holds the statement's steps. One that changes a type names its column, and one
        // that adds a column has its definition.
        unsafe {
            for step in pointers::<pg_sys::AlterTableCmd>(statement.cmds) {
                let step = &*step;
                if compat::sets_expression(step.subtype) {
                    self.recomputes = true;
                }
                if step.subtype == pg_sys::AlterTableType::AT_AddColumn {
                    self.may_add_attributes = true;
                    let column = &*step.def.cast::<pg_sys::ColumnDef>();
                    self.added_columns.push(encoding::string(column.colname));
                }
                may_hide_values |= matches!(
                    step.subtype,
                    pg_sys::AlterTableType::AT_ColumnDefault
                        | pg_sys::AlterTableType::AT_DropIdentity
                        | pg_sys::AlterTableType::AT_DropExpression
                        | pg_sys::AlterTableType::AT_AlterColumnType
                );
                if step.subtype == pg_sys::AlterTableType::AT_AlterColumnType {
                    self.retyped_columns.push((encoding::string(step.name), conversion_in(step)));
                }
            }
        }
        if may_hide_values {
            self.added_columns.clear();
        }
    }

    /// # Safety
    /// The statement is from the parser.
    unsafe fn read_create_trigger(&mut self, statement: &pg_sys::CreateTrigStmt) {
        if statement.replace {
            // SAFETY: every trigger has a name.
            self.replaced_trigger = Some(unsafe { encoding::string(statement.trigname) });
        }
    }

    /// # Safety
    /// The statement is from the parser.
    unsafe fn read_alter_enum(&mut self, statement: &pg_sys::AlterEnumStmt) {
        // ADD VALUE has no old label.
        if statement.oldVal.is_null() {
            return;
        }
        // SAFETY: this finds the type as the statement itself has done. A rename has both labels.
        self.relabelling = Some(unsafe {
            let name = pg_sys::makeTypeNameFromNameList(statement.typeName);
            Relabelling {
                type_id: pg_sys::typenameTypeId(std::ptr::null_mut(), name),
                old: encoding::string(statement.oldVal),
                new: encoding::string(statement.newVal),
            }
        });
    }
}

/// # Safety
/// `step` is an `ALTER COLUMN ... TYPE` from the parser.
unsafe fn conversion_in(step: &pg_sys::AlterTableCmd) -> Conversion {
    // SAFETY: such a step has a column definition. Each node below it is cast by its tag.
    unsafe {
        let column = &*step.def.cast::<pg_sys::ColumnDef>();
        // The parser keeps the USING clause where a column's default would be.
        let mut using = column.raw_default;
        let mut conversion = Conversion::Assignment;
        if using.is_null() {
            return conversion;
        }
        while pgrx::is_a(using, NodeTag::T_TypeCast) {
            let cast = &*using.cast::<pg_sys::TypeCast>();
            let is_direct = conversion == Conversion::Assignment
                && pg_sys::equal(cast.typeName.cast(), column.typeName.cast());
            let names = pointers::<pg_sys::String>((*cast.typeName).names);
            let is_text = names.len() == 1 && encoding::string((*names[0]).sval) == "text";
            conversion = match conversion {
                _ if is_direct => Conversion::DirectCast,
                Conversion::DirectCast if is_text => Conversion::ThroughText,
                _ => Conversion::OtherCasts,
            };
            using = cast.arg;
        }
        if !pgrx::is_a(using, NodeTag::T_ColumnRef) {
            return Conversion::Expression;
        }
        let names = pointers::<pg_sys::String>((*using.cast::<pg_sys::ColumnRef>()).fields);
        let is_own_column = names.len() == 1
            && pgrx::is_a(names[0].cast(), NodeTag::T_String)
            && encoding::string((*names[0]).sval) == encoding::string(step.name);
        if is_own_column { conversion } else { Conversion::Expression }
    }
}

/// Whether this transaction holds a lock on the relation that some DDL would have taken. That
/// finds the tables that a command has reached indirectly too, and asks nothing of other backends.
pub fn is_locked_for_ddl(relation: Oid) -> bool {
    let modes = [
        pg_sys::ShareUpdateExclusiveLock,
        pg_sys::ShareRowExclusiveLock,
        pg_sys::AccessExclusiveLock,
    ];
    is_locked_in(relation, modes)
}
