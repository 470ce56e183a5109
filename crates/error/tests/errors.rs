use cloudsync_error::{SqlState, required};

#[test]
fn a_code_packs_as_postgresql_packs_it() {
    assert_eq!(SqlState::ERRCODE_UNIQUE_VIOLATION.pack(), 83_906_754);
    assert_eq!(SqlState::unpack(83_906_754), SqlState::ERRCODE_UNIQUE_VIOLATION);
}

#[test]
fn only_what_a_row_can_cause_is_blamed_on_it() {
    for code in [b"22P02", b"23503", b"42501", b"42804", b"44000", b"54000", b"P0001"] {
        assert!(SqlState(*code).cause().depends_on_the_row(), "{code:?}");
    }
    for code in [b"40001", b"40P01", b"53100", b"55P03", b"57014", b"58030"] {
        assert!(SqlState(*code).cause().is_transient(), "{code:?}");
    }
    for cause in [b"42P01", b"53400", b"55000", b"XX000"].map(|code| SqlState(*code).cause()) {
        assert!(!cause.depends_on_the_row() && !cause.is_transient(), "{cause:?}");
    }
}

#[test]
fn a_broken_invariant_says_where_it_is() {
    let (error, line) = (required::<()>(None).unwrap_err(), line!());
    assert!(error.is(SqlState::ERRCODE_INTERNAL_ERROR));
    assert!(error.to_string().contains(&format!("{}:{line}:", file!())), "{error}");
}
