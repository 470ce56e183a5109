//! What each kind of write does to a history, without a server.

use cloudsync_crdt::transition::{
    BlockText, Cause, Cell, Effect, Filtered, NewRow, OldRow, Readers, Transition,
};
use cloudsync_crdt::{Entry, History, Name, NewEntry, Position};

/// The stored entries of one row, whose columns are `a` and `b`.
#[derive(Default)]
struct Log {
    entries: Vec<NewEntry>,
    version: i64,
}

impl Log {
    fn history(&self) -> History {
        let mut history = History::default();
        for NewEntry { slot, position, packed } in &self.entries {
            history
                .load(*slot, &Entry::parse(*position, &packed.clocks).unwrap(), &packed.texts)
                .unwrap();
        }
        history
    }

    /// Returns what a peer that is up to date is sent, as `name:version` in order.
    fn write(&mut self, cause: Cause, old: Option<Filtered>, new: Option<NewRow>) -> String {
        let mut history = self.history();
        let old = old.map(|filtered| OldRow { filtered });
        Transition { cause, old, new, spelling: None }.apply_to(&mut history).unwrap();
        self.version += 1;
        let plan = history.plan(None, |_| Ok::<_, ()>(Position::start_of(self.version))).unwrap();

        let mut sent = Vec::new();
        for added in &plan.add {
            for clock in Entry::parse(added.position, &added.packed.clocks).unwrap().clocks() {
                let clock = clock.unwrap();
                let name = match clock.target {
                    cloudsync_crdt::Target::Sentinel => "life",
                    cloudsync_crdt::Target::Column(id) => ["a", "b"][id as usize - 1],
                    cloudsync_crdt::Target::WholeText(_) => "whole",
                    cloudsync_crdt::Target::Block(_, position) => str::from_utf8(position).unwrap(),
                };
                sent.push(format!("{name}:{}", clock.version));
            }
        }
        let mut entries: Vec<_> = self.entries.drain(..).map(Some).collect();
        for (index, replacement) in plan.replace {
            entries[index] = replacement;
        }
        self.entries = entries.into_iter().flatten().chain(plan.add).collect();
        sent.join(" ")
    }

    fn with_row() -> Self {
        let mut log = Self::default();
        assert_eq!(log.write(Cause::Statement, None, row(INSIDE, [CHANGED, CHANGED])), "a:1 b:1");
        log
    }
}

const INSIDE: Filtered = Filtered::Inside;
const OUTSIDE: Filtered = Filtered::Outside;
const CHANGED: Effect = Effect::Changed;
const SAME: Effect = Effect::None;

fn row(filtered: Filtered, effects: [Effect; 2]) -> Option<NewRow<'static>> {
    let cells = (1..).zip(effects).map(|(column, effect)| Cell { column, effect, blocks: None });
    Some(NewRow { filtered, readers: Readers::Same, uploader: None, cells: cells.collect() })
}

#[test]
fn statements_step_the_clocks_as_a_device_does() {
    let mut log = Log::with_row();
    assert_eq!(log.write(Cause::Statement, Some(INSIDE), row(INSIDE, [SAME, CHANGED])), "b:3");
    assert_eq!(log.write(Cause::Statement, Some(INSIDE), None), "life:2");
    assert_eq!(
        log.write(Cause::Statement, None, row(INSIDE, [CHANGED, CHANGED])),
        "life:3 a:1 b:1"
    );
    let moved_here = row(INSIDE, [SAME, CHANGED]);
    assert_eq!(Log::default().write(Cause::KeyChange, Some(INSIDE), moved_here), "a:1 life:1 b:3");
}

#[test]
fn only_a_delete_that_was_seen_leaves_a_tombstone_for_an_unknown_row() {
    assert_eq!(Log::default().write(Cause::Statement, Some(INSIDE), None), "life:2");
    assert_eq!(Log::default().write(Cause::Backfill, None, None), "");
    assert_eq!(Log::with_row().write(Cause::Backfill, None, None), "life:2");
    assert_eq!(Log::with_row().write(Cause::Statement, Some(OUTSIDE), None), "");
}

#[test]
fn new_readers_get_the_whole_row_under_its_clocks() {
    for cause in [Cause::Statement, Cause::Upload] {
        let new =
            row(INSIDE, [CHANGED, SAME]).map(|new| NewRow { readers: Readers::MayDiffer, ..new });
        assert_eq!(Log::with_row().write(cause, Some(INSIDE), new), "b:1 a:3");
    }
    assert_eq!(Log::with_row().write(Cause::Resend, None, row(INSIDE, [SAME, SAME])), "a:1 b:1");
}

#[test]
fn a_write_outside_the_filter_is_held_back_until_the_row_returns() {
    for cause in [Cause::Statement, Cause::Backfill, Cause::Upload] {
        let mut log = Log::with_row();
        assert_eq!(log.write(Cause::Statement, Some(INSIDE), row(OUTSIDE, [CHANGED, SAME])), "");
        assert!(log.history().clock(&Name::Column(1)).unwrap().withheld);
        assert_eq!(log.write(cause, Some(OUTSIDE), row(INSIDE, [SAME, SAME])), "b:1 a:3");
    }
}

#[test]
fn an_upload_records_defaults_so_that_they_lose_to_any_write() {
    let defaulted = || row(INSIDE, [SAME, Effect::Defaulted]);
    assert_eq!(Log::default().write(Cause::Upload, None, defaulted()), "b:0");
    assert_eq!(Log::default().write(Cause::UploadWhileDisabled, None, defaulted()), "");
}

#[test]
fn a_backfill_records_only_what_the_log_lacks() {
    let mut log = Log::with_row();
    assert_eq!(log.write(Cause::Backfill, None, row(INSIDE, [SAME, SAME])), "");
    assert_eq!(log.write(Cause::Rekeying, None, row(INSIDE, [SAME, SAME])), "a:3 b:3");
    let mut with_blocks = row(INSIDE, [SAME, SAME]).unwrap();
    with_blocks.cells[1].blocks = Some(BlockText { text: Some("x\ny"), delimiter: "\n" });
    assert_eq!(log.write(Cause::Backfill, None, Some(with_blocks.clone())), "a0:1 a1:1");
    assert_eq!(log.write(Cause::Backfill, None, Some(with_blocks)), "");
}
