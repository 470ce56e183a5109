//! Notes come back as they were packed, and damaged ones are errors.

use cloudsync_crdt::{
    AccessReplay, Control, ControlKind, DevicePosition, Image, LogKey, Position, Recheck,
    RecheckReason,
};
use cloudsync_wire::Value;

fn one_of_each(image: Image) -> Vec<Control> {
    let position = Position::new(7, 3);
    let acknowledged = DevicePosition(position.0);
    let mut control = vec![
        Control::Deleted(image),
        Control::NeverHad,
        Control::MoveOut { row: b"row", image, was_deleted: false },
        Control::MoveOut { row: b"row", image, was_deleted: true },
        Control::OfMembership,
        Control::Refusal { acknowledged },
        Control::Unseen { acknowledged, row: b"row", sent_key: b"key", may_differ: false },
        Control::Unseen { acknowledged, row: b"row", sent_key: b"key", may_differ: true },
    ];
    for reason in [
        RecheckReason::Access(AccessReplay {
            device: b"device",
            batch: 300,
            from: position,
            rest: None,
        }),
        RecheckReason::Access(AccessReplay {
            device: b"device",
            batch: 1,
            from: Position(0),
            rest: Some(position),
        }),
        RecheckReason::Order { table: None, subject: None },
        RecheckReason::Order { table: Some(2), subject: Some(b"") },
    ] {
        let split_points = vec![position, Position::end_of(Position::MAX_VERSION)];
        control.push(Control::Recheck(Recheck { reason, split_points }));
    }
    control
}

#[test]
fn all_control_data_survives_packing() {
    let values = vec![(1, Value::Null), (200, Value::Text(b"team")), (3, Value::Integer(-1))];
    let image = Image::pack(values.clone());
    assert_eq!(Image(&image).values().unwrap(), values);
    for control in one_of_each(Image(&image)) {
        assert_eq!(Control::parse(&control.pack()).unwrap(), control);
    }
}

#[test]
fn control_data_that_is_cut_short_is_never_taken_for_the_whole() {
    for control in one_of_each(Image(b"some bytes")) {
        let packed = control.pack();
        for len in 0..packed.len() {
            assert_ne!(Control::parse(&packed[..len]).ok().as_ref(), Some(&control));
        }
    }
    assert!(Control::parse(&[99, 0, 0, 0]).is_err());
}

#[test]
fn move_outs_lie_outside_the_keys_of_their_tables_rows() {
    let key = LogKey::of_control_entry(5, ControlKind::MoveOut, &[], b"anything");
    let (after, before) = LogKey::control_bounds(5, ControlKind::MoveOut, &[]);
    assert!(after.as_bytes() < key.as_bytes() && key.as_bytes() < before.as_bytes());
    assert!(key.as_bytes() > LogKey::table_bounds(5).1.as_bytes());
}
