//! The commands and categories of Redis, its bundled modules and Valkey that this server may lack.
//!
//! A rule that names one is kept and has no effect, so that an operator's files load as they are. Any other
//! unknown name is an error, because a misspelt `-flushall` must not pass in silence.

const CATEGORIES: &str = "array bloom cms cuckoo json search tdigest timeseries topk";

const COMMANDS: &str = "\
    sentinel trimslots cluster|migration cluster|slot-stats cluster|syncslots \
    hotkeys module|load module|loadex module|unload xcfgset xidmprecord xnack \
    arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget armset arnext arop \
    arring arscan arseek arset \
    vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim \
    client|capa client|import-source clusterscan commandlog delifeq script|show \
    cluster|cancelslotmigrations cluster|flushslot cluster|getslotmigrations cluster|migrateslots";

/// What comes before the dot in the commands of modules.
const MODULES: &str = "_ft bf cf cms ft json search tdigest timeseries topk ts";

fn is_among(names: &str, name: &[u8]) -> bool {
    names.split(' ').any(|known| known.as_bytes().eq_ignore_ascii_case(name))
}

pub fn is_absent_category(name: &[u8]) -> bool {
    is_among(CATEGORIES, name)
}

/// Any subcommand of such a command counts too.
pub fn is_absent_command(name: &[u8]) -> bool {
    let before = |mark| memchr::memchr(mark, name).map(|at| &name[..at]);
    is_among(COMMANDS, name)
        || before(b'|').is_some_and(|container| is_among(COMMANDS, container))
        || before(b'.').is_some_and(|module| is_among(MODULES, module))
}
