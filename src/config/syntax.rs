//! The kinds of value that a setting can have, and how each is spelled.

use std::fmt::Display;
use std::path::PathBuf;

use crate::number::parse_int;

pub trait Syntax<T> {
    const IS_LIST: bool = false;

    /// Fails with the cause, in Redis's words.
    fn parse(&self, text: &str) -> Result<T, String>;
    fn print(&self, value: &T) -> String;

    /// For a value of which the text may give only a part.
    fn update(&self, value: &mut T, text: &str) -> Result<(), String> {
        self.parse(text).map(|parsed| *value = parsed)
    }
}

pub struct Text;

impl Syntax<String> for Text {
    fn parse(&self, text: &str) -> Result<String, String> {
        Ok(text.to_owned())
    }

    fn print(&self, value: &String) -> String {
        value.clone()
    }
}

/// An integer within inclusive bounds.
pub struct Int(pub i64, pub i64);

impl<T: TryFrom<i64> + Display> Syntax<T> for Int {
    fn parse(&self, text: &str) -> Result<T, String> {
        let value = parse_int(text.as_bytes()).ok_or("argument couldn't be parsed into an integer")?;
        let value = (self.0..=self.1).contains(&value).then(|| value.try_into().ok()).flatten();
        value.ok_or_else(|| format!("argument must be between {} and {} inclusive", self.0, self.1))
    }

    fn print(&self, value: &T) -> String {
        value.to_string()
    }
}

/// A number of bytes of at least this many, with an optional unit: `k` is 1000 and `kb` 1024.
pub struct Memory(pub usize);

impl Syntax<usize> for Memory {
    fn parse(&self, text: &str) -> Result<usize, String> {
        const UNITS: [(&str, usize); 8] = [
            ("", 1),
            ("b", 1),
            ("k", 1000),
            ("kb", 1 << 10),
            ("m", 1_000_000),
            ("mb", 1 << 20),
            ("g", 1_000_000_000),
            ("gb", 1 << 30),
        ];
        let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let scale = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        let bytes = scale.and_then(|(_, scale)| digits.parse::<usize>().ok()?.checked_mul(*scale));
        let bytes = bytes.ok_or("argument must be a memory value")?;
        if !(self.0..=i64::MAX as usize).contains(&bytes) {
            return Err(format!("argument must be between {} and {} inclusive", self.0, i64::MAX));
        }
        Ok(bytes)
    }

    fn print(&self, value: &usize) -> String {
        value.to_string()
    }
}

pub struct YesNo;

impl Syntax<bool> for YesNo {
    fn parse(&self, text: &str) -> Result<bool, String> {
        Choice(&[("yes", true), ("no", false)])
            .parse(text)
            .map_err(|_| "argument must be 'yes' or 'no'".into())
    }

    fn print(&self, value: &bool) -> String {
        if *value { "yes" } else { "no" }.into()
    }
}

/// One of a few words.
pub struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Syntax<T> for Choice<T> {
    fn parse(&self, text: &str) -> Result<T, String> {
        self.0
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text))
            .map(|(_, value)| *value)
            .ok_or_else(|| none_of(&self.0.iter().map(|(word, _)| *word).collect::<Vec<_>>()))
    }

    fn print(&self, value: &T) -> String {
        self.0.iter().filter(|(_, own)| own == value).map(|(word, _)| *word).take(1).collect()
    }
}

fn none_of(words: &[&str]) -> String {
    format!("argument(s) must be one of the following: {}", words.join(", "))
}

/// One of a few words, kept as that word.
pub struct Word(pub &'static [&'static str]);

impl Syntax<&'static str> for Word {
    fn parse(&self, text: &str) -> Result<&'static str, String> {
        self.0.iter().copied().find(|word| word.eq_ignore_ascii_case(text)).ok_or_else(|| none_of(self.0))
    }

    fn print(&self, value: &&str) -> String {
        value.to_string()
    }
}

/// One or more of a few words, of which the first stands for none of the others.
pub struct Several(pub &'static [&'static str]);

impl Syntax<Vec<&'static str>> for Several {
    const IS_LIST: bool = true;

    fn parse(&self, text: &str) -> Result<Vec<&'static str>, String> {
        let given: Vec<_> = text.split(' ').map(|word| Word(self.0).parse(word)).collect::<Result<_, _>>()?;
        Ok(self.0[1..].iter().copied().filter(|word| given.contains(word)).collect())
    }

    fn print(&self, value: &Vec<&str>) -> String {
        if value.is_empty() { self.0[0].into() } else { value.join(" ") }
    }
}

/// A syntax, the few of its values that Indivis can honour, and the feature that the others ask for.
pub struct Only<S>(pub S, pub &'static [&'static str], pub &'static str);

