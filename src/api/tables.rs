//! Setting tables up for sync.

use cloudsync_error::Result;
use cloudsync_pg::deadlock::giving_way;
use cloudsync_pg::{Call, Lock, lookup};

use super::export::sql_functions;
use crate::access::declare::{memberships, scopes, tracking};
use crate::admin::maintenance::Maintenance;
use crate::admin::{columns, filter, lifecycle, resend};
use crate::capture::exempt::{self, Recording};
use crate::catalog::{Algorithm, Catalog};
use crate::table::names;
use crate::typed::function::{NoResult, Rows, variadic};
use crate::typed::{Interval, Variadic, records};
use crate::{adopt, ddl, device_script};

sql_functions!(
    cloudsync_init => init,
    cloudsync_cleanup => cleanup,
    cloudsync_enable => enable [in_any_format],
    cloudsync_disable => disable [in_any_format],
    cloudsync_is_enabled => is_enabled [in_any_format],
    cloudsync_table_schema => table_schema,
    cloudsync_begin_alter => begin_alter,
    cloudsync_commit_alter => commit_alter,
    cloudsync_set_filter => set_filter,
    cloudsync_clear_filter => clear_filter,
    cloudsync_set_table => set_table,
    cloudsync_set_column => set_column,
    cloudsync_set_scope => set_scope,
    cloudsync_clear_scope => clear_scope,
    cloudsync_track_access => track_access,
    cloudsync_set_membership => set_membership,
    cloudsync_recheck => recheck,
    cloudsync_maintain => maintain,
    cloudsync_prune => prune,
    cloudsync_resend => resend [in_any_format],
    cloudsync_device_schema => device_schema,
    cloudsync_device_setup => device_setup,
    cloudsync_device_migration => device_migration,
    cloudsync_adopt => adopt,
    cloudsync_adopt_finish => adopt_finish,
);

records! {
    read struct Pruning<'a> {
        older_than: Interval<'a>,
        max_rows: i64,
    }

    read struct Table<'a> {
        table_name: &'a str,
    }

    read struct InitArguments<'a> {
        table_name: &'a str,
        algo: Option<&'a str>,
        init_flags: Option<i32>,
    }

    read struct Filter<'a> {
        table_name: &'a str,
        filter_expr: &'a str,
    }

    read struct TableSetting<'a> {
        table_name: Option<&'a str>,
        key: Option<&'a str>,
        value: Option<&'a str>,
    }

    read struct ColumnSetting<'a> {
        table_name: Option<&'a str>,
        column_name: Option<&'a str>,
        key: Option<&'a str>,
        value: Option<&'a str>,
    }

    read struct Scope<'a> {
        table_name: &'a str,
        column_name: &'a str,
        scope: Option<&'a str>,
    }

    read struct Column<'a> {
        table_name: &'a str,
        column_name: &'a str,
    }

    read struct Tracking<'a> {
        table_name: &'a str,
        enabled: bool,
    }

    read struct Recheck<'a> {
        table_name: Option<&'a str>,
        subject: Option<&'a str>,
    }

    read struct FromHash {
        from_hash: i64,
    }

    read struct RowByKey<'a> {
        table_name: &'a str,
        #[expect(dead_code, reason = "`variadic` reads it")]
        key: Variadic,
    }
}

fn init(_: &Call, arguments: InitArguments) -> Result<Vec<u8>> {
    let algorithm = arguments.algo.map_or(Ok(Algorithm::Cls), Algorithm::from_name)?;
    let site = lifecycle::init(arguments.table_name, algorithm, arguments.init_flags.unwrap_or(0))?;
    Ok(site.to_vec())
}

fn cleanup(_: &Call, Table { table_name }: Table) -> Result<()> {
    lifecycle::cleanup(table_name)
}

fn enable(_: &Call, Table { table_name }: Table) -> Result<()> {
    lifecycle::set_recording(table_name, Recording::Enabled)
}

fn disable(_: &Call, Table { table_name }: Table) -> Result<()> {
    lifecycle::set_recording(table_name, Recording::Disabled)
}

