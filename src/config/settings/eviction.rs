//! The settings of the memory limit.

use super::*;

settings! {
    pub struct Eviction at [eviction] {}
    Any maxmemory: usize = "maxmemory", Memory(0), "0";
    Any policy: () = "maxmemory-policy", Choice(&[("noeviction", ())]), "noeviction";
}
