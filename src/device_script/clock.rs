//! Translates a default that is computed from the current time.
//!
//! A device computes it in UTC, as all times are sent. There the casts between types with and
//! without a time zone change nothing.

use cloudsync_error::Result;
use cloudsync_pg::defaults::{DefaultValue, Form};
use cloudsync_pg::{MemoryContext, TypedDatum, types};

use super::functions::c_symbol;
use crate::typed::query;

/// SQLite's clock counts milliseconds.
const MAX_DIGITS: i32 = 3;

/// The current time, and what a default has done to it.
struct Moment {
    /// The arguments of SQLite's `strftime`, after the format.
    arguments: String,
    /// How many digits are kept after the second.
    digits: i32,
}

impl Moment {
    fn now() -> Self {
        Self { arguments: "'now'".to_owned(), digits: MAX_DIGITS }
    }

    fn modified(mut self, modifier: &str) -> Self {
        self.arguments += &format!(", '{modifier}'");
        self
    }

    fn cut_to(mut self, digits: i32) -> Self {
        self.digits = self.digits.min(digits);
        self
    }

    /// Formats it up to the minute, and adds the second as PostgreSQL prints it.
    fn with_seconds(&self, up_to_minute: &str) -> String {
        let arguments = &self.arguments;
        if self.digits == 0 {
            return format!("strftime('{up_to_minute}:%S', {arguments})");
        }
        let mut text = format!("strftime('{up_to_minute}:%f', {arguments})");
        if self.digits < MAX_DIGITS {
            text = format!("substr({text}, -{}, -99)", MAX_DIGITS - self.digits);
        }
        // PostgreSQL prints no zero at the end of a fraction, and no point without one.
        format!("rtrim(rtrim({text}, '0'), '.')")
    }
}

/// A SQLite expression that spells the time as a download would. `None` for any other default.
pub(super) fn translate<'a>(
    default: DefaultValue<'a>,
    memory: &'a MemoryContext,
) -> Result<Option<String>> {
    let Some(moment) = moment_of(default, memory)? else { return Ok(None) };
    Ok(Some(match default.base_type() {
        types::DATEOID => format!("date({})", moment.arguments),
        types::TIMEOID => moment.with_seconds("%H:%M"),
        types::TIMETZOID => moment.with_seconds("%H:%M") + " || '+00:00'",
        types::TIMESTAMPOID => moment.with_seconds("%Y-%m-%d %H:%M"),
        types::TIMESTAMPTZOID => moment.with_seconds("%Y-%m-%d %H:%M") + " || '+00:00'",
        _ => return Ok(None),
    }))
}

fn moment_of<'a>(default: DefaultValue<'a>, memory: &'a MemoryContext) -> Result<Option<Moment>> {
    let moment = match default.form() {
        Form::CurrentTime { digits } => Some(Moment::now().cut_to(digits.unwrap_or(MAX_DIGITS))),
        Form::Call { function, arguments } => result_of(&c_symbol(function)?, &arguments, memory)?,
        Form::CastThroughText(_) | Form::Other => None,
    };
    // A date has lost its time of day, also if it is made a timestamp again.
    let is_date = default.base_type() == types::DATEOID;
    Ok(moment.map(|moment| if is_date { moment.modified("start of day") } else { moment }))
}

/// What one of PostgreSQL's functions makes of its arguments.
fn result_of<'a>(
    symbol: &str,
    arguments: &[DefaultValue<'a>],
    memory: &'a MemoryContext,
) -> Result<Option<Moment>> {
    let word = |argument: DefaultValue<'a>| {
        argument.constant(memory)?.text(memory).map(str::to_ascii_lowercase)
    };
    let number = |argument: DefaultValue<'a>| argument.constant(memory)?.i32();
    Ok(match (symbol, arguments) {
        ("now" | "statement_timestamp" | "clock_timestamp", []) => Some(Moment::now()),
        (
            "timestamptz_timestamp"
            | "timestamptz_date"
            | "timestamptz_time"
            | "timestamptz_timetz"
            | "timestamp_timestamptz"
            | "timestamp_date"
            | "timestamp_time"
            | "date_timestamp"
            | "date_timestamptz"
            | "time_timetz"
            | "timetz_time",
            &[time],
        ) => moment_of(time, memory)?,
        (
            "timestamptz_scale" | "timestamp_scale" | "time_scale" | "timetz_scale",
            &[time, digits],
        ) => moment_of(time, memory)?.zip(number(digits)).map(|(it, digits)| it.cut_to(digits)),
        ("timestamptz_zone" | "timestamp_zone", &[zone, time]) => match word(zone).as_deref() {
            Some("utc" | "etc/utc" | "gmt" | "z") => moment_of(time, memory)?,
            _ => None,
        },
        ("timestamptz_trunc" | "timestamp_trunc", &[unit, time]) => {
            let moment = moment_of(time, memory)?;
            match word(unit).as_deref().map(|unit| unit.trim_end_matches('s')) {
                Some("millisecond") => moment,
                Some("second") => moment.map(|it| it.cut_to(0)),
                Some(unit @ ("day" | "month" | "year")) => {
                    moment.map(|it| it.modified(&format!("start of {unit}")))
                }
                _ => None,
            }
        }
        ("date_pli" | "date_mii", &[date, days]) => {
            let sign = if symbol == "date_pli" { 1 } else { -1 };
            let shift = number(days).map(|days| format!("{} days", sign * i64::from(days)));
            moment_of(date, memory)?.zip(shift).map(|(it, shift)| it.modified(&shift))
        }
        ("timestamptz_pl_interval" | "timestamp_pl_interval", &[time, interval]) => {
            shifted(moment_of(time, memory)?, 1, interval.constant(memory))?
        }
        ("timestamptz_mi_interval" | "timestamp_mi_interval", &[time, interval]) => {
            shifted(moment_of(time, memory)?, -1, interval.constant(memory))?
        }
        _ => None,
    })
}

/// Adds an interval that many times. Months are left to the server, since SQLite takes January 31
/// plus one month to be in March.
fn shifted(
    moment: Option<Moment>,
    times: i32,
    interval: Option<TypedDatum>,
) -> Result<Option<Moment>> {
    let Some((moment, interval)) = moment.zip(interval.filter(|it| !it.is_null())) else {
        return Ok(None);
    };
    let sql = "SELECT trim_scale(extract(epoch FROM $1) * $2) || ' seconds' AS text \
               WHERE extract(year FROM $1) = 0 AND extract(month FROM $1) = 0";
    let shift = query::texts(sql, &[interval, TypedDatum::from_i32(times)])?.pop();
    Ok(shift.map(|shift| moment.modified(&shift)))
}
