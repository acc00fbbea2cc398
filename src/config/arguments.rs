//! redis-server's arguments: a file, `-` for standard input, and `--name value...`.

use std::path::Path;

use super::Config;
use super::file::{Loader, read, words_of};

impl Config {
    /// The file is read first, then standard input, then the flags, and each overrides those before it.
    pub fn from_arguments(arguments: &[String]) -> Result<Self, String> {
        let (reads_input, mut rest) = match arguments {
            [dash, rest @ ..] | [rest @ .., dash] if dash == "-" => (true, rest),
            rest => (false, rest),
        };
        let mut loader = Loader::starting_in(&Self::default().dir);
        if let Some(file) = rest.first().filter(|first| !first.starts_with('-')) {
            loader.config.file = Some(loader.config.dir.join(file).components().collect());
            loader.load(Path::new(file))?;
            rest = &rest[1..];
        }
        if reads_input {
            let text = read(std::io::stdin()).map_err(|error| format!("cannot read stdin: {error}"))?;
            loader.apply_text(&text, "stdin")?;
        }
        while let [flag, after @ ..] = rest {
            let failed = |cause| format!("{}: {cause}", flag.split(' ').take(1).collect::<String>());
            // A name and its values may also come as one argument, which is then read as a line of a file.
            let mut words = words_of(flag.strip_prefix("--").unwrap_or(flag).as_bytes()).map_err(failed)?;
            // A setting's first value may look like a flag. `--save` alone is an old way to turn saving off.
            let owed = usize::from(words.len() == 1 && !words[0].eq_ignore_ascii_case("save"));
            let values = owed + after.iter().skip(owed).take_while(|word| !word.starts_with("--")).count();
            words.extend(after.iter().take(values).cloned());
            let origin = format!("--{}", words.first().map_or("", String::as_str).escape_debug());
            loader.apply(&words, &origin)?;
            rest = after.get(values..).unwrap_or_default();
        }
        Ok(loader.config)
    }
}
