//! Asks policies about images.
//!
//! A row that makes them raise an error can be mended, and an image cannot. It would stop every
//! download for ever, with a message that may quote a hidden value. So such an image does not pass.

use std::collections::HashMap;

use cloudsync_crdt::Image;
use cloudsync_error::Result;
use cloudsync_pg::policy::{PolicyCheck, Rule};
use cloudsync_pg::{MemoryContext, Snapshot, report};

use crate::access::image::ImageShape;

const MAX_REMEMBERED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct ImageCheck {
    /// Catching an error takes a subtransaction with a plan of its own, which equal images can share.
    answers: HashMap<Vec<u8>, Option<bool>>,
    remembered_bytes: usize,
}

impl ImageCheck {
    /// `check` has been started with that snapshot. `None` if the image lacks a column that it reads.
    pub fn passes(
        &mut self,
        image: Image,
        shape: &ImageShape,
        check: &mut PolicyCheck,
        snapshot: &Snapshot,
    ) -> Result<Option<bool>> {
        if let Some(&answer) = self.answers.get(image.0) {
            return Ok(answer);
        }
        let memory = MemoryContext::new();
        let Some(values) = shape.decode(image, &memory)? else { return Ok(Some(false)) };
        if !check.may_fail_for_some_rows() {
            return Ok(check.allows_values(&values));
        }
        let outcome = report::subtransaction(|| {
            let own_check = PolicyCheck::start(check.table(), Rule::Policies, snapshot, || 1.0);
            Ok(own_check.map_or(Some(true), |mut check| check.allows_values(&values)))
        });
        let answer = match outcome {
            Err(error) if error.cause().may_come_of_a_value() => Some(false),
            outcome => outcome?,
        };
        self.remembered_bytes += image.0.len() + size_of::<Vec<u8>>();
        if self.remembered_bytes > MAX_REMEMBERED_BYTES {
            *self = Self::default();
        } else {
            self.answers.insert(image.0.to_vec(), answer);
        }
        Ok(answer)
    }
}
