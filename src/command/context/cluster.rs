//! Making the server what the cluster says that it is: a primary or a replica, paused or not.

use std::io;

use super::{Context, Error};
use crate::client::Reason;
use crate::cluster::{Cluster, Done, Duties, Facts, Member};
use crate::replication::Link;

const MILLISECOND: u64 = 1_000_000;
/// Where the cluster's clock starts.
const ORIGIN: i64 = 1 << 40;
const DISABLED: Error = Error::Fixed("ERR This instance has cluster support disabled");

fn unsaved(error: io::Error) -> Error {
    Error::new(format_args!("error saving the cluster node config: {error}"))
}

impl Context {
    /// Joins the cluster that nodes.conf tells of, if cluster mode is on.
    pub fn start_cluster(&mut self) -> io::Result<()> {
        if !self.config.cluster.enabled {
            return Ok(());
        }
        if self.config.replication.replicaof.is_some() {
            return Err(io::Error::other("replicaof is not allowed in cluster mode: use CLUSTER REPLICATE"));
        }
        let facts = self.cluster_facts(false);
        self.cluster = Some(Box::new(Member::open(&self.config, &mut self.persistence.locks, facts)?));
        self.step_cluster(false, |_| ()).map_or(Ok(()), |((), saved)| saved)
    }

    pub fn cluster(&self) -> Result<&Member, Error> {
        self.cluster.as_deref().ok_or(DISABLED)
    }

    /// Does an operator's command, with all that follows from it.
    pub fn change_cluster<T>(&mut self, operation: impl FnOnce(&mut Cluster) -> Done<T>) -> Result<T, Error> {
        let is_occupied = self.scripting.is_running || self.persistence.loading.is_some();
        let (done, saved) = self.step_cluster(is_occupied, |member| operation(member)).ok_or(DISABLED)?;
        let done = done.map_err(Error::new)?;
        saved.map_err(unsaved)?;
        if self.cluster()?.cannot_save() {
            self.save_cluster()?;
        }
        Ok(done)
    }

    pub fn save_cluster(&mut self) -> Result<(), Error> {
        self.cluster.as_mut().ok_or(DISABLED)?.save().map_err(unsaved)
    }

    /// Lets the state machine take a step. While the data is occupied, a change of role waits for a later one.
    pub fn step_cluster<T>(
        &mut self,
        is_occupied: bool,
        step: impl FnOnce(&mut Member) -> T,
    ) -> Option<(T, io::Result<()>)> {
        let facts = self.cluster_facts(is_occupied);
        let member = self.cluster.as_mut()?;
        member.observe(facts);
        let outcome = (step(member), member.flush());
        let pauses_writes = member.pauses_writes();
        if pauses_writes {
            self.pause.reasons |= Reason::FAILOVER;
        }
        if !is_occupied {
            let duties = member.duties;
            member.duties -= Duties::ROLE | Duties::ROUTES;
            if duties.contains(Duties::ROUTES) {
                self.turn_away_strays();
            }
            if duties.contains(Duties::ROLE) {
                self.take_cluster_role();
            }
            if !pauses_writes && self.pause.reasons.contains(Reason::FAILOVER) {
                self.pause.lift(Reason::FAILOVER, &mut self.clients);
            }
        }
        Some(outcome)
    }

    fn take_cluster_role(&mut self) {
        let Some(member) = &self.cluster else { return };
        let working = self.replication.upstream.as_ref().filter(|it| !matches!(it.link, Link::Stopped(_)));
        if member.myself().is_primary() {
            self.promote();
        } else if let Some(address) =
            member.upstream().filter(|new| working.is_none_or(|it| it.address != *new))
        {
            self.follow(address);
            // The role is kept in nodes.conf, and CONFIG REWRITE must not write a line that stops a restart.
            self.config.replication.replicaof = None;
        }
    }

    fn cluster_facts(&mut self, is_occupied: bool) -> Facts {
        let reading = self.clock.read();
        let now = ORIGIN + (reading / MILLISECOND) as i64;
        let heard_at = self.replication.upstream.as_ref().and_then(|upstream| {
            upstream.client().map(|client| self.clients[client].active_at).or(upstream.lost_at)
        });
        Facts {
            now,
            skew: self.clock.unix_us() / 1000 - now,
            offset: self.replication.history.offset(),
            silence: heard_at.map(|at| (reading.saturating_sub(at) / MILLISECOND) as i64),
            is_occupied,
            is_paused: self.pause.reasons.contains(Reason::FAILOVER) && !is_occupied,
            cannot_save: self.cluster.as_ref().is_some_and(|member| member.cannot_save()),
        }
    }
}
