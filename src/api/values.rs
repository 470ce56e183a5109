//! Uuids, keys and values in their wire form.

use cloudsync_wire::key;
use uuid::Uuid;

use super::site_id;
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::pg::runtime::call::{Call, sql_function};
use crate::pg::values::field::Field;
use crate::table::key_values;

sql_function!(
    cloudsync_uuid => |call| Ok(Field::from_uuid(Uuid::now_v7().as_bytes(), call.arena())),
    cloudsync_uuid_text => uuid_text,
    cloudsync_uuid_blob => uuid_blob,
    cloudsync_pk_encode => pk_encode,
    cloudsync_pk_decode => pk_decode,
    cloudsync_encode_value => encode_value,
);

fn uuid_text(call: &Call) -> Result<Field<'_>> {
    let Some(bytes) = call.bytes(0) else { return Ok(Field::null()) };
    let uuid = Uuid::from_bytes(*site_id(bytes, "uuid")?);
    let text = if call.arg(1).bool() == Some(false) {
        uuid.simple().to_string()
    } else {
        uuid.to_string()
    };
    Ok(Field::from_text(&text, call.arena()))
}

fn uuid_blob(call: &Call) -> Result<Field<'_>> {
    let Some(text) = call.text(0) else { return Ok(Field::null()) };
    let uuid = Uuid::try_parse(text).map_err(|_| {
        Error::bad_argument(
            format!("\"{text}\" is not a uuid"),
            "Give 32 hexadecimal digits, with or without dashes.",
        )
    })?;
    Ok(Field::from_bytes(uuid.as_bytes(), call.arena()))
}

fn pk_encode(call: &Call) -> Result<Field<'_>> {
    let key = key::encode(&key_values(&call.variadic(0), call.arena())?).map_err(|error| {
        Error::bad_argument(error.to_string(), "Pass one value for each key column.")
    })?;
    Ok(Field::from_bytes(&key, call.arena()))
}

fn pk_decode(call: &Call) -> Result<Field<'_>> {
    let parts = key::decode(call.bytes(0).unwrap_or_default())?;
    let index =
        call.arg(1).i32().and_then(|from_one| usize::try_from(from_one).ok()?.checked_sub(1));
    index
        .and_then(|index| parts.get(index))
        .map_or(Ok(Field::null()), |&part| Codec::text().decode(part, call.arena()))
}

fn encode_value(call: &Call) -> Result<Field<'_>> {
    let value = Codec::new(call.arg(0).type_id(), -1).encode_compatibly(call.arg(0), call.arena());
    Ok(Field::from_bytes(&value.to_bytes(), call.arena()))
}
