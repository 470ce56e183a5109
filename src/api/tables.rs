//! Setting tables up for sync.

use super::done;
use crate::admin::{columns, ddl, filter, lifecycle, resend};
use crate::adopt;
use crate::capture::exempt;
use crate::catalog::{Algorithm, Catalog};
use crate::device;
use crate::error::Result;
use crate::pg::catalogs::lookup;
use crate::pg::catalogs::relation::Lock;
use crate::pg::runtime::call::{Call, sql_function};
use crate::pg::values::field::Field;
use crate::table::names;

sql_function!(
    cloudsync_init => init,
    cloudsync_cleanup => |call| done(lifecycle::cleanup(table(call)?)),
    cloudsync_enable => |call| done(lifecycle::set_enabled(table(call)?, true)),
    cloudsync_disable => |call| done(lifecycle::set_enabled(table(call)?, false)),
    cloudsync_is_enabled => is_enabled,
    cloudsync_table_schema => table_schema,
    cloudsync_begin_alter => begin_alter,
    cloudsync_commit_alter => |call| done(ddl::commit_alter(table(call)?)),
    cloudsync_set_filter => |call| done(filter::set(table(call)?, Some(call.required_text(1, "filter_expr")?))),
    cloudsync_clear_filter => |call| done(filter::set(table(call)?, None)),
    cloudsync_set_table => |call| done(call.text(0).map_or(Ok(()), |name| columns::set_table(name, call.text(1), call.text(2)))),
    cloudsync_set_column => set_column,
    cloudsync_resend => |call| resend::resend(table(call)?, &call.variadic(1)).map(Field::from_bool),
    cloudsync_device_schema => |call| Ok(Field::from_text(&device::schema::ddl(&*Catalog::current()?), call.arena())),
    cloudsync_adopt => adopt,
    cloudsync_adopt_finish => |_| done(adopt::finish()),
);

fn table(call: &Call) -> Result<&str> {
    call.required_text(0, "table_name")
}

fn init(call: &Call) -> Result<Field<'_>> {
    let algorithm = call.text(1).map_or(Ok(Algorithm::Cls), Algorithm::from_name)?;
    let site = lifecycle::init(table(call)?, algorithm, call.arg(2).i32().unwrap_or(0))?;
    Ok(Field::from_bytes(&site, call.arena()))
}

fn is_enabled(call: &Call) -> Result<Field<'_>> {
    let synced = names::find_synced(&*Catalog::current()?, table(call)?);
    Ok(Field::from_bool(synced.is_some_and(|table| !exempt::is_disabled(&table))))
}

fn table_schema(call: &Call) -> Result<Field<'_>> {
    let synced = names::find_synced(&*Catalog::current()?, table(call)?);
    let schema = synced.and_then(|table| lookup::schema_name_of(table.relation?));
    Ok(Field::from_optional_text(schema.as_deref(), call.arena()))
}

/// Capture goes on through DDL, so only the checks are left of it.
fn begin_alter(call: &Call) -> Result<Field<'_>> {
    done(names::lock_synced(table(call)?, Lock::Read).map(drop))
}

fn set_column(call: &Call) -> Result<Field<'_>> {
    done(match (call.text(0), call.text(1), call.text(2)) {
        (Some(name), None | Some("*"), key) => columns::set_table(name, key, call.text(3)),
        (Some(name), Some(column), Some(key)) => {
            columns::set_column(name, column, key, call.text(3))
        }
        _ => Ok(()),
    })
}

fn adopt(call: &Call) -> Result<Field<'_>> {
    let mut rows = call.rows();
    for report in adopt::adopt()? {
        rows.push([
            Field::from_text(&report.name, call.arena()),
            Field::from_bool(report.is_adopted),
            Field::from_count(report.changes),
            Field::from_count(report.renumbered),
            Field::from_count(report.skipped),
            Field::from_count(report.keys_merged),
            Field::from_count(report.rows_missing),
            Field::from_count(report.rows_recorded),
        ]);
    }
    Ok(Field::null())
}
