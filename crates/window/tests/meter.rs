//! How the limits combine.

use cloudsync_window::{Accountant, Limit, LimitKind, Limits, Meter, StopReason};

#[test]
fn earlier_calls_count_against_the_window_but_not_against_the_call() {
    let mut meter = Meter::start(Limits { rows: Some(10), resume_rows: 7, ..Default::default() });
    meter.charge(2);
    assert_eq!((meter.window_room(), meter.call_room(), meter.pause()), (Some(1), 8, None));
    meter.charge(8);
    assert_eq!((meter.window_room(), meter.pause()), (Some(0), Some(StopReason::Rows)));
}

#[test]
fn the_default_budget_never_pauses_and_the_ceiling_does() {
    let mut meter =
        Meter::start(Limits { default_rows: Some(5), ceiling: Some(9), ..Default::default() });
    meter.charge(8);
    assert_eq!((meter.window_room(), meter.pause()), (Some(0), None));
    meter.charge(1);
    assert_eq!(meter.pause(), Some(StopReason::Rows));
}

#[test]
fn time_stops_nothing_before_the_first_change() {
    let mut meter =
        Meter::start(Limits { time: Some(std::time::Duration::ZERO), ..Default::default() });
    assert_eq!((meter.cap(0), meter.pause()), (None, None));
    meter.charge(1);
    assert_eq!((meter.cap(0), meter.pause()), (Some(StopReason::Time), Some(StopReason::Time)));
}

#[test]
fn the_lowest_limit_refuses_and_is_named() {
    let limit = Limit::lowest([(Some(5), "argument"), (None, "unset"), (Some(3), "ceiling")]);
    let mut accountant = Accountant::new("scan", limit, None);
    assert_eq!(accountant.charge(3, u64::MAX), Ok(()));
    let error = accountant.charge(1, 1).unwrap_err();
    assert_eq!((error.kind, error.limit.source, error.observed), (LimitKind::Rows, "ceiling", 4));
}
