//! List commands.

use std::ops::{Range, RangeInclusive};

use smallvec::SmallVec;

use super::prelude::*;
use crate::collections::deque::End;
use crate::collections::packed::same;
use crate::keyspace::Writer;
use crate::number::parse_int;
use crate::resp::Reply;
use crate::value::List;

const NEGATABLE: RangeInclusive<i64> = -i64::MAX..=i64::MAX;

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    vec![
        Command::new("lpush @key element...", -3, lpush).flags(WRITE | DENYOOM | FAST).key(1, RW | INSERT)
            .since("1.0.0").about("Adds elements at the front."),
        Command::new("rpush @key element...", -3, rpush).flags(WRITE | DENYOOM | FAST).key(1, RW | INSERT)
            .since("1.0.0").about("Adds elements at the back."),
        Command::new("lpushx @key element...", -3, lpushx).flags(WRITE | DENYOOM | FAST).key(1, RW | INSERT)
            .since("2.2.0").about("Adds elements at the front of a list that exists."),
        Command::new("rpushx @key element...", -3, rpushx).flags(WRITE | DENYOOM | FAST).key(1, RW | INSERT)
            .since("2.2.0").about("Adds elements at the back of a list that exists."),
        Command::new("lpop @key [#count]", -2, lpop).flags(WRITE | FAST).key(1, RW | ACCESS | DELETE)
            .since("1.0.0").about("Takes elements from the front."),
        Command::new("rpop @key [#count]", -2, rpop).flags(WRITE | FAST).key(1, RW | ACCESS | DELETE)
            .since("1.0.0").about("Takes elements from the back."),
        Command::new("llen @key", 2, llen).flags(READONLY | FAST).key(1, RO)
            .since("1.0.0").about("Counts the elements."),
        Command::new("lindex @key #index", 3, lindex).flags(READONLY).key(1, RO | ACCESS)
            .since("1.0.0").about("Reads the element at an index."),
        Command::new("lset @key #index element", 4, lset).flags(WRITE | DENYOOM).key(1, RW | UPDATE)
            .since("1.0.0").about("Replaces the element at an index."),
        Command::new("lrange @key #start #stop", 4, lrange).flags(READONLY).key(1, RO | ACCESS)
            .since("1.0.0").about("Reads the elements between two indexes."),
        Command::new("ltrim @key #start #stop", 4, ltrim).flags(WRITE).key(1, RW | DELETE)
            .since("1.0.0").about("Keeps only the elements between two indexes."),
        Command::new("lrem @key #count element", 4, lrem).flags(WRITE).key(1, RW | DELETE)
            .since("1.0.0").about("Removes the elements that equal a value."),
        Command::new("linsert @key <BEFORE|AFTER> pivot element", 5, linsert).flags(WRITE | DENYOOM).key(1, RW | INSERT)
            .since("2.2.0").about("Adds an element next to another."),
        Command::new("lpos @key element [RANK #rank] [COUNT #num-matches] [MAXLEN #len]", -3, lpos).flags(READONLY).key(1, RO | ACCESS)
            .since("6.0.6").about("Finds where a value occurs."),
        Command::new("lmove @source @destination <LEFT|RIGHT> <LEFT|RIGHT>", 5, lmove).flags(WRITE | DENYOOM).key(1, RW | ACCESS | DELETE).key(2, RW | INSERT)
            .since("6.2.0").about("Moves an element from an end of one list to an end of another."),
        Command::new("rpoplpush @source @destination", 3, rpoplpush).flags(WRITE | DENYOOM).key(1, RW | ACCESS | DELETE).key(2, RW | INSERT)
            .since("1.2.0").about("Moves an element from the back of one list to the front of another."),
        Command::new("lmpop #numkeys @key... <LEFT|RIGHT> [COUNT #count]", -4, lmpop).flags(WRITE).keys(Keys::at(1).counted(), RW | ACCESS | DELETE)
            .since("7.0.0").about("Takes elements from the first of several lists that has any."),
    ]
}

/// The words that a command uses for the ends of a list.
fn end(args: Args, index: usize) -> Result<End, Error> {
    match &*args.keyword(index) {
        b"LEFT" => Ok(End::Front),
        b"RIGHT" => Ok(End::Back),
        _ => Err(Error::Syntax),
    }
}

fn push_event(end: End) -> &'static str {
    if end == End::Front { "lpush" } else { "rpush" }
}

fn pop_event(end: End) -> &'static str {
    if end == End::Front { "lpop" } else { "rpop" }
}

/// A negative index counts from the back.
fn absolute(index: i64, len: usize) -> i64 {
    if index < 0 { index + len as i64 } else { index }
}

