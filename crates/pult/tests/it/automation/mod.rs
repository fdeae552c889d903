//! Ownership, pipelines, the content hub and event rules.

mod events;
mod hub;
mod managed;
mod ownership;
mod remote;
mod runs;
mod sdk;
