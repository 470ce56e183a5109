//! Notes come back as they were packed, and damaged ones are errors.

use cloudsync_crdt::{Image, LogKey, Note, NoteKind, Position, Reason, Recheck};
use cloudsync_wire::Value;

fn one_of_each(image: Image) -> Vec<Note> {
    let mark = Position::new(7, 3);
    let mut notes = vec![
        Note::Deleted(image),
        Note::NeverHad,
        Note::Departure { row: b"row", image, was_deleted: false },
        Note::Departure { row: b"row", image, was_deleted: true },
        Note::Resignation { membership: 3, image, row: b"row" },
        Note::Refusal { mark },
        Note::Unseen { mark, row: b"row", sent_key: b"key" },
    ];
    for reason in [
        Reason::Membership { id: 300, image, withdraws: false },
        Reason::Membership { id: 300, image, withdraws: true },
        Reason::Order { table: None, subject: None },
        Reason::Order { table: Some(2), subject: Some(b"") },
    ] {
        let dividers = vec![mark, Position::end_of(Position::MAX_VERSION)];
        notes.push(Note::Recheck(Recheck { reason, dividers }));
    }
    notes
}

#[test]
fn every_note_survives_packing() {
    let values = vec![(1, Value::Null), (200, Value::Text(b"team")), (3, Value::Integer(-1))];
    let image = Image::pack(values.clone());
    assert_eq!(Image(&image).values().unwrap(), values);
    for note in one_of_each(Image(&image)) {
        assert_eq!(Note::parse(&note.pack()).unwrap(), note);
    }
}

#[test]
fn a_note_that_is_cut_short_is_never_taken_for_the_whole() {
    for note in one_of_each(Image(b"some bytes")) {
        let packed = note.pack();
        for len in 0..packed.len() {
            assert_ne!(Note::parse(&packed[..len]).ok().as_ref(), Some(&note));
        }
    }
    assert!(Note::parse(&[99, 0, 0, 0]).is_err());
}

#[test]
fn departures_lie_outside_the_keys_of_their_tables_rows() {
    let key = LogKey::of_note(5, NoteKind::Departure, &[], b"anything");
    let (after, before) = LogKey::note_bounds(5, NoteKind::Departure, &[]);
    assert!(after.as_bytes() < key.as_bytes() && key.as_bytes() < before.as_bytes());
    assert!(key.as_bytes() > LogKey::table_bounds(5).1.as_bytes());
}