fn existing_index(index: i64, len: usize) -> Option<usize> {
    absolute(index, len).try_into().ok().filter(|&index| index < len)
}

/// The indexes from `start` to `stop` inclusive that exist.
fn existing_range(start: i64, stop: i64, len: usize) -> Range<usize> {
    let end = absolute(stop, len).saturating_add(1).clamp(0, len as i64);
    absolute(start, len).clamp(0, end) as usize..end as usize
}

/// The end that a signed count starts from, and its size.
fn directed(count: i64) -> (End, usize) {
    (if count < 0 { End::Back } else { End::Front }, count.unsigned_abs() as usize)
}

/// A limit of 0 is no limit.
fn limit(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}

#[inline]
fn push(cx: &mut Context, args: Args, end: End) -> Outcome {
    let mut list = cx.db.write_or_create::<List>(args[1], push_event(end))?;
    list.push(end, args.rest(2));
    Ok(cx.reply.count(list.view().len()))
}

fn push_existing(cx: &mut Context, args: Args, end: End) -> Outcome {
    let Some(mut list) = cx.db.write::<List>(args[1], push_event(end))? else { return Ok(cx.reply.int(0)) };
    list.push(end, args.rest(2));
    Ok(cx.reply.count(list.view().len()))
}

fn lpush(cx: &mut Context, args: Args) -> Outcome {
    push(cx, args, End::Front)
}

fn rpush(cx: &mut Context, args: Args) -> Outcome {
    push(cx, args, End::Back)
}

fn lpushx(cx: &mut Context, args: Args) -> Outcome {
    push_existing(cx, args, End::Front)
}

fn rpushx(cx: &mut Context, args: Args) -> Outcome {
    push_existing(cx, args, End::Back)
}

/// Pops one element as a string or, with a count, up to that many as an array.
#[inline]
fn pop_into(reply: &mut Reply, list: &mut Writer<List>, end: End, count: Option<usize>) -> Replied {
    let popped = count.unwrap_or(1).min(list.view().len());
    if count.is_some() {
        reply.array(popped);
    }
    for element in list.view().iter(end, 0).take(popped) {
        reply.bulk(element);
    }
    list.cut(end, popped);
    Replied
}

#[inline]
fn pop(cx: &mut Context, args: Args, end: End) -> Outcome {
    let count = match args.len() {
        2 => None,
        3 => Some(args.count(2)?),
        _ => return Err(Error::arity(pop_event(end))),
    };
    Ok(match cx.db.write::<List>(args[1], pop_event(end))? {
        Some(mut list) => pop_into(&mut cx.reply, &mut list, end, count),
        None if count.is_some() => cx.reply.null_array(),
        None => cx.reply.null(),
    })
}

fn lpop(cx: &mut Context, args: Args) -> Outcome {
    pop(cx, args, End::Front)
}

fn rpop(cx: &mut Context, args: Args) -> Outcome {
    pop(cx, args, End::Back)
}

/// A pop from the first of several lists that exists.
struct MultiPop<'a> {
    keys: &'a [&'a [u8]],
    end: End,
    count: Option<usize>,
}

impl<'a> MultiPop<'a> {
    /// Reads the arguments from the number of keys, which is at `index`, on.
    fn parse(args: Args<'a>, index: usize) -> Result<Self, Error> {
        let keys = at_least(1, args[index], "ERR numkeys should be greater than 0")?;
        let keys = args.rest(index + 1).get(..keys).filter(|keys| index + 1 + keys.len() < args.len());
        let keys = keys.ok_or(Error::Syntax)?;
        let (end, mut count) = (end(args, index + 1 + keys.len())?, None);
        let mut options = args.options(index + 2 + keys.len());
        while let Some(keyword) = options.keyword() {
            if *keyword != *b"COUNT" || count.is_some() {
                return Err(Error::Syntax);
            }
            count = Some(at_least(1, options.value()?, "ERR count should be greater than 0")?);
        }
        Ok(Self { keys, end, count: count.or(Some(1)) })
    }

    /// Replies with the key and what was popped. If no list exists, there is no reply yet.
    fn attempt(&self, cx: &mut Context) -> Result<Option<Replied>, Error> {
        for key in self.keys {
            if let Some(mut list) = cx.db.write::<List>(key, pop_event(self.end))? {
                cx.reply.array(2);
                cx.reply.bulk(key);
                return Ok(Some(pop_into(&mut cx.reply, &mut list, self.end, self.count)));
            }
        }
        Ok(None)
    }
}

