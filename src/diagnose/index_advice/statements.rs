//! Turns the scans that were seen into advice.

use super::scans::SeqScan;

#[derive(Default)]
pub struct Advice {
    /// The tables that are read from end to end, in the order of their names.
    pub scanned_tables: Vec<String>,
    /// The `CREATE INDEX` statements that would replace those scans.
    pub statements: Vec<String>,
}

impl Advice {
    pub fn for_scans(mut scans: Vec<SeqScan>) -> Self {
        scans.sort_by(|a, b| a.table.cmp(&b.table).then(a.index.len().cmp(&b.index.len())));
        let mut advice = Self::default();
        for scan in &scans {
            advice.scanned_tables.push(scan.table.clone());
        }
        advice.scanned_tables.dedup();
        for wanted in share_indexes(scans) {
            let keys = wanted.index.join(", ");
            advice.statements.push(format!("CREATE INDEX ON {} ({keys})", wanted.table));
        }
        advice
    }
}

/// One index serves two scans if it starts with the keys of the scan that needs fewer. So a table's
/// scans must come with the fewest keys first, and each extends an earlier index where it can.
fn share_indexes(scans: Vec<SeqScan>) -> Vec<SeqScan> {
    let mut wanted: Vec<SeqScan> = Vec::new();
    for mut scan in scans {
        if scan.index.is_empty() {
            continue;
        }
        match wanted.iter_mut().find(|shorter| can_extend(shorter, &scan)) {
            Some(shorter) => {
                scan.index.retain(|key| !shorter.index.contains(key));
                shorter.index.append(&mut scan.index);
            }
            None => wanted.push(scan),
        }
    }
    wanted
}

fn can_extend(shorter: &SeqScan, longer: &SeqScan) -> bool {
    shorter.table == longer.table && shorter.index.iter().all(|key| longer.index.contains(key))
}
