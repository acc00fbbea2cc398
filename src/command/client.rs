//! CLIENT: a connection's own details.

use super::prelude::*;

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

fn rollback(cx: &mut Context, args: Args) -> Outcome {
    cx.client().session.rollback = match &*args.keyword(2) {
        b"ON" => true,
        b"OFF" => false,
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