fn lmpop(cx: &mut Context, args: Args) -> Outcome {
    Ok(MultiPop::parse(args, 1)?.attempt(cx)?.unwrap_or_else(|| cx.reply.null_array()))
}

/// Moves an element from the key at index 1 to the key at index 2, and replies with it. If the source is
/// missing, there is no reply yet.
fn attempt_move(cx: &mut Context, args: Args, from: End, to: End) -> Result<Option<Replied>, Error> {
    let (source, destination) = (args[1], args[2]);
    let Some(list) = cx.db.write::<List>(source, pop_event(from))? else { return Ok(None) };
    let element = list.view().iter(from, 0).next().expect("a stored list has an element");
    let element = SmallVec::<[u8; 256]>::from_slice(element);
    drop(list);
    // The push comes first: it may fail, and a list that moves onto itself must never be empty, or it
    // would lose its deadline.
    cx.db.write_or_create::<List>(destination, push_event(to))?.push(to, &[&element]);
    cx.db.write_or_create::<List>(source, pop_event(from))?.cut(from, 1);
    Ok(Some(cx.reply.bulk(element)))
}

fn lmove(cx: &mut Context, args: Args) -> Outcome {
    Ok(attempt_move(cx, args, end(args, 3)?, end(args, 4)?)?.unwrap_or_else(|| cx.reply.null()))
}

fn rpoplpush(cx: &mut Context, args: Args) -> Outcome {
    Ok(attempt_move(cx, args, End::Back, End::Front)?.unwrap_or_else(|| cx.reply.null()))
}

fn llen(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.reply.count(cx.db.read::<List>(args[1])?.unwrap_or_default().len()))
}

fn lindex(cx: &mut Context, args: Args) -> Outcome {
    let Some(list) = cx.db.read::<List>(args[1])? else { return Ok(cx.reply.null()) };
    Ok(cx.reply.bulk_or_null(existing_index(args.int(2)?, list.len()).and_then(|index| list.get(index))))
}

fn lset(cx: &mut Context, args: Args) -> Outcome {
    let mut list = cx.db.write::<List>(args[1], "lset")?.ok_or(Error::NoSuchKey)?;
    let index = existing_index(args.int(2)?, list.view().len());
    list.set(index.ok_or(Error::Fixed("ERR index out of range"))?, args[3]);
    Ok(cx.reply.ok())
}

fn lrange(cx: &mut Context, args: Args) -> Outcome {
    let (start, stop) = (args.int(2)?, args.int(3)?);
    let list = cx.db.read::<List>(args[1])?.unwrap_or_default();
    let range = existing_range(start, stop, list.len());
    cx.reply.array(range.len());
    for element in list.iter(End::Front, range.start).take(range.len()) {
        cx.reply.bulk(element);
    }
    Ok(Replied)
}

fn ltrim(cx: &mut Context, args: Args) -> Outcome {
    let (start, stop) = (args.int(2)?, args.int(3)?);
    if let Some(mut list) = cx.db.write::<List>(args[1], "ltrim")? {
        let len = list.view().len();
        let kept = existing_range(start, stop, len);
        list.cut(End::Back, len - kept.end);
        list.cut(End::Front, kept.start);
        // In Redis even an LTRIM that removes nothing aborts a watcher and sends its event.
        list.touch();
    }
    Ok(cx.reply.ok())
}

fn lrem(cx: &mut Context, args: Args) -> Outcome {
    let (from, count) = directed(args.int_in(2, NEGATABLE)?);
    let list = cx.db.write::<List>(args[1], "lrem")?;
    Ok(cx.reply.count(list.map_or(0, |mut list| list.remove(args[3], from, limit(count)))))
}

fn linsert(cx: &mut Context, args: Args) -> Outcome {
    let offset = match &*args.keyword(2) {
        b"BEFORE" => 0,
        b"AFTER" => 1,
        _ => return Err(Error::Syntax),
    };
    let Some(mut list) = cx.db.write::<List>(args[1], "linsert")? else { return Ok(cx.reply.int(0)) };
    let pivot = list.view().iter(End::Front, 0).position(|element| same(element, args[3]));
    let Some(pivot) = pivot else { return Ok(cx.reply.int(-1)) };
    list.insert(pivot + offset, args[4]);
    Ok(cx.reply.count(list.view().len()))
}

