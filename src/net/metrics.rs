//! The HTTP endpoint that Prometheus scrapes.

use std::rc::Rc;

use super::Server;

pub fn start(_: &Rc<Server>) -> Result<(), String> {
    Ok(())
}
