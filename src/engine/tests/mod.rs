mod dataset;
mod generator;
mod retry;
mod rollback;
mod transactions;
mod undo_property;
