use cloudsync_crdt::Position;
use cloudsync_window::{ResumeCursor, Segments, SourcePosition};

fn segments() -> Segments {
    Segments {
        first_version: 1 << 32,
        split_points: vec![Position::new(3, 7), Position::new(900, 0)],
    }
}

#[test]
fn a_cursor_survives_a_client_that_holds_it_as_bigints() {
    for (item, value_offset) in [(0, 0), (0, (1 << 30) - 1), (5, 9), ((1 << 33) - 1, (1 << 30) - 1)]
    {
        let cursor = ResumeCursor { position: Position::new(4, 2), item, value_offset };
        let sent = i64::try_from(cursor.frag_offset()).unwrap();
        assert_eq!(ResumeCursor::unpack(cursor.position, sent as usize), cursor);
    }
    let in_a_value = ResumeCursor::unpack(Position(1), 1000);
    assert_eq!((in_a_value.item, in_a_value.value_offset), (0, 1000), "as sqlite-sync means it");
}

#[test]
fn each_source_position_has_a_cursor_in_its_segment_that_leads_back_to_it() {
    let segments = segments();
    let sources = [
        (0, 0, 0),
        (1, 0, 0),
        (3, 7, 0),
        (3, 8, 1),
        (900, 0, 1),
        (900, 1, 2),
        ((1 << 32) - 1, Position::MAX_SEQ, 2),
    ];
    for (version, seq, segment) in sources {
        let source = SourcePosition(Position::new(version, seq));
        let cursor = segments.cursor_at(source);
        assert_eq!(cursor.position.version(), segments.first_version + segment);
        assert_eq!(segments.source_at(cursor), source);
    }
    assert_eq!(segments.end().version(), segments.first_version + 3);
}

#[test]
fn a_checkpoint_inside_a_replay_resumes_at_the_start_of_the_next_segment() {
    let segments = segments();
    let after = |segment| {
        segments.source_at(ResumeCursor::at(Position::start_of(segments.first_version + segment)))
    };
    assert_eq!([after(-5), after(0)], [SourcePosition::NOTICE; 2]);
    assert_eq!([after(1).0, after(2).0], [Position::new(3, 8), Position::new(900, 1)]);
}
