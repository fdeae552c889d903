//! What the control plane, its nodes and its clients say about machines.

pub mod facts;
pub mod files;
pub mod mesh;
pub mod run;
pub mod unit;
pub mod wire;
