//! Chooses the storage class of a `numeric`, from the digits that PostgreSQL prints for it.

use cloudsync_wire::Value;

/// SQLite keeps no more when it converts between a REAL and TEXT.
pub(super) const DIGITS_IN_A_DOUBLE: usize = 15;

/// The double that is written with the shortest digits of a `real`, such as 0.7 and not 0.699999988.
pub(super) fn with_same_digits(real: f32) -> f64 {
    format!("{real:e}").parse().unwrap_or(real.into())
}

/// The digits of `money` that has been printed under the C locale.
pub(super) fn amount_in(printed: &[u8]) -> Vec<u8> {
    printed.iter().copied().filter(|byte| !b"$,".contains(byte)).collect()
}

/// Some devices keep `money` in a TEXT column, which would round a long FLOAT.
pub(super) fn amount_to_value(digits: &[u8]) -> Value<'_> {
    match to_value(digits) {
        Value::Float(_)
            if digits.iter().filter(|it| it.is_ascii_digit()).count() > DIGITS_IN_A_DOUBLE =>
        {
            Value::Text(digits)
        }
        value => value,
    }
}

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
