//! Tests of the built program, over TCP on loopback.

mod atomicity;
mod busy;
mod durability;
mod examples;
mod metadata;
mod migration;
mod payloads;
mod protocol;
mod redis_tools;
mod startup;
mod support;
