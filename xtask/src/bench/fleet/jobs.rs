//! A rendered file and a command on many local nodes, beside `ansible-playbook` on as many local hosts.

use anyhow::{Context as _, Result};

use super::ansible::Ansible;
use super::{Fleet, check_work};
use crate::bench::report::{Finding, Report, Target, milliseconds, quantile};
use crate::bench::rig::Rig;

/// Ansible's own default. With few cores, it can be quicker than a fork for each host.
const FEW_FORKS: usize = 5;

struct Round {
    file_ms: f64,
    command_ms: f64,
    ansible_ms: f64,
}

impl Round {
    fn pult_ms(&self) -> f64 {
        self.file_ms + self.command_ms
    }
}

pub fn beside_ansible(rig: &Rig, report: &mut Report) -> Result<()> {
    let hosts = rig.nodes;
    let (fleet, ansible) = (Fleet::with_nodes(rig, hosts)?, Ansible::prepare(rig, hosts)?);
    let mut round = 0;
    let mut take_turns = |forks| {
        round += 1;
        let file_ms = milliseconds(|| fleet.configure(round))?;
        let command_ms = milliseconds(|| fleet.run_command(round))?;
        check_work(&fleet.roots(), hosts, round).context("pult has not done the work")?;
        fleet.server.wait_until_quiet()?;
        let ansible_ms = milliseconds(|| ansible.play(rig, round, forks))?;
        check_work(&ansible.roots(), hosts, round).context("Ansible has not done the work")?;
        anyhow::Ok(Round { file_ms, command_ms, ansible_ms })
    };
    // The first round fills caches, and makes the files that later ones replace.
    take_turns(hosts)?;
    let (with_all, with_few) = (take_turns(hosts)?.ansible_ms, take_turns(FEW_FORKS)?.ansible_ms);
    let forks = if with_few < with_all { FEW_FORKS } else { hosts };
    let rounds = (0..rig.rounds).map(|_| take_turns(forks)).collect::<Result<Vec<_>>>()?;

    let share = |figure: fn(&Round) -> f64, share| quantile(rounds.iter().map(figure), share);
    let ratio = |round: &Round| round.pult_ms() / round.ansible_ms;
    let figures = [("pult", share(Round::pult_ms, 0.5)), ("Ansible", share(|it| it.ansible_ms, 0.5))];
    let name = format!("A rendered file and a command on {hosts} hosts, beside Ansible");
    report
        .add(Finding { ratio: share(ratio, 0.5), ..Finding::new(&name, "ms", figures, Target::AtMost(0.1)) });
    report.note(format!(
        "Jobs: the rounds' ratios are {:.3} to {:.3}. pult took {:.0} ms to change the rule and write the file, and {:.0} ms \
         for the command. Ansible ({}) had {forks} forks: it took {with_all:.0} ms with {hosts}, and {with_few:.0} ms with {FEW_FORKS}.",
        share(ratio, 0.0),
        share(ratio, 1.0),
        share(|it| it.file_ms, 0.5),
        share(|it| it.command_ms, 0.5),
        ansible.version(rig)?,
    ));
    Ok(())
}
