use super::*;

const UNLIMITED: i32 = -1;

fn varchar(length: i32) -> (Oid, i32) {
    (VARCHAROID, length + MODIFIER_OFFSET)
}

fn numeric(precision: i32, scale: i32) -> (Oid, i32) {
    (NUMERICOID, (precision << 16 | scale & 0x7ff) + MODIFIER_OFFSET)
}

#[test]
fn a_wider_type_changes_no_value() {
    for (from, to) in [
        (varchar(5), varchar(9)),
        (varchar(5), (TEXTOID, UNLIMITED)),
        ((INT8OID, UNLIMITED), (INT2OID, UNLIMITED)),
        ((INT4OID, UNLIMITED), numeric(12, 2)),
        (numeric(9, 2), numeric(5, 3)),
        ((TIMESTAMPOID, UNLIMITED), (TIMESTAMPOID, FULL_TIME_PRECISION)),
    ] {
        assert_eq!(affected_by_cast(from, to, Affected::NotNull), None, "{from:?} to {to:?}");
    }
}

#[test]
fn a_type_that_rounds_or_respells_may_change_any_value() {
    for (from, to) in [
        (numeric(9, 2), numeric(9, 1)),
        ((NUMERICOID, UNLIMITED), numeric(30, 10)),
        ((INT4OID, UNLIMITED), numeric(9, -1)),
        ((TIMESTAMPOID, 3), (TIMESTAMPOID, 0)),
        ((TIMESTAMPOID, UNLIMITED), (TIMESTAMPTZOID, UNLIMITED)),
    ] {
        let affected = affected_by_cast(from, to, Affected::NotNull);
        assert_eq!(affected, Some(Affected::NotNull), "{from:?} to {to:?}");
    }
}

#[test]
fn a_shorter_text_changes_only_those_that_fill_it() {
    for from in [varchar(9), (TEXTOID, UNLIMITED)] {
        assert_eq!(affected_by_cast(from, varchar(5), Affected::All), Some(Affected::OfLength(5)));
    }
}
