//! A call's time and memory as the hidden history grows. Draws the plot of `docs/performance.md`.

use cloudsync_bench::{
    ROWS, medians, millis, peak_private_mb, pinned, report, restrict_docs, tenant,
};
use cloudsync_pg_test::{Cluster, Db, Download, project_file};

use crate::read::export_all;

const WINDOW: &str = "max_window_rows => 100000";

fn time_call(db: &Db, limits: &str) -> impl FnMut(usize) -> f64 {
    let mut alice = pinned(db.connect("alice"));
    move |_| millis(|| Download::new(limits).call(&mut alice))
}

/// Each point is millions of changes, and the milliseconds of a bounded call, an unbounded one, and
/// an unbounded one with a scope.
fn plot(points: &[(f64, [f64; 3])]) -> String {
    let (most, slowest) = points
        .last()
        .map_or((1.0, 1.0), |&(millions, times)| (millions, (times[1] / 500.0).ceil() * 500.0));
    let (x, y) = (
        |millions: f64| 70.0 + 400.0 * millions / most,
        |time: f64| 260.0 - 220.0 * time / slowest,
    );
    let text = |x: f64, y: f64, anchor: &str, words: &str| {
        format!("<text x='{x:.0}' y='{y:.0}' text-anchor='{anchor}'>{words}</text>\n")
    };
    let mut svg = "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 310' font-family='sans-serif' font-size='13'>\n\
                   <rect width='640' height='310' fill='white'/>\n<path d='M70 40V260H470' fill='none' stroke='gray'/>\n".to_owned();
    svg += &(text(20.0, 22.0, "start", "Time of one call (ms)")
        + &text(270.0, 300.0, "middle", "Hidden history (millions of changes)"));
    for tick in (0..=5).map(|n| f64::from(n) / 5.0) {
        svg += &text(x(tick * most), 278.0, "middle", &format!("{:.0}", tick * most));
        svg += &text(62.0, y(tick * slowest) + 4.0, "end", &format!("{:.0}", tick * slowest));
    }
    // The two flat lines lie close together, so their labels are moved apart.
    for (series, name, colour, label_shift) in [
        (0, "budget of 100,000", "#1f6fb4", -6.0),
        (1, "unbounded", "#c44e20", 2.0),
        (2, "whole sync with a scope", "#2c8a3d", 8.0),
    ] {
        let line: Vec<_> = points
            .iter()
            .map(|&(millions, times)| format!("{:.1},{:.1}", x(millions), y(times[series])))
            .collect();
        svg += &format!(
            "<polyline points='{}' fill='none' stroke='{colour}' stroke-width='2'/>\n",
            line.join(" ")
        );
        svg += &points.last().map_or(String::new(), |last| {
            text(478.0, y(last.1[series]) + label_shift, "start", name)
        });
    }
    svg + "</svg>\n"
}

pub fn history(cluster: &Cluster) {
    let tenants = [ROWS / 10, ROWS, 4 * ROWS, 10 * ROWS]
        .map(|rows| (rows as f64 * 4e-6, tenant(cluster, rows)));
    tenants.iter().for_each(|(_, db)| restrict_docs(db, "shape = 'tail'"));
    let [_, (_, usual), _, (_, long)] = &tenants;
    report(
        "A window of 100,000 at 10M changes, beside one at 1M",
        "ms",
        medians(time_call(long, WINDOW), time_call(usual, WINDOW)),
        Some(1.2),
    );
    let memory =
        [long, usual].map(|db| peak_private_mb(&mut db.owner(), |conn| _ = export_all(conn, "")));
    report("Peak memory of a full export at 10M changes, beside 1M", "MB", memory, Some(1.2));
    let points = tenants.each_ref().map(|(millions, db)| {
        let [bounded, unbounded] = medians(time_call(db, WINDOW), time_call(db, ""));
        db.owner().run("SELECT cloudsync_set_scope('docs', 'shape')");
        let [scoped, _] = medians(time_call(db, ""), |_| 0.0);
        (*millions, [bounded, unbounded, scoped])
    });
    std::fs::write(project_file("docs/hidden-history.svg"), plot(&points)).unwrap();
}