impl<T, S: Syntax<T>> Syntax<T> for Only<S> {
    const IS_LIST: bool = S::IS_LIST;

    fn parse(&self, text: &str) -> Result<T, String> {
        let value = self.0.parse(text)?;
        let is_honoured = self.1.contains(&&*self.0.print(&value));
        is_honoured.then_some(value).ok_or_else(|| format!("Indivis does not support {}", self.2))
    }

    fn print(&self, value: &T) -> String {
        self.0.print(value)
    }
}

pub struct Words;

impl Syntax<Vec<String>> for Words {
    const IS_LIST: bool = true;

    fn parse(&self, text: &str) -> Result<Vec<String>, String> {
        Ok(text.split_whitespace().map(str::to_owned).collect())
    }

    fn print(&self, value: &Vec<String>) -> String {
        value.join(" ")
    }
}

pub struct Percentiles;

impl Syntax<Vec<f64>> for Percentiles {
    const IS_LIST: bool = true;

    fn parse(&self, text: &str) -> Result<Vec<f64>, String> {
        let percent = |word: &str| word.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
        text.split_whitespace()
            .map(percent)
            .collect::<Option<_>>()
            .ok_or("percentiles must be between 0 and 100".into())
    }

    fn print(&self, value: &Vec<f64>) -> String {
        value.iter().map(f64::to_string).collect::<Vec<_>>().join(" ")
    }
}

/// The name of a file or folder inside `dir`.
pub struct FileName;

impl Syntax<String> for FileName {
    fn parse(&self, text: &str) -> Result<String, String> {
        let is_name = !matches!(text, "" | "." | "..") && !text.contains(['/', '\\', '\0']);
        is_name.then(|| text.to_owned()).ok_or("the value can't be a path, just a filename".into())
    }

    fn print(&self, value: &String) -> String {
        value.clone()
    }
}

/// A save is due after this long, if there have been this many changes.
#[derive(Clone)]
pub struct SavePoint {
    pub seconds: i64,
    pub changes: u64,
}

pub struct SavePoints;

impl Syntax<Vec<SavePoint>> for SavePoints {
    const IS_LIST: bool = true;

    fn parse(&self, text: &str) -> Result<Vec<SavePoint>, String> {
        let point = |words: &[String]| {
            let seconds = words[0].parse().ok().filter(|&seconds| seconds > 0)?;
            Some(SavePoint { seconds, changes: words.get(1)?.parse().ok()? })
        };
        Words.parse(text)?.chunks(2).map(point).collect::<Option<_>>().ok_or("Invalid save parameters".into())
    }

    fn print(&self, value: &Vec<SavePoint>) -> String {
        value.iter().map(|point| format!("{} {}", point.seconds, point.changes)).collect::<Vec<_>>().join(" ")
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fsync {
    Always,
    #[default]
    EverySecond,
    No,
}

pub const FSYNC: Choice<Fsync> =
    Choice(&[("everysec", Fsync::EverySecond), ("always", Fsync::Always), ("no", Fsync::No)]);

/// An existing folder, kept as an absolute path. A relative one starts from the one before it, as with `cd`.
pub struct Folder;

impl Syntax<PathBuf> for Folder {
    fn parse(&self, text: &str) -> Result<PathBuf, String> {
        let mut folder = PathBuf::new();
        self.update(&mut folder, text).map(|()| folder)
    }

    fn print(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }

    fn update(&self, value: &mut PathBuf, text: &str) -> Result<(), String> {
        // The trailing dot makes the system refuse a file.
        let path = if text.is_empty() { PathBuf::new() } else { value.join(text).join("./.") };
        path.canonicalize().map(|folder| *value = folder).map_err(|error| error.to_string())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum LogLevel {
    Debug,
    Verbose,
    #[default]
    Notice,
    Warning,
    Nothing,
}

pub const LOG_LEVEL: Choice<LogLevel> = Choice(&[
    ("debug", LogLevel::Debug),
    ("verbose", LogLevel::Verbose),
    ("notice", LogLevel::Notice),
    ("warning", LogLevel::Warning),
    ("nothing", LogLevel::Nothing),
]);

/// What `rollback-on-error` applies to, from least to most.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum RollbackScope {
    #[default]
    No,
    Scripts,
    All,
}

pub const ROLLBACK_SCOPE: Choice<RollbackScope> =
    Choice(&[("no", RollbackScope::No), ("scripts", RollbackScope::Scripts), ("all", RollbackScope::All)]);

/// Which clients may use a dangerous feature.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Exposure {
    #[default]
    No,
    Local,
    Yes,
}

pub const EXPOSURE: Choice<Exposure> =
    Choice(&[("no", Exposure::No), ("yes", Exposure::Yes), ("local", Exposure::Local)]);
