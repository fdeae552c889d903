//! How the CLI and the console show steps.

use std::collections::HashMap;

use super::run::{MachineStep, Step, StepStatus};

/// For each step, the places of the earlier ones that a drawing leads to it from. Each step is its key, and the keys
/// that it came after. A line is left out where two others say the same.
pub fn edges<'a>(steps: impl IntoIterator<Item = (&'a str, &'a [String])>) -> Vec<Vec<usize>> {
    let (mut places, mut all) = (HashMap::new(), Vec::<Vec<usize>>::new());
    for (key, after) in steps {
        let mut own: Vec<usize> = after.iter().filter_map(|key| places.get(&**key).copied()).collect();
        own.sort_unstable();
        own.dedup();
        places.insert(key, all.len());
        all.push(own);
    }
    let needed = |own: &Vec<usize>| {
        let is_implied = |one: &usize| own.iter().any(|&other| all[other].binary_search(one).is_ok());
        own.iter().copied().filter(|one| !is_implied(one)).collect()
    };
    all.iter().map(needed).collect()
}

impl Step {
    /// What it is about, where an activity runs and how its tries went, and why it failed.
    pub fn summary(&self) -> String {
        let name = &self.name;
        let count = |status| self.machines.iter().filter(|machine| machine.status == status).count();
        match self.machines.as_slice() {
            [] => self.error.as_ref().map_or_else(|| name.clone(), |error| format!("{name}: {error}")),
            [only] => format!("{name} {}", tries(only)),
            all => {
                let troubled = all.iter().filter(|machine| machine.error.is_some());
                let worst = troubled.min_by_key(|machine| machine.status == StepStatus::Succeeded);
                let example = worst.map(|machine| format!("; {}", tries(machine))).unwrap_or_default();
                format!(
                    "{name} succeeded on {} of {} machines{example}",
                    count(StepStatus::Succeeded),
                    all.len()
                )
            }
        }
    }
}

fn tries(MachineStep { machine_id, status, attempts, error, .. }: &MachineStep) -> String {
    let place = match attempts {
        0 | 1 => format!("on {machine_id}"),
        _ => format!("on {machine_id}, try {attempts}"),
    };
    match (error, status) {
        (None, _) => place,
        (Some(error), StepStatus::Failed) => format!("{place}: {error}"),
        (Some(error), _) => format!("{place}, after: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_that_failed_is_named_before_one_that_recovered() {
        let machine = |id: &str, status, attempts| MachineStep {
            machine_id: id.into(),
            status,
            attempts,
            error: Some("no disk".into()),
            ..MachineStep::default()
        };
        let mut step = Step {
            name: "probe".into(),
            machines: vec![machine("a", StepStatus::Succeeded, 2)],
            ..Step::default()
        };
        assert_eq!(step.summary(), "probe on a, try 2, after: no disk");
        step.machines.push(machine("b", StepStatus::Failed, 1));
        assert_eq!(step.summary(), "probe succeeded on 1 of 2 machines; on b: no disk");
    }
}
