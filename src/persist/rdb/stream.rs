//! Streams.
//!
//! ```text
//! stream: | nodes: base id and listpack | length | last id | first id, greatest deleted id, added | groups |
//! node:   | live | deleted | number of names | names | 0 | entries |
//! entry:  | flags | ms - base ms | seq - base seq | values, or a count and pairs | elements before this |
//! group:  | name | last id | read | pending: id, time, count | consumers: name, seen, active, ids |
//! ```
//!
//! Nodes keep their bounds both ways, and deleted entries are left out.

use std::collections::BTreeMap;
use std::io::BufRead;

use super::Chunk;
use super::input::{Corrupt, Flaw, Input};
use super::listpack::{self, Builder, Elements};
use crate::value::stream::{
    Cursor, Delivery, Group, History, IDEMPOTENCE_DEFAULTS, Id, LargeStream, Node, Times,
};
use crate::value::{Entry, Stream};

/// Each type byte adds to the one before.
pub const PLAIN: u8 = 15;
pub const WITH_COUNTERS: u8 = 19;
pub const WITH_ACTIVE_TIMES: u8 = 21;
pub const WITH_IDEMPOTENCE: u8 = 26;
pub const WITH_NACKS: u8 = 27;

const DELETED: i64 = 1;
const SHARED_NAMES: i64 = 2;
const BAD_NODE: Flaw = "invalid stream node";
const BAD_GROUP: Flaw = "invalid consumer group";

/// Writes the type [`WITH_ACTIVE_TIMES`].
pub fn write(out: &mut Chunk, stream: &Stream) {
    let mut builder = Builder::default();
    out.length(stream.nodes().len() as u64);
    for node in stream.nodes().values() {
        out.string(&node.base().to_bytes());
        write_node(&mut builder, node);
        builder.finish(|bytes| out.string(bytes));
    }
    out.length(stream.len() as u64);
    for id in [stream.history.last, stream.first_id(), stream.history.max_deleted] {
        write_id(out, id);
    }
    out.length(stream.history.added as u64);
    out.length(stream.groups.len() as u64);
    for (name, group) in &stream.groups {
        out.string(name);
        write_group(out, group);
    }
}

fn write_id(out: &mut Chunk, id: Id) {
    out.length(id.ms);
    out.length(id.seq);
}

fn write_node(out: &mut Builder, node: &Node) {
    for number in [node.live(), 0, node.names().count()] {
        out.integer(number as i64);
    }
    node.names().for_each(|name| out.text(&name));
    out.integer(0);
    for item in node.items() {
        let (shares, fields) = (item.shared_names.is_some(), item.field_count() as i64);
        out.integer(if shares { SHARED_NAMES } else { 0 });
        out.integer((item.id.ms - node.base().ms) as i64);
        out.integer(item.id.seq.wrapping_sub(node.base().seq) as i64);
        if !shares {
            out.integer(fields);
        }
        item.body.for_each(|text| out.text(&text));
        out.integer(if shares { 3 + fields } else { 4 + 2 * fields });
    }
}

fn write_group(out: &mut Chunk, group: &Group) {
    write_id(out, group.cursor.last);
    out.length(group.cursor.read.unwrap_or(-1) as u64);
    out.length(group.pending().len() as u64);
    for (id, pending) in group.pending() {
        out.raw(&id.to_bytes());
        out.raw(&pending.delivery.time.to_le_bytes());
        out.length(pending.delivery.count as u64);
    }
    out.length(group.consumers().len() as u64);
    for (name, consumer) in group.consumers() {
        out.string(name);
        out.raw(&consumer.times.seen.to_le_bytes());
        out.raw(&consumer.times.active.to_le_bytes());
        out.length(consumer.pending.len() as u64);
        consumer.pending.iter().for_each(|id| out.raw(&id.to_bytes()));
    }
}

pub fn read(input: &mut Input<impl BufRead>, code: u8, key: &[u8]) -> Result<Entry, Corrupt> {
    let (mut stream, mut top) = (LargeStream::default(), None);
    for _ in 0..input.length()? {
        let base = input.decode(|bytes| bytes.try_into().map(Id::from_bytes).map_err(|_| BAD_NODE))?;
        let node = input.decode(|bytes| read_node(listpack::read(bytes)?, base, &mut top).ok_or(BAD_NODE))?;
        node.into_iter().for_each(|node| stream.insert_node(node));
    }
    let len = input.length()?;
    stream.history = History { last: read_id(input)?, max_deleted: Id::ZERO, added: len as i64 };
    if code >= WITH_COUNTERS {
        // The first id follows from the entries.
        read_id(input)?;
        (stream.history.max_deleted, stream.history.added) = (read_id(input)?, input.length()? as i64);
    }
    if len != stream.len() as u64 || top > Some(stream.history.last) || stream.history.added < 0 {
        return Err(input.corrupt("a stream's counters do not fit its entries"));
    }
    for _ in 0..input.length()? {
        let name = input.string()?.into();
        let group = read_group(input, code, key, &stream)?;
        if stream.groups.insert(name, group).is_some() {
            return Err(input.corrupt(BAD_GROUP));
        }
    }
    if code >= WITH_IDEMPOTENCE {
        let (settings, producers) = ([input.length()? as i64, input.length()? as i64], input.length()?);
        if settings != IDEMPOTENCE_DEFAULTS || producers > 0 {
            return Err(lacking(input, key, "idempotent XADD"));
        }
        // Two statistics, of producers that are forgotten by now.
        input.length()?;
        input.length()?;
    }
    Ok(Entry::large(key, stream, None))
}

