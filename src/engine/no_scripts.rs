use crate::command::{Args, Context, Error, Outcome, ScriptRequest};
pub trait Host {
    fn cx(&mut self) -> &mut Context;
    fn serve_others(&mut self);
}
pub struct Scripts;
impl Scripts {
    pub fn new() -> Self {
        Self
    }
    pub fn run(&mut self, _: &mut dyn Host, _: ScriptRequest, _: Args) -> Outcome {
        Err(Error::Fixed("ERR scripts are not connected to the engine"))
    }
}
