//! Tests of the real binary, over loopback. One test binary keeps the build short.
#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod access;
mod activity;
mod after_restore;
mod agents;
mod audit;
mod automation;
mod backup;
mod blobs;
mod budgets;
mod bulk;
mod chaos;
mod cli;
mod crashes;
mod custody;
mod demo;
mod fleet;
mod harness;
mod health;
mod lifecycle;
mod people;
mod permissions;
mod recovery;
mod replicas;
mod resources;
mod rights;
mod routes;
mod schedules;
mod sdk_0_1;
mod search;
mod secrets;
mod services;
mod sign_in;
mod startup;
mod upgrade;
mod usage;
