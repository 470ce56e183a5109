//! Histories survive storage, merges commute, and block positions stay in order.

use std::collections::BTreeMap;

use cloudsync_crdt::{
    BlockPosition, Clock, Entry, Hint, History, Name, NewEntry, Position, Verdict,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn position(key: &str) -> Option<BlockPosition> {
    BlockPosition::parse(key.as_bytes())
}

#[test]
fn block_positions_are_those_that_devices_pick() {
    for (lower, upper, expected) in [
        ("", "", "a0"),
        ("a0", "", "a1"),
        ("az", "", "b00"),
        ("a0V", "", "a1"),
        ("Zz", "", "a0"),
        ("", "a0V", "a0"),
        ("", "a0", "Zz"),
        ("", "Z0", "Yzz"),
        ("a1", "a3", "a2"),
        ("a0", "a1", "a0V"),
        ("a0V", "a1", "a0l"),
        ("a0", "a0V", "a0G"),
        ("a0z", "a1", "a0zV"),
        ("a0", "a01", "a00V"),
        ("a0V", "a0W1", "a0W"),
    ] {
        assert_eq!(
            Some(BlockPosition::between(position(lower).as_ref(), position(upper).as_ref())),
            position(expected)
        );
    }
}

#[test]
fn the_short_cut_for_a_new_row_gives_the_entry_of_its_history() {
    let (first, hint) = (Position::new(7, 3), Hint { partition: 16384, block: 300, offset: 2 });
    for count in 0..200 {
        let (mut history, columns) = (History::default(), 2..2 + count);
        if count == 0 {
            history.record_new_life();
        }
        columns.clone().for_each(|column| history.record_column(column));
        let planned = history.plan(Some(hint), |_| Ok::<_, ()>(first)).unwrap().add;
        assert_eq!(NewEntry::can_hold(count as usize), count > 0 && planned.len() == 1);
        if NewEntry::can_hold(count as usize) {
            assert_eq!(planned, [NewEntry::of_new_row(columns, first, hint)]);
        }
    }
}

/// One row's part of the log, by slot.
#[derive(Default)]
struct Log {
    entries: BTreeMap<i32, NewEntry>,
    used: usize,
}

impl Log {
    fn load(&self) -> History {
        let mut history = History::default();
        for (&slot, NewEntry { position, packed, .. }) in &self.entries {
            history
                .load(slot, &Entry::parse(*position, &packed.clocks).unwrap(), &packed.texts)
                .unwrap();
        }
        history
    }

    fn save(&mut self, history: &History) {
        let reserve = |count| {
            self.used += count;
            Ok::<_, ()>(Position::start_of(1).plus(self.used - count))
        };
        let plan = history.plan(None, reserve).unwrap();
        let slots: Vec<_> = self.entries.keys().copied().collect();
        plan.replace.iter().for_each(|(index, _)| _ = self.entries.remove(&slots[*index]));
        for entry in plan.replace.into_iter().filter_map(|(_, entry)| entry).chain(plan.add) {
            assert!(self.entries.insert(entry.slot, entry).is_none(), "a slot is used twice");
        }
    }
}

fn contents(history: &History) -> Vec<(Name, Clock)> {
    history
        .clocks_from(&Name::Sentinel)
        .map(|(name, clock)| (name.clone(), clock.clone()))
        .collect()
}

/// Column (0 for the sentinel), version and causal length.
fn incoming() -> impl Strategy<Value = (u32, i64, i64)> {
    (0..4u32, 1..5i64, 1..5i64)
}

fn merge(history: &mut History, (column, version, cl): (u32, i64, i64)) {
    let name = if column == 0 { Name::Sentinel } else { Name::Column(column) };
    if history.judge(&name, version, Some([1; 16]), cl) == Verdict::Wins {
        history.accept(name, Clock::new(version, Some([version as u8; 16])), cl);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_history_reads_back_as_it_was_saved(steps in prop::collection::vec((0..7u8, incoming(), "[ab\n]{0,8}"), 1..30)) {
        let mut log = Log::default();
        for (kind, change, text) in steps {
            let mut history = log.load();
            match kind {
                0 => history.record_column(change.0 + 1),
                1 => history.record_delete(),
                2 => history.record_new_life(),
                3 => history.resend(),
                4 => history.retain(|name| name.column() != Some(change.0)),
                5 => merge(&mut history, change),
                _ => {
                    history.record_blocks(9, Some(&text), "\n").unwrap();
                    prop_assert_eq!(history.block_text(9, "\n"), Some(text.into_bytes()));
                }
            }
            log.save(&history);
            prop_assert_eq!(contents(&log.load()), contents(&history));
            prop_assert!(log.entries.is_empty() || (log.entries.contains_key(&0) && log.load().cl() == history.cl()));
        }
    }

    #[test]
    fn order_and_repetition_do_not_change_a_merge(
        (changes, shuffled) in prop::collection::vec(incoming(), 1..12).prop_flat_map(|all| (Just(all.clone()), Just(all.repeat(2)).prop_shuffle())),
    ) {
        let [a, b] = [changes, shuffled].map(|changes| {
            let mut history = History::default();
            changes.into_iter().for_each(|change| merge(&mut history, change));
            // What an earlier life left behind is kept at version 0, and counts for nothing.
            let mut clocks = contents(&history);
            clocks.retain(|(name, clock)| *name != Name::Sentinel && clock.version > 0);
            (history.cl(), clocks)
        });
        prop_assert_eq!(a, b);
    }

    #[test]
    fn a_new_position_is_valid_and_inside_its_gap(
        start in prop::sample::select(vec!["a0", "Zz", "A000000000000000000000000001", "A00000000000000000000000001", "zzzzzzzzzzzzzzzzzzzzzzzzzzz"]),
        gaps in prop::collection::vec(any::<prop::sample::Index>(), 1..60),
    ) {
        let mut positions = vec![position(start).unwrap()];
        for gap in gaps {
            let at = gap.index(positions.len() + 1);
            let new = BlockPosition::between(at.checked_sub(1).map(|before| &positions[before]), positions.get(at));
            prop_assert!(BlockPosition::parse(new.as_bytes()).is_some());
            positions.insert(at, new);
            prop_assert!(positions.is_sorted_by(|a, b| a < b));
        }
    }
}
