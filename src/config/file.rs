//! Reading settings at start-up, from a file and from flags.

use std::path::Path;

use super::access::Directive;
use super::{Config, Setting};
use crate::resp::split_words;

impl Config {
    /// Takes redis-server's arguments: an optional file, then `--name value...`, which override it.
    pub fn from_arguments(arguments: &[String]) -> Result<Self, String> {
        let mut config = Self::default();
        let mut rest = arguments;
        if let Some(file) = rest.first().filter(|first| !first.starts_with("--")) {
            config.load(Path::new(file))?;
            rest = &rest[1..];
        }
        for flag in rest.chunk_by(|_, next| !next.starts_with("--")) {
            let name =
                flag[0].strip_prefix("--").ok_or_else(|| format!("unexpected argument {:?}", flag[0]))?;
            // A name and its value may also come as one quoted argument.
            let words: Vec<_> = name.split_whitespace().chain(flag[1..].iter().map(String::as_str)).collect();
            let origin = format!("--{}", name.escape_debug());
            config.apply(&words, &origin).map_err(|cause| format!("{origin}: {cause}"))?;
        }
        Ok(config)
    }

    fn load(&mut self, path: &Path) -> Result<(), String> {
        let unreadable = |error| format!("cannot read {}: {error}", path.display());
        let text = std::fs::read(path).map_err(unreadable)?;
        self.file = Some(std::path::absolute(path).map_err(unreadable)?);
        for (index, line) in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).enumerate() {
            if !line.is_empty() && !line.starts_with(b"#") {
                let origin = format!("{}:{}", path.display(), index + 1);
                self.apply_line(line, &origin).map_err(|cause| format!("{origin}: {cause}"))?;
            }
        }
        Ok(())
    }

    fn apply_line(&mut self, line: &[u8], origin: &str) -> Result<(), String> {
        let words = split_words(line).ok_or("unbalanced quotes")?;
        let words: Result<Vec<_>, _> = words.iter().map(|word| str::from_utf8(word)).collect();
        self.apply(&words.map_err(|error| error.to_string())?, origin)
    }

    fn apply(&mut self, words: &[&str], origin: &str) -> Result<(), String> {
        let (name, values) = words.split_first().ok_or("a setting's name is missing")?;
        let directives = match &*name.to_ascii_lowercase() {
            "user" => Some(&mut self.access.users),
            "rename-command" => Some(&mut self.access.renames),
            _ => None,
        };
        if let Some(directives) = directives {
            let words = values.iter().map(|word| word.to_string()).collect();
            directives.push(Directive { origin: origin.into(), words });
            return Ok(());
        }
        let setting = Setting::find(name.as_bytes()).ok_or_else(|| format!("unknown setting {name:?}"))?;
        if values.len() != 1 && !setting.is_list {
            return Err(format!("{name} takes one value"));
        }
        let mut value = values.join(" ");
        if setting.names[0] == "save"
            && std::mem::replace(&mut self.has_own_save_points, true)
            && !value.is_empty()
        {
            value = format!("{} {value}", (setting.get)(self));
        }
        (setting.set)(self, &value).map_err(|cause| format!("bad value {value:?} for {name}: {cause}"))
    }
}
