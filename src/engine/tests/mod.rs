mod dataset;
mod durability_property;
mod generator;
mod pitfalls;
mod retry;
mod rollback;
mod transactions;
mod undo_property;
