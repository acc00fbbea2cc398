//! EXEC: running a client's queued commands as one unit.

use smallvec::SmallVec;

use super::Executor;
use crate::command::{self, Args, Error, Outcome};
use crate::resp::Replied;

impl Executor<'_> {
    pub(super) fn exec(&mut self) -> Outcome {
        let cx = &mut self.cx;
        let client = &mut cx.clients[cx.caller];
        let transaction = &mut client.session.transaction;
        if !transaction.open {
            return Err(Error::Fixed("ERR EXEC without MULTI"));
        }
        if transaction.spoiled {
            cx.end_transaction();
            return Err(Error::Fixed("EXECABORT Transaction discarded because of previous errors."));
        }
        if !cx.watches.holds(&client.watchlist, cx.db.now()) {
            cx.end_transaction();
            return Ok(cx.reply.null_array());
        }
        cx.watches.clear(&mut client.watchlist);
        cx.db.unit.effects.wanted = cx.watches.len() > 0;
        let queue = std::mem::take(&mut transaction.queue);
        cx.reply.array(queue.len());
        for (id, arguments) in queue.iter() {
            let arguments: SmallVec<[&[u8]; 16]> = arguments.collect();
            if let Err(error) = self.perform(command::by_id(id), Args(&arguments)) {
                self.cx.reply.error(error.text());
            }
        }
        self.cx.client().session.transaction.queue = queue;
        self.cx.end_transaction();
        Ok(Replied)
    }
}
