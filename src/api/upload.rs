//! Merging changes.

use super::{change_from_row, done};
use crate::apply;
use crate::error::{Error, Result};
use crate::pg::runtime::call::{Call, null_argument, sql_function};
use crate::pg::runtime::trigger::Event;
use crate::pg::values::field::Field;

sql_function!(
    cloudsync_payload_apply => payload_apply,
    cloudsync_changes_insert => changes_insert,
    cloudsync_text_materialize => text_materialize,
);

fn payload_apply(call: &Call) -> Result<Field<'_>> {
    let payload = call.bytes(0).ok_or_else(|| null_argument("payload"))?;
    apply::apply_payload(payload).map(|changes| Field::from_i32(changes.cast_signed()))
}

fn changes_insert(call: &Call) -> Result<Field<'_>> {
    let trigger = call.trigger()?;
    match trigger.event() {
        Event::InsteadOfInsert { new } if trigger.relation().name() == "cloudsync_changes" => {
            apply::apply_change(change_from_row(
                std::array::from_fn(|index| new.get(index as i16 + 1)),
                call.arena(),
            )?)?;
            Ok(trigger.row_as_it_is())
        }
        _ => Err(Error::unsupported(
            "this trigger function serves only the view cloudsync_changes",
            "Insert into that view.",
        )),
    }
}

fn text_materialize(call: &Call) -> Result<Field<'_>> {
    done(apply::materialize(
        call.required_text(0, "table_name")?,
        call.required_text(1, "col_name")?,
        &call.variadic(2),
    ))
}
