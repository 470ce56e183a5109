//! Who may see which rows, and how a device follows when that changes. `docs/access.md` describes it
//! from outside.
//!
//! - `declare` takes an owner's declarations.
//! - `record` logs what may have changed somebody's access.
//! - `visibility` asks the policies about a row or an image.
//! - `image` says which old values of a row are kept for that.
//! - `scope` computes the column values that a role's policies are confined to.
//!
//! A download serves what `record` has logged, in `download::judge` and `download::replay`.

pub mod declare;
pub mod image;
pub mod record;
pub mod scope;
pub mod visibility;
