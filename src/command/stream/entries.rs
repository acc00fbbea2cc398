//! Adding, listing and removing entries.

use super::parse::{self, NewId};
use super::reply_items;
use super::trim::{TrimOptions, trim_and_log};
use crate::command::args::{Keyword, Options};
use crate::command::prelude::*;
use crate::keyspace::Event;
use crate::keyspace::stream::References;
use crate::number::parse_int;
use crate::value::stream::{History, Id, MOST_BYTES, NodeLimits};
use crate::value::{Kind, Stream};

fn next_id(wanted: NewId, last: Id, now: i64) -> Result<Id, Error> {
    let exhausted = "ERR The stream has exhausted the last possible ID, unable to add more items";
    let least = last.next().ok_or(Error::Fixed(exhausted))?;
    let id = match wanted {
        NewId::Automatic => least.max(Id { ms: now.max(0) as u64, seq: 0 }),
        NewId::InMillisecond(ms) if ms == least.ms => least,
        NewId::InMillisecond(ms) => Id { ms, seq: 0 },
        NewId::Exact(id) => id,
    };
    let stale = "ERR The ID specified in XADD is equal or smaller than the target stream top item";
    if id >= least { Ok(id) } else { Err(Error::Fixed(stale)) }
}

pub fn xadd(cx: &mut Context, args: Args) -> Outcome {
    let (key, mut options, mut trim) = (args[1], args.options(2), TrimOptions::default());
    let (mut creates, mut wanted) = (true, NewId::Automatic);
    while let Ok(word) = options.value() {
        match &*Keyword::new(word) {
            b"*" => break,
            b"NOMKSTREAM" => creates = false,
            b"IDMP" | b"IDMPAUTO" => return Err(Error::Fixed("ERR idempotent XADD is not supported")),
            keyword if trim.accept(keyword, &mut options)? => {}
            _ => {
                wanted = parse::new_id(word)?;
                break;
            }
        }
    }
    let trim = trim.finish(cx, false)?;
    let (fields @ [_, ..], []) = options.0.as_chunks() else { return Err(Error::arity("xadd")) };
    if wanted == NewId::Exact(Id::ZERO) {
        return Err(Error::Fixed("ERR The ID specified in XADD must be greater than 0-0"));
    }
    let limits =
        NodeLimits { entries: cx.config.stream_node_max_entries, bytes: cx.config.stream_node_max_bytes };
    let now = cx.db.now();
    let mut stream = cx.db.write_or_create::<Stream>(key, "xadd")?;
    if stream.is_new() && !creates {
        return Ok(cx.reply.null());
    }
    let id = next_id(wanted, stream.view().history.last, now)?;
    if options.0.iter().map(|text| text.len()).sum::<usize>() > MOST_BYTES {
        return Err(Error::Fixed("ERR Elements are too large to be stored"));
    }
    stream.append(id, fields, limits);
    let id = id.text();
    let removed = trim_and_log(&mut stream, trim, &[b"XADD", key], &[&[&id], options.0]);
    drop(stream);
    if removed > 0 {
        cx.db.slot(key).notify(Event::of(Kind::Stream, "xtrim"));
    }
    Ok(cx.reply.bulk(&*id))
}

pub fn xlen(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.reply.count(cx.db.read::<Stream>(args[1])?.map_or(0, Stream::len)))
}

fn range(cx: &mut Context, args: Args, backwards: bool) -> Outcome {
    let ids = if backwards { parse::interval(args[3], args[2]) } else { parse::interval(args[2], args[3]) }?;
    let (mut options, mut count) = (args.options(4), usize::MAX);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"COUNT" => count = options.int()?.max(0) as usize,
            _ => return Err(Error::Syntax),
        }
    }
    Ok(match cx.db.read::<Stream>(args[1])? {
        None => cx.reply.array(0),
        Some(_) if count == 0 => cx.reply.null_array(),
        Some(stream) if backwards => reply_items(&mut cx.reply, stream.range_backwards(ids).take(count)),
        Some(stream) => reply_items(&mut cx.reply, stream.range(ids).take(count)),
    })
}

pub fn xrange(cx: &mut Context, args: Args) -> Outcome {
    range(cx, args, false)
}

pub fn xrevrange(cx: &mut Context, args: Args) -> Outcome {
    range(cx, args, true)
}

pub fn xdel(cx: &mut Context, args: Args) -> Outcome {
    let Some(mut stream) = cx.db.write::<Stream>(args[1], "xdel")? else { return Ok(cx.reply.int(0)) };
    Ok(cx.reply.count(parse::ids(args.rest(2))?.filter(|&id| stream.delete(id)).count()))
}

