//! The gateway on a real port, between a real client and an upstream that each test plays by hand.
#![allow(clippy::unwrap_used, reason = "tests")]

mod access;
mod echo;
mod forwarding;
mod harness;
mod limits;
mod media;
mod messages;
mod responses;
mod routes;
mod streams;
mod translation;
mod upstreams;
