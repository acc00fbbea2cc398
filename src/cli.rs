//! The command line.

use std::process::ExitCode;

use clap::{Arg, Command};

use crate::config::{Config, SETTINGS};

/// Runs the server with the process's arguments, until it is told to stop.
pub fn run() -> ExitCode {
    let names: Vec<_> =
        SETTINGS.iter().map(|setting| format!("  --{} {:?}", setting.names[0], setting.default)).collect();
    let matches = Command::new("indivis")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .override_usage("indivis [redis.conf] [--name value...]")
        .disable_version_flag(true)
        .arg(
            Arg::new("version")
                .short('v')
                .long("version")
                .action(clap::ArgAction::Version)
                .help("Print version"),
        )
        .arg(
            Arg::new("arguments")
                .help("A configuration file, then settings that override it")
                .num_args(0..)
                .allow_hyphen_values(true)
                .trailing_var_arg(true),
        )
        .after_help(format!(
            "Settings, with their defaults (redis.conf.example explains each):\n{}",
            names.join("\n")
        ))
        .get_matches();
    let arguments: Vec<String> = matches.get_many("arguments").into_iter().flatten().cloned().collect();
    let outcome = Config::from_arguments(&arguments).and_then(|config| {
        crate::logging::set_level(config.loglevel);
        crate::logging::start();
        tracing::info!("Indivis {}, process {}", env!("CARGO_PKG_VERSION"), std::process::id());
        crate::net::serve(config)
    });
    outcome
        .inspect_err(|cause| eprintln!("indivis: {cause}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
