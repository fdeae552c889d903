//! The pages of automation that go beyond lists and forms.

pub mod artifacts;
pub mod rules;
pub mod runs;
pub mod tree;

pub fn routes() -> crate::Routes {
    artifacts::routes().merge(rules::routes()).merge(runs::routes()).merge(tree::routes())
}
