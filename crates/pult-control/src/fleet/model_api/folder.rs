//! The client's files: folders named `ssl.<hash>`, which never change, and the link `ssl` to the newest.

use std::fs::{self, File, Permissions};
use std::io::{self, Write as _};
use std::os::unix::fs::{OpenOptionsExt as _, PermissionsExt as _, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use pult_api::secret::Sha256;
use pult_net::{Authority, ClientCertificate};

const LINK: &str = "ssl";
const FILES: [&str; 3] = ["machine.cert", "machine.key", "ca.cert"];
const HASH_LENGTH: usize = 16;
/// Scripts look for `ssl*`, which must find nothing that is half made.
const DRAFT: &str = ".ssl-draft";

fn name_for(texts: &[String; 3]) -> String {
    format!("{LINK}.{:.HASH_LENGTH$}", Sha256::of(texts.concat()).to_string())
}

fn is_ours(name: &str) -> bool {
    let hash = name.strip_prefix(LINK).and_then(|rest| rest.strip_prefix('.'));
    hash.is_some_and(|hash| hash.len() == HASH_LENGTH && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Whether the files are as they were written, and their certificate is still good at `time`.
fn lasts(folder: &Path, authority: &Authority, time: SystemTime) -> bool {
    let texts = FILES.map(|file| fs::read_to_string(folder.join(file)).unwrap_or_default());
    folder.ends_with(name_for(&texts))
        && ClientCertificate::from_pem(&texts[0]).is_some_and(|own| authority.vouches_for(&own, time))
}

/// Issues a client's certificate, unless the present one has half of `lifetime` left.
pub fn renew(parent: &Path, authority: &Authority, lifetime: Duration) -> io::Result<()> {
    let (now, previous) = (SystemTime::now(), fs::read_link(parent.join(LINK)).ok());
    if previous.as_ref().is_some_and(|name| lasts(&parent.join(name), authority, now + lifetime / 2)) {
        return Ok(());
    }
    if previous.is_none() && parent.join(LINK).exists() {
        return Err(io::Error::other("ssl is there already, and is no link; move it away"));
    }
    let client = authority.issue_client("machine", now + lifetime).map_err(io::Error::other)?;
    let texts = [client.certificate, client.key, authority.certificate.clone()];
    let (name, draft) = (name_for(&texts), parent.join(DRAFT));
    // It is left by a crash, as a folder or as a link, or else is not there.
    let _ = fs::remove_dir_all(&draft);
    fs::create_dir(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o700))?;
    for (file, text) in FILES.iter().zip(&texts) {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft.join(file))?;
        file.write_all(text.as_bytes())?;
    }
    // Nothing is synced: what a power cut tears no longer matches its name, and is replaced at the next start.
    fs::rename(&draft, parent.join(&name))?;
    symlink(&name, &draft)?;
    fs::rename(&draft, parent.join(LINK))?;

    // The one before stays, for a script that has changed into it.
    for entry in fs::read_dir(parent)? {
        let other = entry?.file_name();
        let is_kept = other == *name || previous.as_deref() == Some(Path::new(&other));
        if !is_kept && other.to_str().is_some_and(is_ours) {
            fs::remove_dir_all(parent.join(other))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    #[test]
    fn files_are_replaced_when_old_or_damaged_and_two_folders_stay() {
        let folder = tempfile::tempdir().unwrap();
        let (parent, authority) =
            (folder.path(), Authority::open("a", Authority::generate("a").unwrap()).unwrap());
        fs::create_dir(parent.join("ssl.mine")).unwrap();
        fs::create_dir(parent.join(DRAFT)).unwrap();
        let renewed = |lifetime| {
            renew(parent, &authority, lifetime).unwrap();
            fs::read_link(parent.join(LINK)).unwrap()
        };
        let first = renewed(DAY);
        assert_eq!(renewed(DAY), first);
        let second = renewed(3 * DAY);
        assert_ne!(second, first);
        fs::write(parent.join("ssl/machine.key"), "").unwrap();
        assert_ne!(renewed(3 * DAY), second);
        assert_eq!(
            [first, second, "ssl.mine".into()].map(|name| parent.join(name).exists()),
            [false, true, true]
        );
    }
}
