//! Runs a question on given arguments, with the caller's rights.

use cloudsync_crdt::Image;
use cloudsync_error::{Result, required};
use cloudsync_pg::policy::{Dependencies, PolicyCheck};
use cloudsync_pg::{Lock, MemoryContext, ScanSnapshot, Snapshot, report};

use super::{Question, Questions};
use crate::table::RowFinder;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    True,
    False,
    /// It has raised an error for these arguments. The whole policy may never have reached it.
    Failed,
    /// The caller cannot read them back, as for the name in a `regclass`. Only a row can be asked about.
    Unknown,
}

impl Questions {
    /// Replies for each of `arguments` in turn, for at least one, and for no more once `must_stop`.
    /// They hold only if the snapshot is not too old for the dependencies.
    pub fn ask(
        &self,
        question: &Question,
        arguments: &[&[u8]],
        snapshot: &Snapshot,
        must_stop: impl Fn() -> bool,
    ) -> Result<(Vec<Reply>, Dependencies)> {
        let rule = required(self.branches.as_ref())?.question(question.branch);
        let mut replies = Vec::new();
        let mut dependencies = Dependencies::default();
        let goes_on = |done: usize| done < arguments.len() && (done == 0 || !must_stop());
        // An error ends the subtransaction and its plan, so the rest need new ones.
        while goes_on(replies.len()) {
            let mut has_started = false;
            let outcome = report::subtransaction(|| {
                let left = (arguments.len() - replies.len()) as f64;
                let mut check = required(PolicyCheck::start(&self.root, rule, snapshot, || left))?;
                dependencies = check.dependencies().clone();
                has_started = true;
                while goes_on(replies.len()) {
                    cloudsync_pg::check_for_interrupts();
                    replies.push(
                        match self.run(question, &mut check, arguments[replies.len()], snapshot)? {
                            Some(true) => Reply::True,
                            Some(false) => Reply::False,
                            None => Reply::Unknown,
                        },
                    );
                }
                Ok(())
            });
            match outcome {
                Err(error) if has_started && error.cause().may_come_of_a_value() => {
                    replies.push(Reply::Failed);
                }
                outcome => outcome?,
            }
        }
        Ok((replies, dependencies))
    }

    fn run(
        &self,
        question: &Question,
        check: &mut PolicyCheck,
        arguments: &[u8],
        snapshot: &Snapshot,
    ) -> Result<Option<bool>> {
        let memory = MemoryContext::new();
        let Some(values) = question.arguments.decode(Image(arguments), &memory)? else {
            return Ok(None);
        };
        if !question.reads_system_columns {
            return Ok(Some(check.allows_values(&values) == Some(true)));
        }
        let value_of = |number| {
            values.iter().find(|(it, value)| *it == number && !value.is_null()).map(|it| it.1)
        };
        let key: Option<Vec<_>> =
            self.layout.key.iter().map(|part| value_of(part.number)).collect();
        let mut finder = RowFinder::new(&self.root, Lock::AccessShare, ScanSnapshot::Of(snapshot))?;
        let Some(found) = key.and_then(|key| finder.by_key(&key)) else { return Ok(Some(false)) };
        let mut present = Vec::new();
        question.arguments_of(found, &mut present, &memory);
        Ok(Some(
            present == arguments
                && check.allows(found.row, |column| found.layout.number_of_root_column(column)),
        ))
    }
}
