//! The command line.

use std::process::ExitCode;

use clap::{Arg, Command};

use crate::config::{Access, Config, SETTINGS};
use crate::service;

/// Runs the server with the process's arguments, until it is told to stop.
pub fn run() -> ExitCode {
    let names: Vec<_> = SETTINGS
        .iter()
        .filter(|setting| !matches!(setting.access, Access::Inert | Access::Hidden))
        .map(|setting| format!("  --{} {:?}", setting.names[0], setting.default))
        .collect();
    let matches = Command::new("indivis")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .override_usage("indivis [redis.conf] [--name value...] [-]")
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
                .help("A configuration file, then settings that override it. With -, settings are read from standard input too")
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
    Config::from_arguments(&arguments)
        .and_then(serve)
        .inspect_err(|cause| eprintln!("indivis: {cause}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve(config: Config) -> Result<(), String> {
    service::start(&config)?;
    tracing::info!("Indivis {}, process {}", env!("CARGO_PKG_VERSION"), std::process::id());
    if !config.ignored.is_empty() {
        tracing::info!(
            "These settings have no effect: {}",
            Vec::from_iter(config.ignored.clone()).join(", ")
        );
    }
    // Otherwise the log would repeat on the terminal what standard error is about to say.
    let logs_elsewhere = !config.process.logfile.is_empty() || config.process.syslog_enabled;
    let outcome = crate::net::serve(config);
    if logs_elsewhere && let Err(cause) = &outcome {
        tracing::error!("{cause}");
    }
    service::stop();
    outcome
}
