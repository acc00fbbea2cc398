//! Random data with every type in its packed and its large form, and a way to read all of it back.

use fastrand::Rng;

use crate::engine::testing::TestEngine;
use crate::value::Kind;

/// More elements than any packed form holds.
pub const LARGE: usize = 530;
const FORMS: [&str; 5] = ["small", "numbers", "large", "expired", "missing"];

pub fn element(number: usize) -> String {
    format!("e{number}")
}

/// A key that usually holds `kind`.
pub fn key(random: &mut Rng, kind: Option<Kind>) -> String {
    let kind = kind.filter(|_| random.u8(..10) > 0).or(random.choice(Kind::ALL)).unwrap();
    format!("{}:{}", kind.name(), FORMS[[0, 0, 1, 2, 2, 2, 3, 4][random.usize(..8)]])
}

pub fn all_keys() -> Vec<String> {
    Kind::ALL.iter().flat_map(|kind| FORMS.map(|form| format!("{}:{form}", kind.name()))).collect()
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
    entries.chain(groups).map(|line| line.split(' ').map(String::from).collect()).collect()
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

/// Replaces the contents of database 0, and leaves it selected.
pub fn fill(db: &mut TestEngine, random: &mut Rng) {
    db.run("SELECT 0").is("OK");
    db.run("FLUSHALL").is("OK");
    for kind in Kind::ALL {
        for form in &FORMS[..4] {
            let key = format!("{}:{form}", kind.name());
            let elements = match *form {
                "large" => (0..LARGE).map(element).collect(),
                "numbers" => (1..random.usize(2..7)).map(|number| number.to_string()).collect(),
                _ => (0..random.usize(1..7)).map(element).collect(),
            };
            for command in creation(random, kind, &key, elements) {
                assert!(!db.call(&command).0.starts_with(b"-"));
            }
            if kind == Kind::Hash && *form != "numbers" {
                // Some fields have expired by the end, and some have long to live. The first one stays.
                for (number, ttl) in [(0, 50_000), (1, 70_000), (2, 1), (5, 9000), (6, 1)] {
                    db.run(&format!("HPEXPIRE {key} {ttl} FIELDS 1 {}", element(number)));
                }
            }
            if *form == "expired" || random.bool() {
                db.run(&format!(
                    "PEXPIRE {key} {}",
                    if *form == "expired" { 1 } else { random.u32(9000..99_000) }
                ))
                .is("1");
            }
        }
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
