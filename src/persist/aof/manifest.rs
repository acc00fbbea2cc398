//! The list of the files that make up an append-only log, in Redis 7's format:
//!
//! ```text
//! file appendonly.aof.2.base.rdb seq 2 type b
//! file appendonly.aof.2.incr.aof seq 2 type i
//! ```

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::persist::files;
use crate::resp::split_words;

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub name: String,
    sequence: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    folder: PathBuf,
    /// What the names of the files start with.
    stem: String,
    pub base: Option<Part>,
    pub increments: Vec<Part>,
}

impl Manifest {
    /// The manifest that the settings point to, which is empty if there is none yet.
    pub fn read(config: &Config) -> io::Result<Self> {
        let (folder, stem) = (config.dir.join(&config.appenddirname), config.appendfilename.clone());
        let mut manifest = Self { folder, stem, base: None, increments: Vec::new() };
        let path = manifest.path();
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(manifest),
            text => text.map_err(files::about(&path))?,
        };
        for (index, line) in
            text.lines().enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        {
            let invalid = || {
                io::Error::other(format!("{}:{}: not a valid line of a manifest", path.display(), index + 1))
            };
            manifest.add_line(line).ok_or_else(invalid)?;
        }
        if manifest.is_empty() {
            return Err(io::Error::other(format!("{}: the manifest lists no file", path.display())));
        }
        Ok(manifest)
    }

    fn add_line(&mut self, line: &str) -> Option<()> {
        let words = split_words(line.as_bytes())?;
        let field = |name: &str| {
            let [_, value] =
                words.as_chunks().0.iter().find(|[key, _]| key.eq_ignore_ascii_case(name.as_bytes()))?;
            str::from_utf8(value).ok()
        };
        let name = field("file").filter(|name| !name.contains('/'))?.to_owned();
        let part = Part { name, sequence: field("seq")?.parse::<u32>().ok()?.into() };
        match field("type")? {
            "b" if self.base.is_none() => self.base = Some(part),
            "i" if self.increments.last().is_none_or(|last| last.sequence < part.sequence) => {
                self.increments.push(part)
            }
            // A file that a rewrite has made obsolete.
            "h" => {}
            _ => return None,
        }
        Some(())
    }

    pub fn write(&self) -> io::Result<()> {
        let mut text = String::new();
        for (part, kind) in
            self.base.iter().map(|base| (base, 'b')).chain(self.increments.iter().map(|it| (it, 'i')))
        {
            let is_plain = part.name.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'\\".contains(&byte));
            let name = if is_plain {
                part.name.clone()
            } else {
                format!("\"{}\"", part.name.as_bytes().escape_ascii())
            };
            text += &format!("file {name} seq {} type {kind}\n", part.sequence);
        }
        files::replace(&self.path(), |file| file.write_all(text.as_bytes())).map(drop)
    }

    pub fn create_folder(&self) -> io::Result<()> {
        if self.folder.is_dir() {
            return Ok(());
        }
        std::fs::create_dir(&self.folder)
            .and_then(|()| files::sync_folder_of(&self.folder))
            .map_err(files::about(&self.folder))
    }

    /// With no manifest, a new log would overwrite the parts of one that has lost its own.
    pub fn check_folder_is_unused(&self) -> io::Result<()> {
        let prefix = format!("{}.", self.stem);
        let holds_commands = |file: &std::fs::DirEntry| {
            let name = file.file_name().display().to_string();
            name.starts_with(&prefix)
                && name.ends_with(".aof")
                && file.metadata().is_ok_and(|it| it.len() > 0)
        };
        match std::fs::read_dir(&self.folder).into_iter().flatten().flatten().find(holds_commands) {
            None => Ok(()),
            Some(file) => Err(io::Error::other(format!(
                "{} is missing, but {} holds commands: restore the one or move the other away",
                self.path().display(),
                file.path().display()
            ))),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.parts().next().is_none()
    }

    /// The files in the order of their replay.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.base.iter().chain(&self.increments)
    }

    /// What to lock: a name outside the folder, which may not exist yet.
    pub fn claim(config: &Config) -> PathBuf {
        config.dir.join(format!("{}-{}", config.appenddirname, config.appendfilename))
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{}.manifest", self.stem))
    }

    pub fn path_of(&self, part: &Part) -> PathBuf {
        self.folder.join(&part.name)
    }

    pub fn add_increment(&mut self) -> PathBuf {
        let sequence = self.increments.last().map_or(1, |last| last.sequence + 1);
        let name = format!("{}.{sequence}.incr.aof", self.stem);
        self.increments.push(Part { name: name.clone(), sequence });
        self.folder.join(name)
    }

    /// The manifest after a rewrite that keeps this many of the latest increments, and its base's path.
    pub fn rewritten(&self, increments: usize) -> (Self, PathBuf) {
        let sequence = self.base.as_ref().map_or(1, |base| base.sequence + 1);
        let base = Part { name: format!("{}.{sequence}.base.rdb", self.stem), sequence };
        let (path, increments) =
            (self.path_of(&base), self.increments[self.increments.len() - increments..].to_vec());
        (Self { base: Some(base), increments, ..self.clone() }, path)
    }

    /// The single file of Redis 6 and earlier, if there is one in `dir` that has not been moved in yet.
    pub fn single_file(&self, dir: &Path) -> Option<PathBuf> {
        let was_interrupted =
            self.base.as_ref().is_some_and(|base| base.name == self.stem && !self.path_of(base).exists());
        Some(dir.join(&self.stem)).filter(|path| (self.is_empty() || was_interrupted) && path.is_file())
    }

    /// Makes the single file the base, as Redis does.
    pub fn adopt(&mut self, single_file: &Path) -> io::Result<()> {
        self.base = Some(Part { name: self.stem.clone(), sequence: 1 });
        self.create_folder()?;
        self.write()?;
        let target = self.folder.join(&self.stem);
        std::fs::rename(single_file, &target).map_err(files::about(single_file))?;
        files::sync_folder_of(&target)?;
        files::sync_folder_of(single_file)
    }
}
