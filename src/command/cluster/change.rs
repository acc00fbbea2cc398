//! The CLUSTER subcommands that change the cluster. They check the arguments and the data, and the state machine
//! checks the rest.

use super::report::slot_numbered;
use crate::cluster::{BUS_OFFSET, Cluster, Done, Manner};
use crate::command::prelude::*;
use crate::number::parse_int;

type SlotChange = fn(&mut Cluster, &mut dyn Iterator<Item = u16>) -> Done;

pub fn apply(cx: &mut Context, change: impl FnOnce(&mut Cluster) -> Done) -> Outcome {
    cx.change_cluster(change).map(|()| cx.reply.ok())
}

fn slot(text: &[u8]) -> Result<u16, Error> {
    parse_int(text).and_then(slot_numbered).ok_or(Error::Fixed("ERR Invalid or out of range slot"))
}

/// Fails unless cluster mode is on and the command has at most this many words.
fn check(cx: &Context, args: Args, most_words: usize) -> Result<(), Error> {
    cx.cluster()?;
    let before = "ERR unknown subcommand or wrong number of arguments for '";
    if args.len() > most_words {
        Err(Error::quoting(before, args[1], "'. Try CLUSTER HELP."))
    } else {
        Ok(())
    }
}

fn has_keys(cx: &Context) -> bool {
    cx.db.current().len() > 0
}

pub fn slots(cx: &mut Context, args: Args, change: SlotChange) -> Outcome {
    cx.cluster()?;
    let slots = args.rest(2).iter().map(|text| slot(text)).collect::<Result<Vec<_>, _>>()?;
    apply(cx, |cluster| change(cluster, &mut slots.into_iter()))
}

pub fn ranges(cx: &mut Context, args: Args, name: &str, change: SlotChange) -> Outcome {
    cx.cluster()?;
    let range = |[first, last]: &[&[u8]; 2]| match (slot(first)?, slot(last)?) {
        (first, last) if first <= last => Ok(first..=last),
        (first, last) => {
            Err(Error::new(format_args!("start slot number {first} is greater than end slot number {last}")))
        }
    };
    let ranges = args.pairs(2, name)?.iter().map(range).collect::<Result<Vec<_>, _>>()?;
    apply(cx, |cluster| change(cluster, &mut ranges.into_iter().flatten()))
}

pub fn flushslots(cx: &mut Context, _: Args) -> Outcome {
    cx.cluster()?;
    if has_keys(cx) {
        return Err(Error::Fixed("ERR DB must be empty to perform CLUSTER FLUSHSLOTS."));
    }
    apply(cx, Cluster::flush_slots)
}

pub fn setslot(cx: &mut Context, args: Args) -> Outcome {
    if cx.cluster()?.myself().is_replica() {
        return Err(Error::Fixed("ERR Please use SETSLOT only with masters."));
    }
    let slot = slot(args[2])?;
    let has_keys = cx.db.current().count_in_slot(slot) > 0;
    apply(cx, |cluster| match (&*args.keyword(3), args.rest(4)) {
        (b"MIGRATING", [node]) => cluster.migrate_slot(slot, node),
        (b"IMPORTING", [node]) => cluster.import_slot(slot, node),
        (b"NODE", [node]) => cluster.give_slot(slot, node, has_keys),
        (b"STABLE", []) => cluster.settle_slot(slot),
        _ => Err("Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP".into()),
    })
}

pub fn meet(cx: &mut Context, args: Args) -> Outcome {
    check(cx, args, 5)?;
    let number = |kind, text| {
        parse_int(text)
            .ok_or_else(|| Error::quoting(&format!("ERR Invalid {kind} port specified: "), text, ""))
    };
    let port = number("base", args[3])?;
    let bus_port =
        args.get(4).map_or(Ok(port.saturating_add(BUS_OFFSET.into())), |text| number("bus", text))?;
    let ip = str::from_utf8(args[2]).ok().and_then(|ip| ip.parse().ok());
    let (Some(ip), Ok(port @ 1..), Ok(bus_port @ 1..)) = (ip, u16::try_from(port), u16::try_from(bus_port))
    else {
        return Err(Error::quoting("ERR Invalid node address specified: ", args[2], &format!(":{port}")));
    };
    apply(cx, |cluster| cluster.meet(ip, port, bus_port))
}

pub fn replicate(cx: &mut Context, args: Args) -> Outcome {
    let has_keys = has_keys(cx);
    apply(cx, |cluster| cluster.replicate(args[2], has_keys))
}

pub fn failover(cx: &mut Context, args: Args) -> Outcome {
    check(cx, args, 3)?;
    let manner = match args.options(2).keyword().as_deref() {
        None => Manner::Agreed,
        Some(b"FORCE") => Manner::Force,
        Some(b"TAKEOVER") => Manner::Takeover,
        Some(_) => return Err(Error::Syntax),
    };
    apply(cx, |cluster| cluster.fail_over(manner))
}

pub fn reset(cx: &mut Context, args: Args) -> Outcome {
    check(cx, args, 3)?;
    let is_hard = match args.options(2).keyword().as_deref() {
        None | Some(b"SOFT") => false,
        Some(b"HARD") => true,
        Some(_) => return Err(Error::Syntax),
    };
    if cx.cluster()?.myself().is_primary() && has_keys(cx) {
        return Err(Error::Fixed("ERR CLUSTER RESET can't be called with master nodes containing keys"));
    }
    cx.change_cluster(|cluster| cluster.reset(is_hard))?;
    // A replica's data belongs to the shard that it has left.
    if has_keys(cx) {
        cx.db.flush(0);
        cx.db.unit.log.command(&[b"FLUSHALL"]);
    }
    Ok(cx.reply.ok())
}

pub fn bumpepoch(cx: &mut Context, _: Args) -> Outcome {
    let (is_new, epoch) = cx.change_cluster(Cluster::bump_epoch)?;
    Ok(cx.reply.status(format!("{} {epoch}", if is_new { "BUMPED" } else { "STILL" })))
}

pub fn set_config_epoch(cx: &mut Context, args: Args) -> Outcome {
    cx.cluster()?;
    let epoch = args.int(2)?;
    let epoch =
        epoch.try_into().map_err(|_| Error::new(format_args!("Invalid config epoch specified: {epoch}")))?;
    apply(cx, |cluster| cluster.set_config_epoch(epoch))
}

pub fn saveconfig(cx: &mut Context, _: Args) -> Outcome {
    cx.cluster()?;
    cx.save_cluster().map(|()| cx.reply.ok())
}
