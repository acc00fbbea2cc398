//! The commands of cluster mode, and the routing of all the others.

mod change;
mod report;
mod routing;
#[cfg(test)]
mod tests;

pub use routing::is_redirect;

use super::prelude::*;
use crate::client::Route;

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    const VARIES: &str = "nondeterministic_output";
    let (open, admin) = (LOADING | STALE, ADMIN | STALE | NO_ASYNC_LOADING | FINAL);
    vec![
        Command::new("asking", 1, |cx, _| mark(cx, |route| route.is_asking = true)).flags(FAST).categories("connection")
            .since("3.0.0").about("Lets the next command use a slot that is being imported."),
        Command::new("readonly", 1, |cx, _| mark(cx, |route| route.reads_replicas = true)).flags(open | FAST | FINAL).categories("connection")
            .since("3.0.0").about("Lets the connection read from a replica in a cluster."),
        Command::new("readwrite", 1, |cx, _| mark(cx, |route| route.reads_replicas = false)).flags(open | FAST | FINAL).categories("connection")
            .since("3.0.0").about("Ends READONLY."),

        Command::container("cluster").since("3.0.0").about("Inspects and changes the cluster."),
        Command::new("cluster|info", 2, report::info).flags(open).tips(VARIES)
            .since("3.0.0").about("Reports the cluster's state and counters."),
        Command::new("cluster|nodes", 2, report::nodes).flags(open).tips(VARIES)
            .since("3.0.0").about("Describes each known node on a line."),
        Command::new("cluster|slots", 2, report::slots).flags(open).tips(VARIES)
            .since("3.0.0").about("Lists the ranges of slots, with the nodes that serve each."),
        Command::new("cluster|shards", 2, report::shards).flags(open).tips(VARIES)
            .since("7.0.0").about("Lists the shards, with their slots and nodes."),
        Command::new("cluster|links", 2, report::links).flags(open).tips(VARIES)
            .since("7.0.0").about("Lists the connections of the cluster bus."),
        Command::new("cluster|myid", 2, report::myid).flags(open)
            .since("3.0.0").about("Gives this node's id."),
        Command::new("cluster|myshardid", 2, report::myshardid).flags(open).tips(VARIES)
            .since("7.2.0").about("Gives the id of this node's shard."),
        Command::new("cluster|replicas node-id", 3, report::replicas).flags(open | ADMIN).tips(VARIES)
            .since("5.0.0").about("Describes the replicas of a primary."),
        Command::new("cluster|slaves node-id", 3, report::replicas).flags(open | ADMIN).tips(VARIES)
            .since("3.0.0").about("The old name of CLUSTER REPLICAS."),
        Command::new("cluster|count-failure-reports node-id", 3, report::failure_reports).flags(open | ADMIN).tips(VARIES)
            .since("3.0.0").about("Counts the primaries that report a node as failing."),
        Command::new("cluster|keyslot key", 3, report::keyslot).flags(open)
            .since("3.0.0").about("Gives the hash slot of a key."),
        Command::new("cluster|countkeysinslot #slot", 3, report::countkeysinslot).flags(STALE)
            .since("3.0.0").about("Counts this node's keys in a slot."),
        Command::new("cluster|getkeysinslot #slot #count", 4, report::getkeysinslot).flags(STALE).tips(VARIES)
            .since("3.0.0").about("Lists some of this node's keys in a slot."),

        Command::new("cluster|addslots #slot...", -3, |cx, args| change::slots(cx, args, |it, all| it.add_slots(all))).flags(admin)
            .since("3.0.0").about("Gives this node slots that have no owner."),
        Command::new("cluster|delslots #slot...", -3, |cx, args| change::slots(cx, args, |it, all| it.delete_slots(all))).flags(admin)
            .since("3.0.0").about("Has this node forget who owns slots."),
        Command::new("cluster|addslotsrange <#start-slot #end-slot>...", -4,
                     |cx, args| change::ranges(cx, args, "cluster|addslotsrange", |it, all| it.add_slots(all))).flags(admin)
            .since("7.0.0").about("Gives this node ranges of slots that have no owner."),
        Command::new("cluster|delslotsrange <#start-slot #end-slot>...", -4,
                     |cx, args| change::ranges(cx, args, "cluster|delslotsrange", |it, all| it.delete_slots(all))).flags(admin)
            .since("7.0.0").about("Has this node forget who owns ranges of slots."),
        Command::new("cluster|flushslots", 2, change::flushslots).flags(admin)
            .since("3.0.0").about("Has an empty node give up all its slots."),
        Command::new("cluster|setslot #slot <IMPORTING node-id|MIGRATING node-id|NODE node-id|STABLE>", -4, change::setslot).flags(admin)
            .since("3.0.0").about("Begins, finishes or calls off the move of a slot."),
        Command::new("cluster|meet ip #port [#cluster-bus-port]", -4, change::meet).flags(admin)
            .since("3.0.0").about("Introduces this node to another."),
        Command::new("cluster|forget node-id", 3, |cx, args| change::apply(cx, |it| it.forget(args[2]))).flags(admin)
            .since("3.0.0").about("Removes a node from the cluster."),
        Command::new("cluster|replicate node-id", 3, change::replicate).flags(admin)
            .since("3.0.0").about("Makes this node a replica of a primary."),
        Command::new("cluster|failover [FORCE|TAKEOVER]", -2, change::failover).flags(admin)
            .since("3.0.0").about("Has this replica take its primary's place."),
        Command::new("cluster|reset [HARD|SOFT]", -2, change::reset).flags(ADMIN | NOSCRIPT | STALE | FINAL)
            .since("3.0.0").about("Has this node forget its slots and every other node."),
        Command::new("cluster|bumpepoch", 2, change::bumpepoch).flags(admin).tips(VARIES)
            .since("3.0.0").about("Gives this node the highest epoch, without an election."),
        Command::new("cluster|set-config-epoch #config-epoch", 3, change::set_config_epoch).flags(admin)
            .since("3.0.0").about("Sets the epoch of a new node."),
        Command::new("cluster|saveconfig", 2, change::saveconfig).flags(admin)
            .since("3.0.0").about("Writes the cluster's configuration file."),
        Command::new("cluster|help", 2, help).flags(open)
            .since("5.0.0").about("Prints this help."),
    ]
}

fn help(cx: &mut Context, args: Args) -> Outcome {
    cx.cluster()?;
    super::introspection::help(cx, args)
}

/// A script changes nothing about its caller's connection.
fn mark(cx: &mut Context, change: fn(&mut Route)) -> Outcome {
    cx.cluster()?;
    if !cx.scripting.is_running {
        change(&mut cx.client().session.route);
    }
    Ok(cx.reply.ok())
}
