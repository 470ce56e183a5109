//! Merging changes.

use cloudsync_error::{Error, Result};
use cloudsync_pg::trigger::Event;
use cloudsync_pg::{AttNum, Call};

use super::change_row::ChangeRow;
use super::export::sql_functions;
use crate::typed::function::{TriggerResult, variadic};
use crate::typed::{NullIn, ReadRecord, Variadic, records};
use crate::upload;

sql_functions!(
    cloudsync_payload_apply => payload_apply,
    cloudsync_changes_insert => changes_insert,
    cloudsync_text_materialize => text_materialize,
);

records! {
    read struct Upload<'a> {
        payload: &'a [u8],
    }

    read struct BlockColumnOfRow<'a> {
        table_name: &'a str,
        col_name: &'a str,
        #[expect(dead_code, reason = "`variadic` reads it")]
        pk_values: Variadic,
    }
}

fn payload_apply(_: &Call, Upload { payload }: Upload) -> Result<i32> {
    Ok(upload::apply_payload(payload)?.cast_signed())
}

fn changes_insert(call: &Call, (): ()) -> Result<TriggerResult<'_>> {
    let trigger = call.trigger()?;
    let new = match trigger.event() {
        Event::InsteadOfInsert { new } if trigger.relation().name() == "cloudsync_changes" => new,
        _ => {
            let message = "this trigger function serves only the view cloudsync_changes";
            return Err(Error::unsupported(message, "Insert into that view."));
        }
    };
    let row = ChangeRow::read(|index| new.get(index as AttNum + 1), call.memory());
    let row = row.map_err(|NullIn(column)| Error::null_argument(column))?;
    upload::apply_change(row.into_change()?)?;
    Ok(TriggerResult(trigger.row_as_it_is()))
}

fn text_materialize(call: &Call, arguments: BlockColumnOfRow) -> Result<()> {
    let key = variadic::<BlockColumnOfRow>(call);
    upload::materialize(arguments.table_name, arguments.col_name, &key)
}