fn lpos(cx: &mut Context, args: Args) -> Outcome {
    const ZERO_RANK: Error = Error::Fixed(
        "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
         or use negative to start from the end of the list",
    );
    let (mut from, mut skipped, mut count, mut compared) = (End::Front, 0, None, usize::MAX);
    let mut options = args.options(3);
    while let Some(keyword) = options.keyword() {
        let value = options.value()?;
        match &*keyword {
            b"RANK" => {
                let (end, rank) = directed(Args(&[value]).int_in(0, NEGATABLE)?);
                (from, skipped) = (end, rank.checked_sub(1).ok_or(ZERO_RANK)?);
            }
            b"COUNT" => count = Some(limit(at_least(0, value, "ERR COUNT can't be negative")?)),
            b"MAXLEN" => compared = limit(at_least(0, value, "ERR MAXLEN can't be negative")?),
            _ => return Err(Error::Syntax),
        }
    }
    let list = cx.db.read::<List>(args[1])?.unwrap_or_default();
    let mut indexes = (list.iter(from, 0).take(compared).enumerate())
        .filter(|(_, element)| same(element, args[2]))
        .map(|(distance, _)| if from == End::Front { distance } else { list.len() - 1 - distance })
        .skip(skipped);
    let Some(count) = count else {
        return Ok(match indexes.next() {
            Some(index) => cx.reply.count(index),
            None => cx.reply.null(),
        });
    };
    let (header, mut found) = (cx.reply.defer(), 0);
    for index in indexes.take(count) {
        cx.reply.count(index);
        found += 1;
    }
    Ok(cx.reply.finish(header, |reply| reply.array(found)))
}

/// An integer of at least `least`. Anything else gets the one `error`.
pub(super) fn at_least(least: usize, text: &[u8], error: &'static str) -> Result<usize, Error> {
    let count = parse_int(text).and_then(|count| count.try_into().ok());
    count.filter(|&count| count >= least).ok_or(Error::Fixed(error))
}

#[cfg(test)]
mod tests {
    use crate::engine::testing::TestEngine;

    #[test]
    fn a_list_is_pushed_and_popped_at_both_ends_and_goes_with_its_last_element() {
        let mut db = TestEngine::new();
        db.run("LPUSHX l a").is("0");
        db.run("LPUSH l b a").is("2");
        db.run("RPUSHX l c d e").is("5");
        db.run("LPOP l").is("a");
        db.run("RPOP l 2").is("[e d]");
        db.run("RPOP l 0").is("[]");
        db.run("LMPOP 2 none l LEFT COUNT 9").is("[l [b c]]");
        db.run("EXISTS l").is("0");
        db.run("LPOP l").is_raw("$-1\r\n");
        db.run("LPOP l 1").is_raw("*-1\r\n");
        db.run("LMPOP 2 l LEFT").is_error("ERR syntax error");
    }

    #[test]
    fn ranges_are_clamped_and_indexes_are_not() {
        let mut db = TestEngine::new();
        db.run("RPUSH l a b c d").is("4");
        db.run("LRANGE l -9223372036854775808 9223372036854775807").is("[a b c d]");
        db.run("LRANGE l 0 -5").is("[]");
        db.run("LINDEX l -5").is_null();
        db.run("LSET l 4 x").is_error("ERR index out of range");
        db.run("LSET l -2 x").is("OK");
        db.run("LTRIM l 1 -2").is("OK");
        db.run("LRANGE l 0 -1").is("[b x]");
        db.run("LTRIM l 1 0").is("OK");
        db.run("EXISTS l").is("0");
    }

    #[test]
    fn searches_start_from_either_end() {
        let mut db = TestEngine::new();
        db.run("RPUSH l a b a c a").is("5");
        db.run("LPOS l a RANK -2").is("2");
        db.run("LPOS l a COUNT 0 MAXLEN 4").is("[0 2]");
        db.run("LINSERT l AFTER c x").is("6");
        db.run("LINSERT l BEFORE none x").is("-1");
        db.run("LREM l -2 a").is("2");
        db.run("LRANGE l 0 -1").is("[a b c x]");
    }

    #[test]
    fn a_list_that_moves_onto_itself_keeps_its_deadline() {
        let mut db = TestEngine::new();
        db.run("RPUSH l only").is("1");
        db.run("PEXPIRE l 500").is("1");
        db.run("LMOVE l l LEFT RIGHT").is("only");
        db.run("PTTL l").is("500");
    }

    #[test]
    fn a_move_to_another_type_loses_nothing() {
        let mut db = TestEngine::new();
        db.run("RPUSH l a b").is("2");
        db.run("SET text 1").is("OK");
        db.run("RPOPLPUSH l text")
            .is_error("WRONGTYPE Operation against a key holding the wrong kind of value");
        db.run("RPOPLPUSH l other").is("b");
        db.run("LRANGE l 0 -1").is("[a]");
    }
}
