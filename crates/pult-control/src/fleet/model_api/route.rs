//! What a path names.

use super::entity::Entity;
use crate::error::{Error, Result};

#[derive(Debug, PartialEq)]
pub enum Route<'a> {
    Index,
    Tasks,
    Task(&'a str),
    Terminate(&'a str),
    List(Within<'a>, Entity),
    One(Target<'a>),
    Configure(Target<'a>),
    /// With the field's name and its new value.
    Field(Target<'a>, &'a str, &'a str),
}

/// The guids of what a record must belong to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Within<'a> {
    pub column: Option<&'a str>,
    pub machine: Option<&'a str>,
}

#[derive(Debug, PartialEq)]
pub struct Target<'a> {
    pub within: Within<'a>,
    pub entity: Entity,
    pub guid: &'a str,
}

fn unknown(detail: impl Into<String>) -> Error {
    Error::new(404, "unknown_route", detail)
}

impl<'a> Route<'a> {
    pub fn parse(segments: &[&'a str]) -> Result<Self> {
        match *segments {
            [] | ["model"] => Ok(Self::Index),
            ["model", "task"] => Ok(Self::Tasks),
            ["model", "task", guid] => Ok(Self::Task(guid)),
            ["model", "task", guid, "action", "terminate"] => Ok(Self::Terminate(guid)),
            ["model", "task", ..] => {
                Err(unknown("a task has one action: /model/task/<guid>/action/terminate/"))
            }
            ["model", "column", column, "action", "proxy", "machine", ..] => {
                Self::below(Within { column: Some(column), machine: None }, &segments[5..])
            }
            ["model", ref rest @ ..] => Self::below(Within::default(), rest),
            _ => Err(unknown("the Model API's paths start with /model/")),
        }
    }

    fn below(mut within: Within<'a>, mut segments: &[&'a str]) -> Result<Self> {
        if let ["machine", machine, "nic" | "disk", ..] = *segments {
            (within.machine, segments) = (Some(machine), &segments[2..]);
        }
        let entity = segments.first().and_then(|name| Entity::named(name)).ok_or_else(|| {
            unknown(format!("there is no such entity; the entities are {}", Entity::names().join(", ")))
        })?;
        let target = |guid| Target { within, entity, guid };
        match segments[1..] {
            [] => Ok(Self::List(within, entity)),
            [guid] => Ok(Self::One(target(guid))),
            [guid, "action", "configure"] if entity != Entity::Schedule => Ok(Self::Configure(target(guid))),
            [_, "action", ..] => Err(unknown(
                "there is no such action; the actions are configure, a column's proxy and a task's terminate",
            )),
            [guid, field, value] => Ok(Self::Field(target(guid), field, value)),
            _ => Err(unknown("after a guid comes action/<name>/, or <field>/<value>")),
        }
    }

    pub const fn methods(&self) -> &'static [&'static str] {
        match self {
            Self::Index | Self::Tasks | Self::Task(_) | Self::List(..) => &["GET"],
            Self::Terminate(_) | Self::Configure(_) => &["POST"],
            Self::One(_) => &["GET", "PUT"],
            Self::Field(..) => &["PUT"],
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_nested_path_keeps_what_it_passed_through() {
        let path: Vec<_> =
            "model/column/c/action/proxy/machine/m/nic/n/action/configure".split('/').collect();
        let within = Within { column: Some("c"), machine: Some("m") };
        assert_eq!(
            Route::parse(&path).unwrap(),
            Route::Configure(Target { within, entity: Entity::Nic, guid: "n" })
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_path_is_a_route_or_a_404(
            words in prop::collection::vec(prop::sample::select(vec!["machine", "column", "nic", "task", "action", "proxy", "configure", "x"]), 0..9),
        ) {
            let path: Vec<_> = ["model"].into_iter().chain(words).collect();
            prop_assert!(Route::parse(&path).err().is_none_or(|error| error.0.status == 404));
        }
    }
}
