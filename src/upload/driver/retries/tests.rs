use super::Attempt::*;
use super::Strategy::*;
use super::*;

/// The strategies that meet these attempts in turn, and the last decision.
fn course(partial: bool, interleaved: bool, attempts: &[Attempt]) -> (Vec<Strategy>, Decision) {
    let mut tried = Vec::new();
    let mut decision = Decision::Try(Batched);
    for &attempt in attempts {
        let Decision::Try(strategy) = decision else { panic!("{decision:?} after {tried:?}") };
        tried.push(strategy);
        decision = strategy.after(attempt, UploadIs { partial, interleaved });
    }
    (tried, decision)
}

#[test]
fn a_lost_race_ends_the_guessing_and_nothing_else() {
    let tried = vec![Batched, Unbatched, Unbatched, ByRow, ByRow];
    let attempts = [LostRace, LostRace, Failed, LostRace, Refused(0)];
    assert_eq!(course(false, true, &attempts), (tried, Decision::Keep));
}

#[test]
fn a_partial_upload_keeps_the_order_that_rejects_the_fewest_rows() {
    let by_edit = ByEdit { refused_by_row: 2 };
    let fewer = course(true, true, &[Failed, Refused(2), Refused(1)]);
    assert_eq!(fewer, (vec![Batched, ByRow, by_edit], Decision::Keep));
    let no_fewer = course(true, true, &[Failed, Refused(2), Refused(2), Refused(2)]);
    assert_eq!(no_fewer, (vec![Batched, ByRow, by_edit, ByRowAgain], Decision::Keep));
    assert_eq!(course(true, false, &[Failed, Refused(2)]).1, Decision::Keep);
    assert_eq!(course(true, true, &[Failed, Failed]).1, Decision::Raise);
}

#[test]
fn all_or_nothing_raises_unless_some_order_rejects_no_row() {
    assert_eq!(course(false, false, &[Failed, Refused(1)]).1, Decision::Raise);
    assert_eq!(course(false, true, &[Failed, Refused(2), Refused(1)]).1, Decision::Raise);
    assert_eq!(course(false, true, &[Failed, Refused(2), Refused(0)]).1, Decision::Keep);
}
