//! What the current user's access to a table depends on, besides its rows.
//!
//! Each branch of the policies can have a *question*: the part whose answer can change while a row
//! stays as it is. The columns that it reads are its *arguments*. A row's values in those are passed
//! around packed as an image.
//!
//! A question's id covers its branch's conditions and its arguments, and not its own text. A change to that
//! shows in the answers, and so costs a device only the rows that change hands.
//!
//! - `ask` runs a question on given arguments.
//! - `list` has a question give the arguments for which it can be true.

mod ask;
mod list;

use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;

use cloudsync_crdt::{ColumnId, Image, TableId};
use cloudsync_error::{Result, required};
use cloudsync_pg::policy::{Branch, Branches, PolicyCheck};
use cloudsync_pg::scalar::Kind;
use cloudsync_pg::{AttNum, Attribute, MemoryContext, Privilege, Relation, Snapshot, report};
use sha2::{Digest, Sha256};

pub use self::ask::Reply;
pub use self::list::List;
use super::image::ImageShape;
use super::scope::{ScopeHasher, best_to_file_under};
use super::visibility::Visibility;
use crate::table::{Layout, Located};

/// It depends on a branch's conditions and on its question's arguments, and not on what the question
/// says. A change to that shows in the answers.
pub type QuestionId = u64;

/// The upper half of an id is its table's.
pub fn table_of(question: QuestionId) -> TableId {
    (question >> 32) as TableId
}

/// A longer value is left out of a notice.
const MAX_SELECTOR_VALUE_LEN: usize = 1024;

/// The argument by whose values answers are ordered, and under which the log may have filed the rows.
pub struct Anchor {
    pub number: AttNum,
    /// `None` if it is not synced.
    pub column: Option<ColumnId>,
    pub hasher: ScopeHasher,
}

pub struct Question {
    pub id: QuestionId,
    pub branch: usize,
    pub arguments: ImageShape,
    pub anchor: Option<Anchor>,
    /// The arguments that a device can compare, each by its id in images and its id as a synced column.
    comparable: Vec<(ColumnId, ColumnId)>,
    /// No image has those, so its arguments include the key, and it is asked about the row that has it.
    reads_system_columns: bool,
}

pub struct Questions {
    pub root: Relation,
    pub layout: Rc<Layout>,
    /// `None` if only privileges keep anything from the user.
    pub branches: Option<Branches>,
    pub all: Vec<Question>,
    pub may_read_key: bool,
    pub denied_columns: Vec<ColumnId>,
    /// Of all that decides what the user gets, but for the answers.
    pub digest: u64,
    /// For each branch, once it is needed.
    conditions: RefCell<Vec<Option<PolicyCheck>>>,
}

fn digest_of(text: &str) -> u64 {
    u64::from_be_bytes(*Sha256::digest(text).first_chunk().expect("SHA-256 has 32 bytes"))
}

impl Question {
    fn new(layout: &Layout, attributes: &[Attribute], index: usize, branch: &Branch) -> Self {
        let table = &layout.table;
        let reads_system_columns = branch.arguments.iter().any(|&number| number < 0);
        let mut numbers = branch.arguments.clone();
        if numbers.contains(&0) {
            numbers.extend(attributes.iter().map(|it| it.number));
        } else if reads_system_columns {
            numbers.extend(layout.key.iter().map(|part| part.number));
        }
        let mut read = Vec::<&Attribute>::new();
        for number in numbers {
            let attribute = attributes.iter().find(|it| it.number == number);
            read.extend(attribute.filter(|it| !read.contains(it)));
        }
        let synced =
            |number| layout.key.iter().chain(&layout.columns).find(|it| it.number == number);
        let anchor = best_to_file_under(read.iter().copied()).map(|(attribute, hasher)| Anchor {
            number: attribute.number,
            column: synced(attribute.number).map(|column| column.id),
            hasher,
        });
        let comparable = |attribute: &&Attribute| {
            let column = synced(attribute.number).filter(|column| column.delimiter.is_none())?;
            let hasher = ScopeHasher::new(attribute.type_id, attribute.collation)?;
            // An upload's other spelling of a time is corrected.
            let is_time = matches!(hasher.kind(), Kind::Date | Kind::Timestamp)
                || hasher.kind() == Kind::TimestampTz && !column.codec.spells_as_postgres();
            (hasher.has_one_spelling() || is_time)
                .then(|| (table.id_in_images(&attribute.name), column.id))
        };
        Self {
            id: 0,
            branch: index,
            arguments: ImageShape::new(read.iter().map(|&it| (table.id_in_images(&it.name), it))),
            anchor,
            comparable: read.iter().filter_map(comparable).collect(),
            reads_system_columns,
        }
    }

    /// Replaces what `packed` holds by the row's arguments.
    #[inline]
    pub fn arguments_of(&self, found: Located, packed: &mut Vec<u8>, memory: &MemoryContext) {
        let value_of = |number| found.row.get(found.layout.number_of_root_column(number));
        self.arguments.pack_into(packed, value_of, memory);
    }

    /// Zero if it has no anchor, or if no row can have that value.
    pub fn hash_of_anchor(&self, arguments: &[u8]) -> Result<u64> {
        let Some(anchor) = &self.anchor else { return Ok(0) };
        let memory = MemoryContext::new();
        let values = self.arguments.decode(Image(arguments), &memory)?.unwrap_or_default();
        let value = values.iter().find(|(number, _)| *number == anchor.number);
        Ok(value.map_or(0, |&(_, value)| anchor.hasher.hash(value, &memory)))
    }