fn is_enabled(_: &Call, Table { table_name }: Table) -> Result<bool> {
    let synced = names::find_synced(&*Catalog::current()?, table_name);
    Ok(synced.is_some_and(|table| !exempt::is_disabled(&table)))
}

fn table_schema(_: &Call, Table { table_name }: Table) -> Result<Option<String>> {
    let synced = names::find_synced(&*Catalog::current()?, table_name);
    Ok(synced.and_then(|table| lookup::schema_name_of(table.relation?)))
}

/// Capture goes on through DDL, so only the checks are left of it.
fn begin_alter(_: &Call, Table { table_name }: Table) -> Result<()> {
    names::lock_synced(table_name, Lock::AccessShare)?;
    Ok(())
}

fn commit_alter(_: &Call, Table { table_name }: Table) -> Result<()> {
    ddl::commit_alter(table_name)
}

fn set_filter(_: &Call, Filter { table_name, filter_expr }: Filter) -> Result<()> {
    filter::set(table_name, Some(filter_expr))
}

fn clear_filter(_: &Call, Table { table_name }: Table) -> Result<()> {
    filter::set(table_name, None)
}

/// As in sqlite-sync, a NULL table does nothing.
fn set_table(_: &Call, TableSetting { table_name, key, value }: TableSetting) -> Result<()> {
    if let Some(table) = table_name {
        columns::set_table(table, key, value)?;
    }
    Ok(())
}

fn set_column(_: &Call, setting: ColumnSetting) -> Result<()> {
    match (setting.table_name, setting.column_name, setting.key) {
        (Some(table), None | Some("*"), key) => columns::set_table(table, key, setting.value)?,
        (Some(table), Some(column), Some(key)) => {
            columns::set_column(table, column, key, setting.value)?
        }
        // As in sqlite-sync, a NULL table or key does nothing.
        _ => {}
    }
    Ok(())
}

fn set_scope(_: &Call, Scope { table_name, column_name, scope }: Scope) -> Result<()> {
    scopes::set(table_name, column_name, scope)
}

fn clear_scope(_: &Call, Column { table_name, column_name }: Column) -> Result<()> {
    scopes::clear(table_name, column_name)
}

fn track_access(_: &Call, Tracking { table_name, enabled }: Tracking) -> Result<()> {
    tracking::set(table_name, enabled)
}

fn set_membership(_: &Call, declaration: memberships::Declaration) -> Result<()> {
    memberships::set(&declaration)
}

fn recheck(_: &Call, Recheck { table_name, subject }: Recheck) -> Result<()> {
    tracking::order_recheck(table_name, subject)
}

fn maintain(call: &Call, (): ()) -> Result<NoResult> {
    let mut maintenance = Maintenance::plan()?;
    call.in_transactions(|| maintenance.step()).map(|()| NoResult)
}

fn prune(_: &Call, Pruning { older_than, max_rows }: Pruning) -> Result<u64> {
    crate::admin::prune::prune(older_than.0, max_rows)
}

fn resend(call: &Call, arguments: RowByKey) -> Result<bool> {
    resend::resend(arguments.table_name, &variadic::<RowByKey>(call))
}

fn device_schema(_: &Call, (): ()) -> Result<String> {
    device_script::schema::ddl(&*Catalog::current()?)
}

fn device_setup(_: &Call, (): ()) -> Result<String> {
    giving_way(device_script::setup::script)
}

fn device_migration(_: &Call, FromHash { from_hash }: FromHash) -> Result<String> {
    giving_way(|| device_script::migration::script(from_hash.cast_unsigned()))
}

fn adopt(call: &Call, (): ()) -> Result<Rows<'_, adopt::TableReport>> {
    let mut rows = Rows::start(call);
    adopt::adopt()?.into_iter().for_each(|report| rows.push(report));
    Ok(rows)
}

fn adopt_finish(_: &Call, (): ()) -> Result<()> {
    adopt::finish()
}
