//! The settings of listeners and connections.

use super::*;

settings! {
    pub struct Network at [network] {}
    Unchanged bind: Vec<String> = "bind", Words, "127.0.0.1";
    Unchanged port: u16 = "port", Int(0, 65535), "6379";
    Startup tcp_backlog: i32 = "tcp-backlog", Int(0, I32), "511";
}
