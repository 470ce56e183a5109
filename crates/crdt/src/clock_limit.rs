//! How far an upload may raise a causal length or a column's version.
//!
//! Devices before 1.1.4 cut these to a signed 32 bits, and a row that has come near that takes no
//! honest write any more. So any number is accepted only as far as no honest device would count. From
//! there a clock can rise in short steps alone, and never past a ceiling. That ceiling rises with the
//! time, so whoever has driven a row up to it leaves room for the writes that come later.

/// Up to here a clock may jump.
const FREE: i64 = 1 << 24;
/// That is 2,048 edits between two uploads.
const LONGEST_STEP: i64 = 1 << 12;

const FIRST_CEILING: i64 = 1 << 30;
/// The start of 2026, in seconds since 1970.
const TIME_OF_FIRST_CEILING: i64 = 1_767_225_600;
const SECONDS_PER_RISE: i64 = 2;
/// It is reached after 67 years. The rest is left for the server's own writes.
const LAST_CEILING: i64 = (1 << 31) - (1 << 24);

/// Whether the number needs no comparison with the stored one.
#[inline]
pub fn is_ordinary(number: i64) -> bool {
    number <= FREE
}

/// `now` is in seconds since 1970.
pub fn allows(incoming: i64, stored: i64, now: i64) -> bool {
    let risen = (now - TIME_OF_FIRST_CEILING).max(0) / SECONDS_PER_RISE;
    let ceiling = (FIRST_CEILING + risen).min(LAST_CEILING);
    is_ordinary(incoming) || incoming <= stored || incoming <= ceiling.min(stored + LONGEST_STEP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_run_of_uploads_leaves_a_clock_without_room() {
        let now = TIME_OF_FIRST_CEILING + 1000;
        let mut clock = FREE;
        while let Some(step) =
            [LONGEST_STEP, 1].into_iter().find(|step| allows(clock + step, clock, now))
        {
            assert!(!allows(clock + LONGEST_STEP + 1, clock, now));
            clock += step;
        }
        assert_eq!(clock, FIRST_CEILING + 500);
        assert!(allows(clock + 2, clock, now + 4));
        assert!(!allows(i32::MAX.into(), i64::from(i32::MAX) - 1, i64::MAX / 2));
    }
}
