//! The mesh: circuits from a node to the control plane, through hops that only copy bytes.
//!
//! An *edge* joins two neighbours, whichever of them dials. A *circuit* is one connection on each edge
//! of its way. A hop has a *route* over an edge while it holds a link of its own through it, on which
//! the control plane has named the hops further on. So no route rests on a neighbour's word.

pub(crate) mod circuit;
pub(crate) mod edge;
pub(crate) mod hop;
mod offer;
mod port;
mod pulse;
pub(crate) mod upgrade;

pub use offer::keep_offering;
pub use port::Port;
pub use pulse::keep_alive;
pub use upgrade::{LINK_PATH, LINK_PROTOCOL};
