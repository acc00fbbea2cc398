//! Random commands, built from the syntax in their table rows, that tend to hit the [`super::dataset`].

use fastrand::Rng;

use super::dataset;
use crate::command::syntax::{self, Argument, Shape, ValueType};
use crate::command::{self, Command, Flags};
use crate::engine::testing::{START_MS, TestEngine};
use crate::persist::rdb::payload;
use crate::value::{Entry, Kind};

pub type Words = Vec<Vec<u8>>;

/// The keys for HyperLogLog commands, which refuse the dataset's strings.
pub const SKETCHES: [&str; 3] = ["sketch:small", "sketch:large", "sketch:missing"];

/// Every command that can change the data.
pub fn write_commands() -> Vec<&'static Command> {
    command::all().iter().filter(|command| command.is(Flags::WRITE) && !command.is(Flags::FINAL)).collect()
}

pub struct Generator {
    pub random: Rng,
}

/// One command in the making.
struct Draft {
    words: Words,
    /// The kind of value that its keys should hold, if it has one.
    kind: Option<Kind>,
    /// How often the next repeated argument must repeat, if a count came before it.
    announced: Option<usize>,
    takes_sketches: bool,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed) }
    }

    /// As [`dataset::fill`], with a sparse and a dense HyperLogLog besides.
    pub fn fill(&mut self, db: &mut TestEngine) {
        dataset::fill(db, &mut self.random);
        db.run("PFADD sketch:small a b c").is("1");
        db.run("PFADD sketch:large d e f").is("1");
        db.run("PFDEBUG TODENSE sketch:large").is("1");
    }

    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.random.usize(..choices.len())].into()
    }

    pub fn command(&mut self, command: &Command) -> Words {
        let group = command.group.names().0;
        let kind = match group {
            "sorted-set" | "geo" => Some(Kind::ZSet),
            "bitmap" => Some(Kind::String),
            _ => Kind::ALL.into_iter().find(|kind| kind.name() == group),
        };
        let words = command.name.split('|').map(|word| word.as_bytes().to_vec()).collect();
        let mut draft = Draft { words, kind, announced: None, takes_sketches: group == "hyperloglog" };
        self.sequence(&syntax::parse(command.syntax), &mut draft);
        draft.words
    }

    fn sequence(&mut self, arguments: &[Argument], draft: &mut Draft) {
        for argument in arguments {
            if argument.optional && self.random.u8(..3) > 0 {
                continue;
            }
            let times =
                if argument.repeated { draft.announced.take().unwrap_or(self.random.usize(1..4)) } else { 1 };
            for _ in 0..times {
                match &argument.shape {
                    Shape::Keyword(word) => draft.words.push(word.as_bytes().to_vec()),
                    Shape::Sequence(parts) => self.sequence(parts, draft),
                    Shape::Choice(parts) => {
                        let chosen = self.random.usize(..parts.len());
                        self.sequence(&parts[chosen..=chosen], draft);
                    }
                    Shape::Value(_, "serialized-value") => {
                        let value = dataset::element(self.random.usize(..8));
                        draft.words.push(payload::of_value(&Entry::string(b"", value.as_bytes(), None)));
                    }
                    Shape::Value(kind, name) => {
                        let word = self.value(*kind, name, draft);
                        draft.words.push(word.into_bytes());
                    }
                }
            }
        }
    }

    fn value(&mut self, kind: ValueType, name: &str, draft: &mut Draft) -> String {
        let by_name = draft.words.iter().any(|word| word.ends_with(b"lex"));
        match (kind, name) {
            (ValueType::Key, _) if draft.takes_sketches => self.pick(&SKETCHES),
            (_, "encoding") => self.pick(&["u1", "u8", "i13", "u63", "i64"]),
            // The dataset's scores are all in the south-west corner of the map.
            (_, "longitude") => self.pick(&["-180", "-179.5", "13.4"]),
            (_, "latitude") => self.pick(&["-85.05", "-84.9", "38.1"]),
            (_, "lowerbound" | "upperbound") => self.pick(&["-5", "0", "200", "99999"]),
            (ValueType::Key, _) => dataset::key(&mut self.random, draft.kind),
            (ValueType::Integer, _) if name.starts_with("num") => {
                draft.announced.insert(self.random.usize(1..4)).to_string()
            }
            (ValueType::Integer, "unix-time-seconds") => {
                (START_MS / 1000 + self.random.i64(-50..500)).to_string()
            }
            (ValueType::Integer, "unix-time-milliseconds") => {
                (START_MS + self.random.i64(-5000..50_000)).to_string()
            }
            (ValueType::Integer, "db" | "destination-db" | "index1" | "index2") => self.pick(&["0", "1"]),
            (ValueType::Integer, _) => {
                self.pick(&["-700", "-2", "-1", "0", "0", "1", "1", "2", "3", "5", "300", "5000"])
            }
            (_, "group") => self.pick(&["behind", "behind", "behind", "done", "new"]),
            (_, "consumer") => self.pick(&["ann", "bob", "cy"]),
            (_, "min-idle-time") => self.pick(&["0", "0", "0", "500"]),
            (_, "id") if draft.words[0] == b"xreadgroup" => self.pick(&[">", ">", ">", "0", "1"]),
            (_, "id" | "threshold" | "last-id" | "lastid" | "max-deleted-id") => {
                self.pick(&["0", "1", "1", "2", "3", "5", "101", "150", "210", "300"])
            }
            (_, "timeout") => self.pick(&["0", "0.5"]),
            (_, "min" | "max") if by_name => self.pick(&["-", "+", "[e1", "(e3", "[e5", "(e599"]),
            (_, "min" | "max") => self.pick(&["-inf", "+inf", "0", "1", "(2", "3", "250"]),
            (ValueType::Double, _) | (_, "start" | "stop") => self.pick(&["-1", "0", "1", "2", "2.5", "300"]),
            (ValueType::String, _) => match self.random.u8(..20) {
                0 => "long".repeat(self.random.usize(20..1500)),
                1..5 => self.random.u8(..8).to_string(),
                5..8 => dataset::element(self.random.usize(..2 * dataset::LARGE)),
                _ => dataset::element(self.random.usize(..8)),
            },
        }
    }
}
