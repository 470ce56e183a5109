//! Who may see which rows, and how a device follows when that changes. `docs/access.md` describes it
//! from outside.
//!
//! - `declare` derives scopes and images from the policies, and takes an owner's declarations.
//! - `control` logs old values, and rechecks.
//! - `question` splits a role's policies into questions, and finds their answers.
//! - `visibility` asks the policies about a row or an image.
//! - `image` says which old values of a row are kept for that.
//! - `membership` finds what an owner has declared a table to list.
//! - `scope` computes the column values that a role's policies are confined to.
//!
//! `device::record` keeps a device's answers, and `download::compare` compares them with the present ones.

pub mod control;
pub mod declare;
pub mod image;
pub mod membership;
pub mod question;
pub mod scope;
pub mod visibility;