/// What XDELEX and XACKDEL answer for each id.
const NOT_FOUND: i64 = -1;
const DELETED: i64 = 1;
const STILL_AWAITED: i64 = 2;

fn deletion_options<'a>(mut options: Options<'a>) -> Result<(References, &'a [&'a [u8]]), Error> {
    let (mut references, mut ids) = (None, None);
    while let Some(keyword) = options.keyword() {
        if *keyword == *b"IDS" {
            let count = parse_int(options.value()?).filter(|&count| count > 0);
            let count = count.ok_or(Error::Fixed("ERR Number of IDs must be a positive integer"))?;
            let too_few = Error::Fixed("ERR The `numids` parameter must match the number of arguments");
            ids = Some(options.0.split_off(..count as usize).ok_or(too_few)?);
        } else if references.replace(parse::references(&keyword).ok_or(Error::Syntax)?).is_some() {
            return Err(Error::Syntax);
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or(Error::Fixed("ERR IDS option is required"))?))
}

fn none_found(cx: &mut Context, ids: usize) -> Outcome {
    Ok(super::reply_list(&mut cx.reply, 0..ids, |reply, _| reply.int(NOT_FOUND)))
}

pub fn xdelex(cx: &mut Context, args: Args) -> Outcome {
    let exists = cx.db.write::<Stream>(args[1], "xdel")?.is_some();
    let (references, ids) = deletion_options(args.options(2))?;
    if !exists {
        return none_found(cx, ids.len());
    }
    let mut stream = cx.db.write_or_create::<Stream>(args[1], "xdel")?;
    let mut unlinked = false;
    cx.reply.array(ids.len());
    for id in parse::ids(ids)? {
        unlinked |= references == References::Delete
            && stream.view().groups.values().any(|group| group.pending().contains_key(&id));
        cx.reply.int(match stream.release(id, references) {
            true if stream.delete_and_log(id) => DELETED,
            true => NOT_FOUND,
            false => STILL_AWAITED,
        });
    }
    if unlinked {
        stream.count(None);
    }
    Ok(Replied)
}

pub fn xackdel(cx: &mut Context, args: Args) -> Outcome {
    let (key, group) = (args[1], args[2]);
    let exists = super::has_group(&mut cx.db, key, group)?;
    let (references, ids) = deletion_options(args.options(3))?;
    if !exists {
        return none_found(cx, ids.len());
    }
    let mut stream = cx.db.write_or_create::<Stream>(key, "xdel")?;
    let mut acknowledged = false;
    cx.reply.array(ids.len());
    for id in parse::ids(ids)? {
        let was_pending = stream.acknowledge_and_log(group, id);
        acknowledged |= was_pending;
        cx.reply.int(if !was_pending {
            NOT_FOUND
        } else if stream.release(id, references) {
            stream.delete_and_log(id);
            DELETED
        } else {
            STILL_AWAITED
        });
    }
    if acknowledged {
        stream.count(None);
    }
    Ok(Replied)
}

pub fn xsetid(cx: &mut Context, args: Args) -> Outcome {
    let too_small = |than| Err(Error::new(format_args!("The ID specified in XSETID is smaller than {than}")));
    let (last, mut options) = (parse::id(args[2])?, args.options(3));
    let (mut added, mut max_deleted) = (None, Id::ZERO);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"ENTRIESADDED" => {
                added = Some(parse::count_or(options.int()?, "ERR entries_added must be positive")?)
            }
            b"MAXDELETEDID" => {
                max_deleted = parse::id(options.value()?)?;
                if last < max_deleted {
                    return too_small("the provided max_deleted_entry_id");
                }
            }
            _ => return Err(Error::Syntax),
        }
    }
    let mut stream = cx.db.write::<Stream>(args[1], "xsetid")?.ok_or(Error::NoSuchKey)?;
    let old = stream.view().history;
    if last < old.max_deleted {
        return too_small("current max_deleted_entry_id");
    }
    if stream.view().last().is_some_and(|item| last < item.id) {
        return too_small("the target stream top item");
    }
    if added.is_some_and(|added| added < stream.view().len()) {
        let text = "ERR The entries_added specified in XSETID is smaller than the target stream length";
        return Err(Error::Fixed(text));
    }
    let max_deleted = if max_deleted == Id::ZERO { old.max_deleted } else { max_deleted };
    stream.set_history(History { last, max_deleted, added: added.map_or(old.added, |added| added as i64) });
    stream.count(Some("xsetid"));
    Ok(cx.reply.ok())
}