    /// Those of the arguments by which a device could find the rows, as an image of synced columns.
    pub fn selector_of(&self, arguments: &[u8]) -> Result<Vec<u8>> {
        let mut values = Image(arguments).values()?;
        values.retain(|(_, value)| value.encoded_len() <= MAX_SELECTOR_VALUE_LEN);
        let as_column = |&(in_images, column): &(ColumnId, ColumnId)| {
            Some((column, values.iter().find(|(id, _)| *id == in_images)?.1))
        };
        Ok(Image::pack(self.comparable.iter().filter_map(as_column)))
    }
}

impl Questions {
    /// `None` if the user reads all of the table. It runs no users' code.
    pub fn of(root: &Relation, layout: &Rc<Layout>) -> Option<Self> {
        let may_read_key = Visibility::may_read_key(root, layout);
        let denied =
            layout.columns.iter().filter(|it| !root.grants_on(it.number, Privilege::Select));
        let denied_columns = Vec::from_iter(denied.filter(|_| may_read_key).map(|it| it.id));
        let passes_any_row = |branch: &Branch| !branch.has_conditions() && !branch.has_question();
        let branches = may_read_key.then(|| Branches::of(root)).flatten();
        let branches = branches.filter(|it| !it.all().iter().any(passes_any_row));
        if may_read_key && denied_columns.is_empty() && branches.is_none() {
            return None;
        }

        let table = &layout.table;
        let attributes = root.attributes();
        let id_of = |it: &Attribute| (it.number, table.id_in_images(&it.name).cast_signed());
        let ids = Vec::from_iter(attributes.iter().map(id_of));
        let mut all = Vec::new();
        let mut texts = Vec::<String>::new();
        for (index, branch) in branches.iter().flat_map(|it| it.all()).enumerate() {
            let mut text = branches.as_ref()?.text_of_conditions(index, &ids);
            if branch.has_question() {
                let question = Question::new(layout, &attributes, index, branch);
                let anchor =
                    question.anchor.as_ref().map(|it| ids.iter().find(|id| id.0 == it.number));
                let arguments = Vec::from_iter(question.arguments.ids());
                _ = write!(text, "\0{arguments:?} {:?}", anchor.flatten().map(|id| id.1));
                let twins = texts.iter().filter(|other| **other == text).count();
                all.push(Question {
                    id: (table.id as u64) << 32 | digest_of(&format!("{twins} {text}")) >> 32,
                    ..question
                });
            }
            texts.push(text);
        }
        texts.sort();
        let has_policies = branches.is_some();
        Some(Self {
            root: root.clone(),
            layout: layout.clone(),
            conditions: RefCell::new(texts.iter().map(|_| None).collect()),
            digest: digest_of(&format!(
                "{may_read_key} {denied_columns:?} {has_policies} {}",
                texts.join("\0\0")
            )),
            branches,
            all,
            may_read_key,
            denied_columns,
        })
    }

    fn each_branch(&self) -> &[Branch] {
        self.branches.as_ref().map_or(&[], Branches::all)
    }

    /// The branches that have no question.
    pub fn plain_branches(&self) -> impl Iterator<Item = usize> {
        let numbered = self.each_branch().iter().enumerate();
        numbered.filter(|(_, branch)| !branch.has_question()).map(|(index, _)| index)
    }

    pub fn has_conditions(&self, branch: usize) -> bool {
        self.each_branch()[branch].has_conditions()
    }

    pub fn is_call_on_one_column(&self, question: &Question) -> bool {
        self.each_branch()[question.branch].is_call && question.arguments.ids().count() == 1
    }

    pub fn has_one_branch(&self) -> bool {
        self.each_branch().len() == 1
    }

    /// Whether policies bind the user, and an image can hold all that they read.
    pub fn can_judge_images(&self) -> bool {
        let mut read = self
            .each_branch()
            .iter()
            .flat_map(|it| it.arguments.iter().chain(&it.read_by_conditions));
        self.branches.is_some() && read.all(|&number| number >= 0)
    }

    #[inline]
    pub fn row_meets_conditions(
        &self,
        branch: usize,
        found: Located,
        snapshot: &Snapshot,
    ) -> Result<bool> {
        let in_row = |column| found.layout.number_of_root_column(column);
        self.run_conditions(branch, snapshot, |check| check.allows(found.row, in_row))
    }

    /// False also if the image lacks a column that they read.
    pub fn image_meets_conditions(
        &self,
        branch: usize,
        image: Image,
        snapshot: &Snapshot,
    ) -> Result<bool> {
        if !self.has_conditions(branch) {
            return Ok(true);
        }
        let memory = MemoryContext::new();
        let values = self.layout.image.decode(image, &memory)?.unwrap_or_default();
        self.run_conditions(branch, snapshot, |check| check.allows_values(&values) == Some(true))
    }

    /// Conditions that raise an error for a row are not met. The whole policy may never reach them.
    #[inline]
    fn run_conditions(
        &self,
        branch: usize,
        snapshot: &Snapshot,
        run: impl FnOnce(&mut PolicyCheck) -> bool,
    ) -> Result<bool> {
        if !self.has_conditions(branch) {
            return Ok(true);
        }
        let started = &mut self.conditions.borrow_mut()[branch];
        if started.is_none() {
            let rule = required(self.branches.as_ref())?.conditions(branch);
            *started = PolicyCheck::start(&self.root, rule, snapshot, || 1.0);
        }
        let check = required(started.as_mut())?;
        if !check.may_fail_for_some_rows() {
            return Ok(run(check));
        }
        match report::subtransaction(|| Ok(run(check))) {
            Err(error) if error.cause().may_come_of_a_value() => Ok(false),
            outcome => outcome,
        }
    }
}
