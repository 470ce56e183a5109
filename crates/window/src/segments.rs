//! Where a replay's changes stand among the versions.
//!
//! A replay sends a part of the older log again. The versions just before its recheck's entry have no
//! entries, and each stands for one segment of the older log. So a window can end inside a replay as it
//! can between any two versions.

use cloudsync_crdt::Position;

use crate::ResumeCursor;

/// Where a replayed change is in the older log. It goes out under its segment's version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourcePosition(pub Position);

impl SourcePosition {
    /// That of the replay's first notice. Its notices come before all changes.
    pub const NOTICE: Self = Self(Position(0));

    pub fn next(self) -> Self {
        Self(self.0.plus(1))
    }
}

/// A cursor holds a source position as its `seq`, which takes the upper bits, and its item.
const SOURCE_BITS_IN_ITEM: u32 = 33;

#[derive(Clone)]
pub struct Segments {
    pub first_version: i64,
    /// The last source position of each segment but the last, in ascending order.
    pub split_points: Vec<Position>,
}

impl Segments {
    /// Where the older log ends, and the replay's notice goes out.
    pub fn start(&self) -> Position {
        Position::start_of(self.first_version)
    }

    /// The position of the recheck's entry.
    pub fn end(&self) -> Position {
        Position::start_of(self.first_version + self.split_points.len() as i64 + 1)
    }

    pub fn version_of(&self, source: SourcePosition) -> i64 {
        self.first_version + self.split_points.partition_point(|&it| it < source.0) as i64
    }

    /// Where a version's segment starts, and so where the one before ends.
    pub fn first_in(&self, version: i64) -> SourcePosition {
        match usize::try_from(version - self.first_version - 1) {
            Ok(earlier) => {
                SourcePosition(self.split_points.get(earlier).map_or(self.start(), |it| it.plus(1)))
            }
            Err(_) => SourcePosition::NOTICE,
        }
    }

    pub fn cursor_at(&self, source: SourcePosition) -> ResumeCursor {
        let SourcePosition(Position(bits)) = source;
        let position = Position::new(self.version_of(source), bits >> SOURCE_BITS_IN_ITEM);
        ResumeCursor::at_item(position, (bits % (1 << SOURCE_BITS_IN_ITEM)) as usize)
    }

    /// Where a call goes on from that cursor, which a client may have made up.
    pub fn source_at(&self, ResumeCursor { position, item, .. }: ResumeCursor) -> SourcePosition {
        if position < self.start() {
            return SourcePosition::NOTICE;
        }
        let source = SourcePosition(Position(position.seq() << SOURCE_BITS_IN_ITEM | item as i64));
        source.max(self.first_in(position.version()))
    }
}
