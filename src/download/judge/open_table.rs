//! A table whose policies have been planned for a reader, and how they judge the old values of its rows.

use std::rc::Rc;

use cloudsync_crdt::{Control, Entry, Image};
use cloudsync_error::Result;
use cloudsync_pg::Snapshot;

use super::findings::Findings;
use super::freshness::Halt;
use super::names::Names;
use crate::access::question::Questions;
use crate::access::visibility::Visibility;
use crate::table::{Layout, RowFinder};

pub(super) struct OpenTable<'s> {
    pub visibility: Visibility,
    pub finder: RowFinder<'s>,
    pub layout: Rc<Layout>,
    pub names: Names,
    /// `None` unless the reader is a device that does not read all of this tracked table.
    pub questions: Option<Rc<Questions>>,
}

/// What the image of a delete or a move-out means to the reader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    Hidden,
    Shown,
    /// It is hidden now, by a loss that the device has yet to hear of.
    Lost,
    /// It lacks a column that the policies read, and no recheck makes up for that.
    Unknown,
}

impl OpenTable<'_> {
    pub fn judge_image(
        &mut self,
        image: Image,
        version: i64,
        findings: Option<&mut Findings>,
        snapshot: &Snapshot,
    ) -> Result<Departure, Halt> {
        // Images go when tracking ends, so a snapshot that has one is older than the catalog.
        if !self.layout.table.is_tracked() {
            return Err(Halt::StaleSnapshot);
        }
        let compared = self.questions.as_deref().filter(|it| it.branches.is_some()).zip(findings);
        if compared.as_ref().is_some_and(|(_, findings)| findings.is_before_its_time(version)) {
            return Ok(Departure::Hidden);
        }
        Ok(match (self.visibility.shows_image(&self.layout, image, snapshot)?, compared) {
            (Some(true), _) => Departure::Shown,
            (Some(false), None) => Departure::Hidden,
            (Some(false), Some((questions, findings))) => {
                let is_lost = findings.compare_hidden_image(questions, image, version, snapshot)?;
                if is_lost { Departure::Lost } else { Departure::Hidden }
            }
            (None, Some((questions, findings)))
                if findings.has_notices && questions.can_judge_images() =>
            {
                Departure::Hidden
            }
            (None, _) => Departure::Unknown,
        })
    }

    pub fn shows_tombstone(
        &mut self,
        entry: &Entry,
        findings: Option<&mut Findings>,
        snapshot: &Snapshot,
    ) -> Result<bool, Halt> {
        let image = match entry.control.map(Control::parse).transpose()? {
            Some(Control::Deleted(image)) => image,
            Some(_) => return Ok(false),
            None if self.layout.table.is_tracked() => Image::EMPTY,
            None => return Ok(true),
        };
        // A device with notices withdraws the rows that it has lost.
        let keeps_lost_rows = findings.as_ref().is_some_and(|findings| !findings.has_notices);
        Ok(match self.judge_image(image, entry.position.version(), findings, snapshot)? {
            Departure::Shown | Departure::Unknown => true,
            Departure::Lost => keeps_lost_rows,
            Departure::Hidden => false,
        })
    }
}
