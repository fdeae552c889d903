//! LiteLLM's lists of models. Where its rules are in doubt, a list allows less.

use super::catalog::Offer;

pub const ALL_TEAM_MODELS: &str = "all-team-models";
pub const NO_DEFAULT_MODELS: &str = "no-default-models";
const ALL_PROXY_MODELS: &str = "all-proxy-models";

/// Whether an item of a list may be the name of one model.
pub fn is_name(item: &str) -> bool {
    !item.contains('*') && ![ALL_TEAM_MODELS, NO_DEFAULT_MODELS, ALL_PROXY_MODELS].contains(&item)
}

pub fn allows(list: &[String], offer: &Offer) -> bool {
    list.is_empty() || list.iter().any(|item| covers(item, offer))
}

pub fn covers(item: &str, offer: &Offer) -> bool {
    // LiteLLM reads a pattern as a regular expression, in which these would not stand for themselves.
    let is_pattern =
        item.contains('*') && !item.contains(['+', '?', '(', ')', '[', ']', '{', '}', '|', '^', '$', '\\']);
    let mut names = [&offer.name].into_iter().chain(&offer.alias_of);
    item == ALL_PROXY_MODELS
        || names.any(|name| name == item || is_pattern && stars(item, name).is_some())
        || is_pattern && offer.full_name.as_ref().is_some_and(|name| stars(item, name).is_some())
        // A group opens only the deployments that are in it, and pult grants a name whole.
        || offer.deployments.iter().all(|it| it.access_groups.iter().any(|group| group == item))
}

/// The text that each `*` stands for, if the pattern matches.
pub fn stars<'a>(pattern: &str, name: &'a str) -> Option<Vec<&'a str>> {
    let (start, pattern) = pattern.split_once('*')?;
    let (middle, end) = pattern.rsplit_once('*').map_or((None, pattern), |(middle, end)| (Some(middle), end));
    let mut rest = name.strip_prefix(start)?.strip_suffix(end)?;
    let mut matched = Vec::new();
    for part in middle.into_iter().flat_map(|middle| middle.rsplit('*')) {
        let (before, after) = rest.rsplit_once(part)?;
        matched.push(after);
        rest = before;
    }
    matched.push(rest);
    matched.reverse();
    Some(matched)
}
