//! Asks a membership's condition, as the current user, about an image of one of its rows.

use std::rc::Rc;

use cloudsync_crdt::{Image, MembershipId, TableId};
use cloudsync_error::required;
use cloudsync_pg::policy::{PolicyCheck, Rule};
use cloudsync_pg::{Lock, Relation};

use super::freshness::Halt;
use super::reader::{OpenMembership, Reader};
use crate::access::record::membership::BoundMembership;
use crate::access::visibility::{ImageCheck, Visibility};
use crate::catalog::Membership;
use crate::table::Layout;

/// What a membership's image means to the reader.
pub enum Member {
    Yes(Rc<BoundMembership>),
    No,
    /// The image can no longer be read.
    Unknown,
}

impl Reader<'_> {
    pub fn is_member(&mut self, id: MembershipId, image: Image) -> Result<Member, Halt> {
        if !self.memberships.contains_key(&id) {
            let opened = self.unless_it_waits(|reader| reader.open_membership(id))?;
            self.memberships.insert(id, opened);
        }
        let Some(Some(open)) = self.memberships.get_mut(&id) else { return Ok(Member::No) };
        let OpenMembership { bound, condition, images } = open;
        let rule = Rule::Condition(&bound.condition);
        Ok(match images.passes(image, &bound.image, condition, rule, self.policy_snapshot)? {
            Some(true) => Member::Yes(bound.clone()),
            Some(false) => Member::No,
            None => Member::Unknown,
        })
    }

    fn open_membership(&mut self, id: MembershipId) -> Result<Option<OpenMembership>, Halt> {
        // A membership's entries go with it, so the catalog and the snapshot differ in age.
        let declared = self.catalog.membership(id).ok_or(Halt::StaleSnapshot)?;
        let Some((table, bound)) = self.lock_membership(declared)? else { return Ok(None) };
        let rule = Rule::Condition(&bound.condition);
        let condition = required(PolicyCheck::start(&table, rule, self.policy_snapshot, || 100.0))?;
        if self.freshness.is_too_old_for(&table, Some(condition.dependencies())) {
            return Err(Halt::StaleSnapshot);
        }
        Ok(Some(OpenMembership { bound, condition, images: ImageCheck::default() }))
    }

    /// `None` if it opens nothing to the user. A role that may read none of its scope's tables may well
    /// lack the privileges that the condition needs. And where no policy binds a role, as none binds a
    /// superuser, the condition must not run with its rights either.
    pub fn lock_membership(
        &mut self,
        declared: &Membership,
    ) -> Result<Option<(Relation, Rc<BoundMembership>)>, Halt> {
        if !self.reads_under_policies(declared)? {
            return Ok(None);
        }
        let Some(table) = Relation::try_open(declared.relation, Lock::AccessShare) else {
            return if self.is_catalog_stale()? { Err(Halt::StaleSnapshot) } else { Ok(None) };
        };
        if self.is_catalog_stale()? {
            return Err(Halt::StaleSnapshot);
        }
        let bound = BoundMembership::of(declared, &table)?;
        Ok(Some((table, bound)))
    }

    fn reads_under_policies(&mut self, declared: &Membership) -> Result<bool, Halt> {
        for (table, ..) in self.catalog.scopes_named(&declared.scope) {
            if let Some((root, layout)) = self.lock_layout(table.id)?
                && Visibility::may_read_key(&root, &layout)
                && root.applies_policies()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn lock_layout(&mut self, id: TableId) -> Result<Option<(Relation, Rc<Layout>)>, Halt> {
        let Some(root) = self.lock_root(id)? else { return Ok(None) };
        if self.is_catalog_stale()? {
            return Err(Halt::StaleSnapshot);
        }
        let layout = Layout::of_synced(&root)?;
        Ok(Some((root, layout)))
    }
}
