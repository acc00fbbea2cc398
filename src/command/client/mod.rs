//! CLIENT: its table rows, and a connection's own details and modes.

mod others;
#[cfg(test)]
mod tests;
mod tracking;

pub use others::description;

use super::prelude::*;
use crate::client::{Identity, Replies};

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    const EVERY_NODE: &str = "request_policy:all_nodes response_policy:all_succeeded";
    let common = NOSCRIPT | LOADING | STALE;
    vec![
        Command::container("client").since("2.4.0").about("Inspects and changes connections."),
        Command::new("client|id", 2, id).flags(common)
            .since("5.0.0").about("Gives this connection's id."),
        Command::new("client|getname", 2, getname).flags(common)
            .since("2.6.9").about("Gives this connection's name."),
        Command::new("client|setname connection-name", 3, setname).flags(common | FINAL).tips(EVERY_NODE)
            .since("2.6.9").about("Names this connection."),
        Command::new("client|setinfo <LIB-NAME libname|LIB-VER libver>", 4, setinfo).flags(common | FINAL).tips(EVERY_NODE)
            .since("7.2.0").about("Records which client library this connection uses."),
        Command::new("client|rollback <ON|OFF>", 3, rollback).flags(common | FINAL).tips(EVERY_NODE)
            .since("7.4.0").about("Has this connection's failed scripts and transactions undone."),
        Command::new("client|info", 2, others::info).flags(common).tips("nondeterministic_output")
            .since("6.2.0").about("Describes this connection."),
        Command::new("client|list [TYPE <NORMAL|MASTER|REPLICA|PUBSUB>] [ID #client-id...]", -2, others::list).flags(common | ADMIN)
            .tips("nondeterministic_output").since("2.4.0").about("Describes connections."),
        Command::new("client|kill <ip:port|<ID #client-id|TYPE <NORMAL|MASTER|REPLICA|PUBSUB>|USER username|ADDR ip:port|LADDR ip:port|SKIPME <YES|NO>|MAXAGE #maxage>...>", -3, others::kill)
            .flags(common | ADMIN | FINAL).since("2.4.0").about("Closes the connections that pass every filter."),
        Command::new("client|unblock #client-id [TIMEOUT|ERROR]", -3, others::unblock).flags(common | ADMIN | FINAL)
            .since("5.0.0").about("Ends another connection's wait."),
        Command::new("client|pause #timeout [WRITE|ALL]", -3, others::pause).flags(common | ADMIN | FINAL)
            .since("3.0.0").about("Holds back writes, or every command, for some milliseconds."),
        Command::new("client|unpause", 2, others::unpause).flags(common | ADMIN | FINAL)
            .since("6.2.0").about("Ends a pause."),
        Command::new("client|reply <ON|OFF|SKIP>", 3, reply).flags(common | FINAL)
            .since("3.2.0").about("Turns this connection's replies on or off, or skips the next."),
        Command::new("client|no-evict <ON|OFF>", 3, no_evict).flags(common | ADMIN | FINAL)
            .since("7.0.0").about("Marks this connection as never to be closed for its memory, which none is."),
        Command::new("client|no-touch <ON|OFF>", 3, no_touch).flags(common | FINAL)
            .since("7.2.0").about("Keeps this connection's commands from counting as a use of their keys."),
        Command::new("client|tracking <ON|OFF> [REDIRECT #client-id] [PREFIX prefix]... [BCAST] [OPTIN] [OPTOUT] [NOLOOP]", -3, tracking::tracking)
            .flags(common | FINAL).since("6.0.0").about("Asks to be told when cached keys change."),
        Command::new("client|caching <YES|NO>", 3, tracking::caching).flags(common | FINAL)
            .since("6.0.0").about("Opts the next command in to tracking, or out of it."),
        Command::new("client|getredir", 2, tracking::getredir).flags(common)
            .since("6.0.0").about("Gives the id of the connection that invalidations go to."),
        Command::new("client|trackinginfo", 2, tracking::trackinginfo).flags(common)
            .since("6.2.0").about("Describes this connection's tracking."),
        Command::help("client|help").since("5.0.0"),
    ]
}

/// Text that can stand in a space-separated listing.
pub fn plain_name(text: &[u8], what: &str) -> Result<String, Error> {
    if !text.iter().all(u8::is_ascii_graphic) {
        return Err(Error::new(format_args!(
            "{what} cannot contain spaces, newlines or special characters."
        )));
    }
    Ok(String::from_utf8_lossy(text).into_owned())
}

fn id(cx: &mut Context, _: Args) -> Outcome {
    Ok(cx.reply.int(cx.clients[cx.caller].id as i64))
}

fn getname(cx: &mut Context, _: Args) -> Outcome {
    let name = cx.clients[cx.caller].session.name.as_bytes();
    Ok(cx.reply.bulk_or_null(Some(name).filter(|name| !name.is_empty())))
}

fn setname(cx: &mut Context, args: Args) -> Outcome {
    cx.client().session.name = plain_name(args[2], "Client names")?;
    Ok(cx.reply.ok())
}

fn by_id(cx: &Context, id: i64) -> Option<Identity> {
    cx.connections()
        .find(|(_, client)| client.id as i64 == id)
        .map(|(handle, client)| client.identity(handle))
}

fn on_or_off(args: Args) -> Result<bool, Error> {
    match &*args.keyword(2) {
        b"ON" => Ok(true),
        b"OFF" => Ok(false),
        _ => Err(Error::Syntax),
    }
}

fn rollback(cx: &mut Context, args: Args) -> Outcome {
    cx.client().session.rollback = on_or_off(args)?;
    Ok(cx.reply.ok())
}

fn no_evict(cx: &mut Context, args: Args) -> Outcome {
    cx.client().session.no_evict = on_or_off(args)?;
    Ok(cx.reply.ok())
}

fn no_touch(cx: &mut Context, args: Args) -> Outcome {
    cx.client().session.no_touch = on_or_off(args)?;
    Ok(cx.reply.ok())
}

fn reply(cx: &mut Context, args: Args) -> Outcome {
    let replies = &mut cx.client().session.replies;
    *replies = match (&*args.keyword(2), *replies) {
        (b"SKIP", Replies::Off) | (b"OFF", _) => Replies::Off,
        (b"SKIP", _) => Replies::SkipNext,
        (b"ON", _) => Replies::On,
        _ => return Err(Error::Syntax),
    };
    Ok(cx.reply.ok())
}

fn setinfo(cx: &mut Context, args: Args) -> Outcome {
    let field = match &*args.keyword(2) {
        b"LIB-NAME" => &mut cx.client().library_name,
        b"LIB-VER" => &mut cx.client().library_version,
        _ => return Err(Error::quoting("ERR Unrecognized option '", args[2], "'")),
    };
    *field = plain_name(args[3], &String::from_utf8_lossy(args[2]))?;
    Ok(cx.reply.ok())
}
