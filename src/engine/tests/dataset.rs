//! Random data with every type in its packed and its large form, and a way to read all of it back.

use fastrand::Rng;

use crate::engine::testing::TestEngine;
use crate::value::Kind;

/// More elements than any packed form holds.
pub const LARGE: usize = 530;
const FORMS: [&str; 5] = ["small", "numbers", "large", "expired", "missing"];
/// Values that only some commands make sense of: HyperLogLogs, places, and members with equal scores.
const SPECIAL: [&str; 3] = ["sketch", "geo", "lex"];
/// The longitude and latitude that places lie around.
const CENTRE: [f64; 2] = [13.4, 38.1];

fn split(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}

pub fn element(number: usize) -> String {
    format!("e{number}")
}

/// A key that usually belongs to `family`, which is the name of a type or one of [`SPECIAL`].
pub fn key(random: &mut Rng, family: Option<&str>) -> String {
    let family = family.filter(|_| random.u8(..15) > 0).unwrap_or(random.choice(Kind::ALL).unwrap().name());
    let forms: &[usize] =
        if SPECIAL.contains(&family) { &[0, 0, 2, 2, 4] } else { &[0, 0, 0, 1, 2, 2, 2, 3, 4] };
    format!("{family}:{}", FORMS[*random.choice(forms).unwrap()])
}

pub fn all_keys() -> Vec<String> {
    let families = Kind::ALL.map(Kind::name).into_iter().chain(SPECIAL);
    families.flat_map(|family| FORMS.map(|form| format!("{family}:{form}"))).collect()
}

/// The commands that store `elements` as a value of this kind.
fn creation(random: &mut Rng, kind: Kind, key: &str, elements: Vec<String>) -> Vec<Vec<String>> {
    let mut number = || random.u16(..if elements.len() < LARGE { 5 } else { 500 }).to_string();
    let (command, arguments) = match kind {
        Kind::String => ("SET", vec![elements.concat().repeat(1 + elements.len() / LARGE * 2)]),
        Kind::List => {
            ("RPUSH", elements.iter().map(|it| it.repeat(if it.len() > 3 { 9 } else { 1 })).collect())
        }
        Kind::Set => ("SADD", elements.clone()),
        Kind::ZSet => ("ZADD", elements.iter().flat_map(|it| [number(), it.clone()]).collect()),
        Kind::Hash => ("HSET", elements.iter().flat_map(|it| [it.clone(), number()]).collect()),
        Kind::Stream => return stream_creation(key, &elements),
    };
    vec![[vec![command.into(), key.into()], arguments].concat()]
}

/// Entries with the ids 1-0 and up, a group that is behind, and one that has read and acknowledged them all.
fn stream_creation(key: &str, elements: &[String]) -> Vec<Vec<String>> {
    // A few nodes are enough, and every dump reads them all.
    let entries = elements.iter().take(210).zip(1..).map(|(element, id)| {
        format!("XADD {key} {id} {} {element}", if id % 4 == 0 { "other" } else { "name" })
    });
    let groups = [
        format!("XGROUP CREATE {key} behind 0"),
        format!("XREADGROUP GROUP behind ann COUNT 2 STREAMS {key} >"),
        format!("XREADGROUP GROUP behind bob COUNT {} STREAMS {key} >", 1 + elements.len() / 50),
        format!("XGROUP CREATE {key} done $"),
    ];
    entries.chain(groups).map(|line| split(&line)).collect()
}

/// All of a stream but for what a replay need not keep: its nodes, and when its consumers were last there.
fn stream_contents(mut info: Vec<String>) -> Vec<String> {
    for at in 1..info.len() {
        if ["radix-tree-keys", "radix-tree-nodes", "seen-time", "active-time"].contains(&&*info[at - 1]) {
            info[at].clear();
        }
    }
    info
}

/// A point within a few hundred kilometres of [`CENTRE`].
pub fn coordinate(random: &mut Rng, axis: usize) -> String {
    format!("{:.5}", CENTRE[axis] + random.f64() * 4.0 - 2.0)
}

