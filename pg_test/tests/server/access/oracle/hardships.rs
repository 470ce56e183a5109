//! What the oracle's server goes through: kills, a standby that lags, going back in time, and pruning.

use cloudsync_pg_test::fixtures::await_replay;
use cloudsync_pg_test::fixtures::oracle::trace;
use cloudsync_pg_test::going_back::{self, Moment, Way};
use cloudsync_pg_test::{Cluster, Db};
use fastrand::Rng;

use super::{Counts, History, policies};

const STEPS_IN_A_ROUND: usize = 100;

pub struct Hardships {
    pub primary: Cluster,
    /// With one, there are also kills and a racing writer.
    standby: Option<Cluster>,
    forgets: bool,
}

impl Hardships {
    /// Granting a role makes the reads of all its databases start over, so the oracle has a cluster of its own.
    pub fn none() -> Self {
        let primary = Cluster::new(&format!("{}\njit = off", going_back::SETTINGS));
        primary.connect("postgres", "postgres").run(policies::ROLES);
        Self { primary, standby: None, forgets: false }
    }

    pub fn forgetting() -> Self {
        Self { forgets: true, ..Self::none() }
    }

    pub fn all() -> Self {
        let hardships = Self::forgetting();
        Self { standby: Some(hardships.primary.standby()), ..hardships }
    }

    pub fn has_racing_writer(&self, round: u8) -> bool {
        self.standby.is_some() && round % 2 == 1
    }

    /// Has the last user download from the standby, once that has all.
    pub fn catch_up(&self, history: &mut History) {
        let Some(standby) = self.standby.as_ref().map(|it| history.db.on(it)) else { return };
        // The database itself may not have arrived yet.
        await_replay(
            &history.db,
            &mut Db { name: "postgres".into(), ..standby.clone() }.superuser(),
        );
        history.users[3].session.standby = Some(standby);
    }

    pub fn take_steps(
        &mut self,
        history: &mut History,
        round: u8,
        rng: &mut Rng,
        counts: &mut Counts,
    ) {
        let mut lost = 0..0;
        if self.forgets && !history.world.is_racing && rng.u8(..3) > 0 {
            let start = rng.usize(..STEPS_IN_A_ROUND / 2);
            lost = start..rng.usize(start + 10..STEPS_IN_A_ROUND);
        }
        let mut moment = None;
        for step in 0..STEPS_IN_A_ROUND {
            if step == lost.start && !lost.is_empty() {
                let way = Way::ALL[rng.usize(..Way::ALL.len())];
                trace(|| format!("the server will go back to here: {way:?}"));
                *counts.times_gone_back.entry(way).or_default() += 1;
                history.users.iter_mut().for_each(|user| user.has_sent_below_mark = false);
                moment = Some(way.mark(&self.primary, &history.db));
            }
            history.step(rng, counts);
            if let Some(moment) = moment.take_if(|_| step == lost.end) {
                self.go_back(moment, history, round, rng, counts);
            } else if self.forgets && rng.u8(..) == 0 {
                prune(history, rng, counts);
            } else if self.standby.is_some() && moment.is_none() && rng.u16(..400) == 0 {
                let victim =
                    self.standby.as_mut().filter(|_| rng.u8(..4) == 0).unwrap_or(&mut self.primary);
                victim.kill();
                victim.start();
                counts.kills += 1;
                history.world.has_forgotten = true;
                history.reconnect();
            }
        }
    }

    fn go_back(
        &mut self,
        moment: Moment,
        history: &mut History,
        round: u8,
        rng: &mut Rng,
        counts: &mut Counts,
    ) {
        if rng.bool() || history.users.iter().any(|user| user.has_sent_below_mark) {
            history.world.has_forgotten = true;
            history.commit();
            // Those that sync now see lost history, and are reset.
            history.db.owner().run("SELECT cloudsync_db_version_next()");
            history.upload_all("before going back", rng, counts);
            history.world.may_lag = true;
        }
        history
            .users
            .iter_mut()
            .filter(|it| it.has_sent_below_mark)
            .for_each(|user| user.it.forget_edits_and_backup());
        trace(|| "the server goes back".into());
        history.db = moment.go_back(&mut self.primary);
        if let Some(standby) = &mut self.standby {
            *standby = self.primary.standby();
        }
        self.catch_up(history);
        history.world.has_forgotten = true;
        history.reconnect();
        history.note_change();
        counts.edits_at_risk +=
            history.users.iter_mut().map(|user| user.outlive_server()).sum::<usize>();
        // Two phones with one site id share a record, which tells of the history of only one.
        if round >= 3 {
            history.clone_first_phone();
        }
    }
}

fn prune(history: &mut History, rng: &mut Rng, counts: &mut Counts) {
    let mut owner = history.db.owner();
    history.world.note_deletes(&owner.changes());
    let most = [1, 10, 100_000, 100_000][rng.usize(..4)];
    let removed = owner.int(&format!("SELECT cloudsync_prune('0', {most})"));
    trace(|| format!("{removed} are pruned"));
    counts.prunings += 1;
    counts.rows_pruned += removed as usize;
    history.world.has_forgotten = true;
    history.note_change();
}
