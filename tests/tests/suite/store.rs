//! The cache's use of shared and private memory.

mod capacity;
mod private_memory;