/// The commands that store the [`SPECIAL`] values.
fn special_creation(random: &mut Rng) -> Vec<Vec<String>> {
    let mut commands = vec![split("PFDEBUG TODENSE sketch:large")];
    for (form, len) in [("small", 6), ("large", 140)] {
        let mut create = |head: &str, member: fn(&mut Rng, String) -> String| {
            let members: Vec<_> = (0..len).map(|number| member(random, element(number))).collect();
            commands.insert(0, split(&format!("{head}:{form} {}", members.join(" "))));
        };
        create("PFADD sketch", |_, name| name);
        create("ZADD lex", |_, name| format!("1 {name}"));
        create("GEOADD geo", |random, name| {
            format!("{} {} {name}", coordinate(random, 0), coordinate(random, 1))
        });
    }
    commands
}

/// The commands that fill an empty database. Some of what they store expires after a millisecond.
pub fn commands(random: &mut Rng) -> Vec<Vec<String>> {
    let mut commands = special_creation(random);
    for kind in Kind::ALL {
        for form in &FORMS[..4] {
            let key = format!("{}:{form}", kind.name());
            let elements = match *form {
                "large" => (0..LARGE).map(element).collect(),
                "numbers" => (1..random.usize(2..7)).map(|number| number.to_string()).collect(),
                _ => (0..random.usize(1..7)).map(element).collect(),
            };
            commands.extend(creation(random, kind, &key, elements));
            if kind == Kind::Hash && *form != "numbers" {
                // Some fields have expired by the end, and some have long to live. The first one stays.
                for (number, ttl) in [(0, 50_000), (1, 70_000), (2, 1), (5, 9000), (6, 1)] {
                    commands.push(split(&format!("HPEXPIRE {key} {ttl} FIELDS 1 {}", element(number))));
                }
            }
            if *form == "expired" || random.bool() {
                let ttl = if *form == "expired" { 1 } else { random.u32(9000..99_000) };
                commands.push(split(&format!("PEXPIRE {key} {ttl}")));
            }
        }
    }
    commands
}

/// Replaces the contents of database 0, and leaves it selected.
pub fn fill(db: &mut TestEngine, random: &mut Rng) {
    db.run("SELECT 0").is("OK");
    db.run("FLUSHALL").is("OK");
    for command in commands(random) {
        assert!(!db.call(&command).0.starts_with(b"-"));
    }
    db.advance_ms(2);
}

/// Every live key of the first two databases with its deadline and contents, in the order the server gives.
pub fn dump(db: &mut TestEngine) -> Vec<(String, Vec<String>)> {
    let mut all = Vec::new();
    for index in [1, 0] {
        db.run_as("reader", &format!("SELECT {index}")).is("OK");
        for key in db.run_as("reader", "KEYS *").strings() {
            let mut ask = |words: &[&str]| db.call_as("reader", words);
            let name = ask(&["TYPE", &key]).text();
            let contents = match Kind::ALL.into_iter().find(|kind| kind.name() == name).unwrap() {
                Kind::String => vec![hex::encode(ask(&["GET", &key]).0)],
                Kind::List => ask(&["LRANGE", &key, "0", "-1"]).strings(),
                Kind::Stream => {
                    stream_contents(ask(&["XINFO", "STREAM", &key, "FULL", "COUNT", "0"]).strings())
                }
                Kind::Set => ask(&["SMEMBERS", &key]).strings(),
                Kind::ZSet => ask(&["ZRANGE", &key, "0", "-1", "WITHSCORES"]).strings(),
                Kind::Hash => {
                    let pairs = ask(&["HGETALL", &key]).strings();
                    let (fields, count) =
                        (pairs.iter().step_by(2).map(String::as_str), (pairs.len() / 2).to_string());
                    let question: Vec<_> =
                        ["HPEXPIRETIME", &key, "FIELDS", &count].into_iter().chain(fields).collect();
                    let deadlines = ask(&question).strings();
                    pairs
                        .chunks(2)
                        .zip(deadlines)
                        .map(|(pair, at)| format!("{} {at}", pair.join("=")))
                        .collect()
                }
            };
            all.push((format!("{index} {key} {name} {}", ask(&["PEXPIRETIME", &key]).text()), contents));
        }
    }
    all
}
