//! The parts that pages are made of. `maud` escapes whatever text goes into them.

mod controls;
mod icons;
mod parts;
mod text;

pub use controls::{Field, form, refusal};
pub use icons::Icon;
pub use parts::{Header, Tone, badge, card, copyable, empty, facts, notice, pager, table, tabs};
pub use text::{count, duration, money, sentence, time, value, words};