fn lacking(input: &Input<impl BufRead>, key: &[u8], feature: &str) -> Corrupt {
    let key = String::from_utf8_lossy(key);
    input.corrupt(format_args!("key '{key}' is a stream that uses {feature}, which is not supported"))
}

fn read_id(input: &mut Input<impl BufRead>) -> Result<Id, Corrupt> {
    Ok(Id { ms: input.length()?, seq: input.length()? })
}

fn integer(elements: &mut Elements) -> Option<i64> {
    elements.next()?.integer()
}

/// Splits off `count` elements, of which there must be at least one.
fn split<'a>(elements: &mut Elements<'a>, count: i64) -> Option<std::iter::Take<Elements<'a>>> {
    let (count, start) = (usize::try_from(count).ok()?, elements.clone());
    elements.nth(count.checked_sub(1)?).map(|_| start.take(count))
}

/// Gives nothing if the node is invalid, and no node if it has no live entry. `top` is the last live id.
fn read_node(mut elements: Elements, base: Id, top: &mut Option<Id>) -> Option<Option<Node>> {
    let [live, deleted, name_count] =
        [integer(&mut elements)?, integer(&mut elements)?, integer(&mut elements)?];
    let names = split(&mut elements, name_count)?;
    (integer(&mut elements)? == 0).then_some(())?;
    let mut node = None;
    for _ in 0..live.checked_add(deleted)? {
        let [flags, ms, seq] = [integer(&mut elements)?, integer(&mut elements)?, integer(&mut elements)?];
        let id = Id { ms: base.ms.wrapping_add_signed(ms), seq: base.seq.wrapping_add_signed(seq) };
        let own_names = flags & SHARED_NAMES == 0;
        let count = if own_names { integer(&mut elements)?.checked_mul(2)? } else { name_count };
        let body = split(&mut elements, count)?;
        (integer(&mut elements)? == count + 3 + i64::from(own_names)).then_some(())?;
        if flags & DELETED == 0 {
            (top.replace(id) < Some(id)).then_some(())?;
            let node = node.get_or_insert_with(|| Node::new(id, names.clone().map(|name| name.text()), 0));
            node.push(id, own_names, body.map(|element| element.text()));
        }
    }
    node.iter_mut().for_each(Node::seal);
    (elements.next().is_none() && node.as_ref().map_or(0, Node::live) as i64 == live).then_some(node)
}

fn read_group(
    input: &mut Input<impl BufRead>,
    code: u8,
    key: &[u8],
    stream: &Stream,
) -> Result<Group, Corrupt> {
    let last = read_id(input)?;
    let read = if code >= WITH_COUNTERS { Some(input.length()? as i64) } else { stream.added_up_to(last) };
    let mut group = Group::new(Cursor { last, read: read.filter(|&read| read >= 0) });
    let mut unowned = BTreeMap::new();
    for _ in 0..input.length()? {
        let id = Id::from_bytes(input.array()?);
        let delivery = Delivery { time: i64::from_le_bytes(input.array()?), count: input.length()? as i64 };
        if unowned.insert(id, delivery).is_some() {
            return Err(input.corrupt(BAD_GROUP));
        }
    }
    for _ in 0..input.length()? {
        let (name, seen) = (input.string()?.to_vec(), i64::from_le_bytes(input.array()?));
        let active = if code >= WITH_ACTIVE_TIMES { i64::from_le_bytes(input.array()?) } else { seen };
        if group.set_consumer(&name, Times { seen, active }).is_some() {
            return Err(input.corrupt(BAD_GROUP));
        }
        for _ in 0..input.length()? {
            let id = Id::from_bytes(input.array()?);
            group.assign(id, &name, input.check(unowned.remove(&id).ok_or(BAD_GROUP))?);
        }
    }
    if code >= WITH_NACKS && input.length()? > 0 {
        return Err(lacking(input, key, "XNACK"));
    }
    if unowned.is_empty() { Ok(group) } else { Err(input.corrupt(BAD_GROUP)) }
}
