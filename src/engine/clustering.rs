//! The engine's side of the cluster bus. The bus is answered even in the middle of a script or a load, and
//! whatever touches the data waits for that to end.

use std::io;

use super::{Engine, Executor};
use crate::client::Space;
use crate::cluster::{Body, Duties, LinkId, Member, Message, SLOTS, Slot};
use crate::config::Class;
use crate::keyspace::Event;

/// The key lives on elsewhere, so subscribers are not told that it was deleted.
const MOVED_AWAY: Event = Event { class: Class::empty(), name: "del" };

impl Engine {
    /// Does nothing before cluster mode has started.
    pub fn step_cluster<T: 'static>(&mut self, step: impl FnOnce(&mut Member) -> T + 'static) -> Option<T> {
        self.visit(|executor| executor.step_cluster(step))
    }

    pub fn tick_cluster(&mut self) {
        self.step_cluster(|member| {
            member.tick();
            if member.duties.intersects(Duties::SAVE_SOON | Duties::SAVE_NOW) {
                // A failure is logged, and the next tick tries again.
                member.save().ok();
            }
        });
    }

    pub fn take_from_bus(&mut self, link: LinkId, message: Message) {
        self.visit(move |executor| {
            let is_trusted = executor.step_cluster(|member| member.receive(link, &message)) == Some(true);
            match message.body {
                Body::Publish { is_shard, channel, message } if is_trusted => {
                    let (cx, space) =
                        (&mut executor.cx, if is_shard { Space::Shards } else { Space::Channels });
                    cx.pubsub.publish(&mut cx.clients, space, &channel, &message);
                }
                // Writes have only just been paused, and the replica need not wait a tick to hear of it.
                Body::StartHandover => drop(executor.step_cluster(|member| member.tend_handover())),
                _ => {}
            }
        });
    }
}

impl Executor<'_> {
    fn step_cluster<T>(&mut self, step: impl FnOnce(&mut Member) -> T) -> Option<T> {
        let is_occupied = self.is_occupied();
        let (outcome, _) = self.cx.step_cluster(is_occupied, step)?;
        let member = self.cx.cluster.as_mut()?;
        // During a manual failover the offset must stand still.
        if !member.lost.is_empty() && !is_occupied && !member.pauses_writes() {
            let is_gone =
                |it: &Member, slot| !it.myself().slots.contains(slot) && it.importing_from(slot).is_none();
            let lost: Vec<_> =
                std::mem::take(&mut member.lost).iter().filter(|&it| is_gone(member, it)).collect();
            lost.into_iter().for_each(|slot| self.delete_keys_of(slot));
        }
        Some(outcome)
    }

    fn delete_keys_of(&mut self, slot: Slot) {
        let count = self.cx.db.databases()[0].count_in_slot(slot);
        if count > 0 {
            tracing::warn!("deleting the {count} keys of slot {slot}, which another node has taken");
        }
        for _ in 0..count {
            let Some(key) = self.cx.db.databases()[0].keys_in_slot(slot).next().map(<[u8]>::to_vec) else {
                break;
            };
            self.begin_unit();
            self.cx.db.unit.suspend_expiry();
            let is_removed = self.cx.db.slot_in(0, &key).remove(MOVED_AWAY);
            self.cx.db.unit.log.finish_command(0, &[b"DEL", &key], is_removed);
            self.commit();
        }
    }

    /// The role comes first, since a replica loads differently.
    pub(super) fn start_up(&mut self) -> io::Result<()> {
        self.cx.start_cluster()?;
        self.load()?;
        if self.step_cluster(|_| ()).is_some() {
            let data = &self.cx.db.databases()[0];
            let used: Vec<_> = (0..SLOTS as Slot).filter(|&slot| data.count_in_slot(slot) > 0).collect();
            self.step_cluster(|member| used.into_iter().for_each(|slot| member.account_for(slot)));
        }
        Ok(())
    }
}
