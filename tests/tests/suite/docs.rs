//! What the project publishes beside the extension: its pages and its monitoring files.

mod drivers;
mod manual;
mod plain_recipes;
mod prometheus;
