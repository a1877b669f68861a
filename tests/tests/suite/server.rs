//! The extension in a server that is installed, pooled, restarted or short of resources.

mod any_schema;
mod exhaustion;
mod installation;
mod memory_limits;
mod namesakes;
mod operations;
mod pooling;
mod recovery_conflicts;
mod upgrade;
