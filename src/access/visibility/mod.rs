//! What the current user could `SELECT` of a synced table.

pub mod image_check;

pub use self::image_check::ImageCheck;
use cloudsync_crdt::Image;
use cloudsync_error::Result;
use cloudsync_pg::policy::{PolicyCheck, Rule};
use cloudsync_pg::{Privilege, Relation, Snapshot};

use crate::table::{Column, Layout, Located};

pub struct Visibility {
    /// Whether the user may read each of the layout's columns.
    pub columns: Vec<bool>,
    pub policies: Option<PolicyCheck>,
    images: ImageCheck,
}

impl Visibility {
    /// Returns `None` if the user may not read the table's key. Only the root's grants and policies
    /// count, as in a query on the root.
    pub fn of(
        root: &Relation,
        layout: &Layout,
        snapshot: &Snapshot,
        expected_rows: impl FnOnce() -> f64,
    ) -> Option<Self> {
        if !Self::may_read_key(root, layout) {
            return None;
        }
        let whole_table = root.grants(Privilege::Select);
        let may_read =
            |column: &Column| whole_table || root.grants_on(column.number, Privilege::Select);
        Some(Self {
            columns: layout.columns.iter().map(may_read).collect(),
            policies: PolicyCheck::start(root, Rule::Policies, snapshot, expected_rows),
            images: ImageCheck::default(),
        })
    }

    /// Without that, the user gets no change of the table at all.
    pub fn may_read_key(root: &Relation, layout: &Layout) -> bool {
        root.may_use_schema()
            && layout.key.iter().all(|part| root.grants_on(part.number, Privilege::Select))
    }

    /// The rows to expect of a table in a call that may read very many.
    pub fn rows_in_large_window(leaves: &[Relation]) -> f64 {
        leaves.iter().filter_map(Relation::estimated_rows).sum::<f64>().max(100_000.0)
    }

    /// Whether the table's policies let the user see the row.
    #[inline]
    pub fn shows(&mut self, found: Located) -> bool {
        let in_row = |column| found.layout.number_of_root_column(column);
        self.policies.as_mut().is_none_or(|policies| policies.allows(found.row, in_row))
    }

    /// The same for a row's old values. `None` if they lack a column that the policies read.
    pub fn shows_image(
        &mut self,
        layout: &Layout,
        image: Image,
        snapshot: &Snapshot,
    ) -> Result<Option<bool>> {
        let Some(policies) = &mut self.policies else { return Ok(Some(true)) };
        self.images.passes(image, &layout.image, policies, snapshot)
    }
}
