//! Uuids, keys and values in their wire form.

use cloudsync_error::{Error, Result};
use cloudsync_pg::Call;
use cloudsync_wire::key;

use super::export::sql_functions;
use super::site_id;
use crate::codec::Codec;
use crate::table::key_values;
use crate::typed::function::variadic;
use crate::typed::{AnyValue, Uuid, Variadic, records};

sql_functions!(
    cloudsync_uuid => new_uuid [in_any_format],
    cloudsync_uuid_text => uuid_text [in_any_format],
    cloudsync_uuid_blob => uuid_blob [in_any_format],
    cloudsync_pk_encode => pk_encode [in_any_format],
    cloudsync_pk_decode => pk_decode [in_any_format],
    cloudsync_encode_value => encode_value [in_any_format],
);

records! {
    read struct UuidBytes<'a> {
        uuid: Option<&'a [u8]>,
        dash_format: Option<bool>,
    }

    read struct UuidText<'a> {
        uuid: Option<&'a str>,
    }

    read struct KeyValues {
        #[expect(dead_code, reason = "`variadic` reads it")]
        pk_values: Variadic,
    }

    read struct KeyPart<'a> {
        encoded_pk: &'a [u8],
        /// Counted from 1.
        index: i32,
    }

    read struct Value<'a> {
        value: AnyValue<'a>,
    }
}

fn new_uuid(_: &Call, (): ()) -> Result<Uuid> {
    Ok(Uuid(uuid::Uuid::now_v7().into_bytes()))
}

fn uuid_text(_: &Call, arguments: UuidBytes) -> Result<Option<String>> {
    let Some(bytes) = arguments.uuid else { return Ok(None) };
    let uuid = uuid::Uuid::from_bytes(*site_id(bytes, "uuid")?);
    let has_dashes = arguments.dash_format.unwrap_or(true);
    Ok(Some(if has_dashes { uuid.to_string() } else { uuid.simple().to_string() }))
}

fn uuid_blob(_: &Call, arguments: UuidText) -> Result<Option<Vec<u8>>> {
    let Some(text) = arguments.uuid else { return Ok(None) };
    let uuid = uuid::Uuid::try_parse(text).map_err(|_| {
        Error::bad_argument(
            format!("\"{text}\" is not a uuid"),
            "Give 32 hexadecimal digits, with or without dashes.",
        )
    })?;
    Ok(Some(uuid.as_bytes().to_vec()))
}

fn pk_encode(call: &Call, _: KeyValues) -> Result<Vec<u8>> {
    let parts = key_values(&variadic::<KeyValues>(call), call.memory())?;
    key::encode(&parts).map_err(|error| {
        Error::bad_argument(error.to_string(), "Pass one value for each key column.")
    })
}

fn pk_decode<'a>(
    call: &'a Call,
    KeyPart { encoded_pk, index }: KeyPart,
) -> Result<Option<&'a str>> {
    let parts = key::decode(encoded_pk)?;
    if index < 1 || index as usize > parts.len() {
        return Ok(None);
    }
    Ok(Codec::text().decode(parts[index as usize - 1], call.memory())?.text(call.memory()))
}

fn encode_value(call: &Call, Value { value: AnyValue(value) }: Value) -> Result<Vec<u8>> {
    Ok(Codec::new(value.type_id(), -1).encode_compatibly(value, call.memory()).to_bytes())
}
