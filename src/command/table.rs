//! The table of all commands, and finding one by its name in any letter case.

use std::sync::LazyLock;

use super::{Command, Error};

const BUCKET_BITS: u32 = 11;
const EMPTY: u16 = u16::MAX;

struct Table {
    commands: Vec<Command>,
    /// Ids of the top-level commands, by open addressing.
    buckets: [u16; 1 << BUCKET_BITS],
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table { commands: Vec::new(), buckets: [EMPTY; _] };
    for (group, commands) in super::families() {
        for command in commands {
            table.commands.push(command.placed(table.commands.len(), group));
        }
    }
    for id in 0..table.commands.len() {
        let name = table.commands[id].name;
        if let Some((container, _)) = name.split_once('|') {
            let container = table.commands.iter_mut().find(|command| command.name == container);
            container.expect("a subcommand has a container").subcommands.push(id);
        } else {
            let free = probe(name.as_bytes()).find(|&bucket| table.buckets[bucket] == EMPTY);
            table.buckets[free.expect("the probe is endless")] = id as u16;
        }
    }
    table
});

/// The buckets to try, from a hash of a few letters that ignores their case.
#[inline(always)]
fn probe(name: &[u8]) -> impl Iterator<Item = usize> + use<> {
    let letter = |index: usize| name.get(index).map_or(0, |letter| letter | 0x20);
    let sample = [letter(0), letter(1), letter(name.len() / 2), letter(name.len().wrapping_sub(1))];
    let hash = u32::from_le_bytes(sample).wrapping_add(name.len() as u32 * 0x8081).wrapping_mul(0x9e37_79b1);
    ((hash >> (32 - BUCKET_BITS)) as usize..).map(|bucket| bucket % (1 << BUCKET_BITS))
}

pub fn all() -> &'static [Command] {
    &TABLE.commands
}

#[inline]
pub fn by_id(id: usize) -> &'static Command {
    &TABLE.commands[id]
}

/// A top-level command.
#[inline]
pub fn find(name: &[u8]) -> Option<&'static Command> {
    let table = &*TABLE;
    let is_named = |command: &&Command| {
        command.name.len() == name.len()
            && command.name.bytes().zip(name).all(|(own, given)| own == given.to_ascii_lowercase())
    };
    probe(name.get(..64).unwrap_or(name))
        .map_while(|bucket| table.commands.get(usize::from(table.buckets[bucket])))
        .find(is_named)
}

impl Command {
    pub fn subcommand(&self, name: &[u8]) -> Option<&'static Self> {
        let is_named =
            |command: &&Self| command.name.as_bytes()[self.name.len() + 1..].eq_ignore_ascii_case(name);
        self.subcommands.iter().map(|&id| by_id(id)).find(is_named)
    }

    /// This command or its subcommand, whatever name `args` start with.
    #[inline]
    pub(super) fn with_arguments(&'static self, args: &[&[u8]]) -> Result<&'static Self, Refusal> {
        let mut command = self;
        if !self.subcommands.is_empty() && args.len() > 1 {
            command = self.subcommand(args[1]).ok_or(Refusal::UnknownSubcommand(self))?;
        }
        if command.accepts(args.len()) { Ok(command) } else { Err(Refusal::Arity(command)) }
    }
}

/// Why some words are not a command.
#[derive(Clone, Copy)]
pub enum Refusal {
    Unknown,
    UnknownSubcommand(&'static Command),
    Arity(&'static Command),
}

/// The command or subcommand that `args`, which are not empty, call for.
#[inline]
pub fn lookup(args: &[&[u8]]) -> Result<&'static Command, Refusal> {
    find(args[0]).ok_or(Refusal::Unknown)?.with_arguments(args)
}

impl Refusal {
    pub fn error(self, args: &[&[u8]]) -> Error {
        const QUOTED: usize = 128;
        fn clip(word: &[u8], most: usize) -> &[u8] {
            &word[..word.iter().take(most).take_while(|&&byte| byte != 0).count()]
        }
        match self {
            Self::Arity(command) => Error::arity(command.name),
            Self::UnknownSubcommand(_) => {
                let advice = format!("'. Try {} HELP.", args[0].to_ascii_uppercase().escape_ascii());
                Error::quoting("ERR unknown subcommand '", clip(args[1], QUOTED), &advice)
            }
            Self::Unknown => {
                let mut text = [b"ERR unknown command '", clip(args[0], QUOTED), b"'"].concat();
                if args.len() > 1 {
                    text.extend_from_slice(b", with args beginning with: ");
                }
                let full = text.len() + QUOTED;
                for word in &args[1..] {
                    if text.len() >= full {
                        break;
                    }
                    text.extend([b"'", clip(word, full - text.len()), b"' "].concat());
                }
                Error::Text(text.into())
            }
        }
    }
}
