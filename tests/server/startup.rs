//! Arguments, the configuration file, and stopping.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use crate::support::{INDIVIS, Server, eventually, free_port};

/// What the program says when it refuses to start.
pub fn refusal(arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(INDIVIS).args(arguments).current_dir(&folder).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn flags_override_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "# a comment\r\nDATABASES 4\r\n\r\nlua-time-limit \"100\"\r\n").unwrap();
    let server = Server::start(&[file.path().to_str().unwrap(), "--busy-reply-threshold", "200"]);
    let settings: Vec<String> = server.connect().run("CONFIG GET databases lua-time-limit");
    assert_eq!(settings, ["databases", "4", "lua-time-limit", "200"]);
}

#[test]
fn a_refusal_to_start_names_its_cause() {
    assert!(refusal(&["--no-such", "1"]).contains("unknown setting \"no-such\""));
    assert!(refusal(&["--port", "-1"]).contains("argument must be between 0 and 65535"));
    assert!(refusal(&["--dir", "/no/such/folder"]).contains("No such file or directory"));
    assert!(refusal(&["missing.conf"]).contains("cannot read missing.conf"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "hz 10\nhertz 10\n").unwrap();
    assert!(refusal(&[file.path().to_str().unwrap()]).contains(":2: unknown setting \"hertz\""));
    let server = Server::start(&[]);
    let cause = refusal(&["--port", &server.port.to_string()]);
    assert!(cause.contains(&format!("127.0.0.1:{}: Address already in use", server.port)), "{cause}");
}

#[test]
fn help_and_version_print_and_exit() {
    for (flag, text) in [("--help", "--port \"6379\""), ("--version", env!("CARGO_PKG_VERSION"))] {
        let output = Command::new(INDIVIS).arg(flag).output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains(text));
    }
}

#[test]
fn the_example_file_loads_and_names_every_setting() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/redis.conf.example");
    let text = std::fs::read_to_string(path).unwrap();
    let mut from_example = Server::start(&[path]).connect().run::<Vec<(String, String)>>("CONFIG GET *");
    let mut defaults = Server::start(&[]).connect().run::<Vec<(String, String)>>("CONFIG GET *");
    for (name, _) in &defaults {
        assert!(
            text.split([' ', '\n', ',', '.', '(', ')']).any(|word| word == name),
            "{name} is not documented"
        );
    }
    for settings in [&mut from_example, &mut defaults] {
        settings.retain(|(name, _)| !["port", "dir"].contains(&&**name));
    }
    assert_eq!(from_example, defaults);
}

#[test]
fn signals_and_shutdown_stop_the_server_cleanly() {
    for way in ["TERM", "INT", "SHUTDOWN"] {
        let mut server = Server::start(&[]);
        let mut socket = server.socket();
        assert_eq!(socket.ask("PING"), "+PONG");
        if way == "SHUTDOWN" {
            socket.send("SHUTDOWN\r\n")
        } else {
            server.signal(way)
        }
        socket.expect_closed();
        assert!(server.wait_for_exit().success());
    }
}

#[test]
fn a_log_file_that_cannot_be_written_stops_even_a_daemon() {
    let cause = refusal(&["--daemonize", "yes", "--logfile", "no/such/folder"]);
    assert!(cause.contains("cannot open the log file no/such/folder"), "{cause}");
}

#[test]
fn each_signal_saves_as_its_setting_says() {
    for (signal, save_points, is_saved) in [("TERM", "", true), ("INT", "100 100", false)] {
        let mut server = Server::start(&[
            "--shutdown-on-sigterm",
            "save",
            "--shutdown-on-sigint",
            "nosave",
            "--save",
            save_points,
        ]);
        server.signal("HUP");
        server.connect().run::<()>("SET a 1");
        server.signal(signal);
        assert!(server.wait_for_exit().success());
        assert_eq!(server.path("dump.rdb").exists(), is_saved);
    }
}

/// A server on this port with its files in `folder`.
fn service(folder: &tempfile::TempDir, port: u16) -> Command {
    let mut command = Command::new(INDIVIS);
    command.args(["--port", &port.to_string(), "--bind 127.0.0.1", "--save", "--daemonize yes"]);
    command.args(["--pidfile pid", "--logfile log", "--dir"]).arg(folder.path());
    command
}

#[test]
fn a_daemon_keeps_its_pid_file_and_a_second_one_says_why_it_failed() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    // The output ends when the daemon is ready, or has failed.
    let [first, second] = [(); 2].map(|()| service(&folder, port).output().unwrap());
    let pid = std::fs::read_to_string(folder.path().join("pid"));
    let mut client =
        crate::support::Client(redis::Client::open(("127.0.0.1", port)).unwrap().get_connection().unwrap());
    let real_pid = client.info("process_id");
    client.try_call::<()>(&["SHUTDOWN"]).unwrap_err();
    assert!(first.status.success() && first.stderr.is_empty());
    assert!(String::from_utf8_lossy(&second.stderr).contains("already in use"));
    assert!(std::fs::read_to_string(folder.path().join("log")).unwrap().contains("already in use"));
    assert_eq!(pid.unwrap(), real_pid + "\n");
    eventually(|| !folder.path().join("pid").exists());
}

#[test]
fn systemd_hears_of_loading_readiness_and_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let address = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&address).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let hear = || {
        let mut message = [0; 200];
        let len = systemd.recv(&mut message).unwrap_or(0);
        String::from_utf8_lossy(&message[..len]).into_owned()
    };
    let mut process = service(&folder, free_port())
        .args(["--supervised", "auto"])
        .env("NOTIFY_SOCKET", address)
        .spawn()
        .unwrap();
    let heard = hear() + &hear();
    rustix::process::kill_process(rustix::process::Pid::from_child(&process), rustix::process::Signal::TERM)
        .unwrap();
    assert_eq!(heard, "STATUS=Loading the data\nSTATUS=Ready to accept connections\nREADY=1\n");
    assert_eq!(hear(), "STOPPING=1\n");
    assert!(process.wait().unwrap().success());
}
