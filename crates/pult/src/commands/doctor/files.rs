//! The data folder, and the files that the settings name.

use std::os::unix::fs::PermissionsExt as _;

use super::Finding;
use crate::roles::ServeArgs;

const LITTLE_SPACE: u64 = 1 << 30;

pub async fn check(args: &ServeArgs) -> Vec<Finding> {
    let (folder, files) = match args.locate() {
        Ok(found) => found,
        Err(error) => return vec![Finding::failed(error.to_string(), "correct --data or --database")],
    };
    let folder = std::path::absolute(&folder).unwrap_or(folder);
    let mut findings = Vec::new();
    let nearest = folder.ancestors().find(|it| it.exists()).unwrap_or(&folder);
    let space = tempfile::tempfile_in(nearest).and_then(|probe| Ok(rustix::fs::fstatvfs(probe)?));
    findings.push(match space.map(|disk| disk.f_bavail * disk.f_frsize) {
        Err(cause) => Finding::failed(
            format!("cannot write to {}: {cause}", nearest.display()),
            "run this as the server's user, or name another folder with --data",
        ),
        Ok(_) if nearest != folder => Finding::warning(
            format!("{} does not exist yet", folder.display()),
            "`pult serve` makes it; if you meant another, name that with --data",
        ),
        Ok(free) if free < LITTLE_SPACE => Finding::warning(
            format!("{} has {} MiB free", folder.display(), free >> 20),
            "free some space, or shorten --activity-retention",
        ),
        Ok(free) => {
            Finding::ok(format!("{} can be written, and has {} GiB free", folder.display(), free >> 30))
        }
    });
    if files.master_key.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0) {
        let file = files.master_key.display();
        findings.push(Finding::warning(format!("every user can read {file}"), format!("chmod 600 {file}")));
    }
    findings.extend(args.listening.tls().transpose().map(|tls| match tls {
        Ok(_) => Finding::ok("the certificate and its key belong together"),
        Err(error) => Finding::failed(error.to_string(), "correct --tls-cert and --tls-key"),
    }));
    findings
}
