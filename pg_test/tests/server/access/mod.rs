//! Who holds which rows.

mod ddl;
mod devices;
mod generated_columns;
mod leaks;
mod oracle;
mod pending_rows;
mod policy_report;
mod privileges;
mod records;
mod replays;
mod resend;
mod visibility;
mod withdrawals;
