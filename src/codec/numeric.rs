//! Chooses the storage class of a `numeric`, from the digits that PostgreSQL prints for it.

use cloudsync_wire::Value;

/// A whole number that fits is sent as an INTEGER, because a device stores it as one, and an
/// INTEGER outranks any FLOAT in a tie. Sent as a FLOAT, it would lose that tie on the device and
/// win it here.
pub(super) fn to_value(digits: &[u8]) -> Value<'_> {
    match parse::<i64>(without_trailing_zeros(digits)) {
        Some(whole) => Value::Integer(whole),
        None => float_or_text(digits),
    }
}

/// Returns a FLOAT if that loses no digit, and else the digits as TEXT.
pub(super) fn float_or_text(digits: &[u8]) -> Value<'_> {
    let Some(float) = parse::<f64>(digits) else { return Value::Text(digits) };
    let is_special = matches!(digits, b"NaN" | b"Infinity" | b"-Infinity");
    if is_special || float.to_string().as_bytes() == without_trailing_zeros(digits) {
        Value::Float(float)
    } else {
        Value::Text(digits)
    }
}

/// Drops the zeros at the end of a fraction, and the point if nothing is left after it.
pub(super) fn without_trailing_zeros(mut digits: &[u8]) -> &[u8] {
    if digits.contains(&b'.') {
        while let Some(shorter) = digits.strip_suffix(b"0") {
            digits = shorter;
        }
    }
    digits.strip_suffix(b".").unwrap_or(digits)
}

fn parse<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}
