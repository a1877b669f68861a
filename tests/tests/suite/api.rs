//! The SQL functions and views: their arguments, errors, privileges and reports.

mod advice;
mod durations;
mod errors;
mod limits;
mod monitoring;
mod parameters;
mod privileges;
mod rules;
mod surface;
