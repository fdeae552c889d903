mod config;
pub mod harness;
mod jobs;
mod machines;
mod mesh;
mod model_api;
mod nodes;
mod tasks;
