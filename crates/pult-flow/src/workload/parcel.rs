//! What a workload in a pod is given, in place of a folder and an environment.
//!
//! A pod keeps its image while the server is upgraded, so this format may only grow.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read as _};
use std::path::Path;

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use pult_api::secret::Sha256;
use secrecy::ExposeSecret as _;
use serde::{Deserialize, Serialize};

use super::folder::failed;
use super::{Credentials, FLOW_FILE, SPEC_FILE, WorkloadError, WorkloadSpec};

/// The spec and the credentials. They are one file, so that they change together.
pub const SETTINGS_FILE: &str = "workload.json";
/// Fits a Kubernetes Secret's 1 MiB, even if it does not compress.
const PART_BYTES: usize = 1_000_000;

#[derive(Serialize, Deserialize)]
struct Settings {
    revision: String,
    spec: WorkloadSpec,
    key: Option<String>,
    secrets: BTreeMap<String, String>,
}

/// Changes with the spec, and so with each secret.
pub fn revision(spec: &WorkloadSpec) -> String {
    format!("{:.16}", Sha256::of(serde_json::json!(spec).to_string()))
}

/// The content of [`SETTINGS_FILE`].
pub fn settings(spec: &WorkloadSpec, Credentials { key, secrets }: &Credentials) -> String {
    let settings = Settings {
        revision: revision(spec),
        spec: spec.clone(),
        key: key.as_ref().map(|key| key.expose_secret().into()),
        secrets: secrets.iter().map(|(id, value)| (id.clone(), value.expose_secret().into())).collect(),
    };
    serde_json::json!(settings).to_string()
}

pub fn part_file(index: usize) -> String {
    format!("flow.{index}.gz")
}

pub fn count_parts(flow: &[u8]) -> usize {
    flow.len().div_ceil(PART_BYTES)
}

/// Each part is compressed by itself, so parts that different releases have made fit together.
pub fn part(flow: &[u8], index: usize) -> io::Result<Vec<u8>> {
    let (plain, mut packed) = (flow.chunks(PART_BYTES).nth(index).unwrap_or_default(), Vec::new());
    // The fastest level has fixed codes, which can make a part an eighth larger.
    GzEncoder::new(plain, Compression::new(2)).read_to_end(&mut packed)?;
    Ok(packed)
}

/// Makes a workload's folder from the files in `parcel`. A node may still show those of an earlier revision.
pub fn unpack(parcel: &Path, revision: &str, folder: &Path) -> Result<Credentials, WorkloadError> {
    let path = parcel.join(SETTINGS_FILE);
    let bytes = fs::read(&path).map_err(failed("read", &path))?;
    // serde would quote a secret.
    let settings: Settings =
        serde_json::from_slice(&bytes).map_err(|_| failed("parse", &path)(io::ErrorKind::InvalidData))?;
    if settings.revision != revision {
        return Err(WorkloadError::OtherRevision(path));
    }
    let mut flow = Vec::new();
    for path in (0..).map(|index| parcel.join(part_file(index))).take_while(|path| path.exists()) {
        let unpacked = fs::File::open(&path).and_then(|file| GzDecoder::new(file).read_to_end(&mut flow));
        unpacked.map_err(|_| WorkloadError::FlowChanged(path))?;
    }
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(folder.join(FLOW_FILE), flow))
        .and_then(|()| fs::write(folder.join(SPEC_FILE), serde_json::to_vec(&settings.spec)?))
        .map_err(failed("write", folder))?;
    let secrets = settings.secrets.into_iter().map(|(id, value)| (id, value.into())).collect();
    Ok(Credentials { key: settings.key.map(Into::into), secrets })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flow_that_does_not_compress_arrives_whole_in_parts_that_fit_a_secret() {
        let noise: Vec<u8> = (0..70_000_u32).flat_map(|seed| Sha256::of(seed.to_le_bytes()).0).collect();
        let digest = Sha256::of(&noise);
        let spec = serde_json::json!({"name": "a-1", "agentId": "a", "version": "1.0.0", "flowDigest": digest,
            "gatewayUrl": "http://gateway", "registrySecret": digest});
        let spec: WorkloadSpec = serde_json::from_value(spec).unwrap();
        let credentials =
            Credentials { key: Some("key".into()), secrets: [("crm".into(), "7".into())].into() };
        let (parcel, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(parcel.path().join(SETTINGS_FILE), settings(&spec, &credentials)).unwrap();
        assert_eq!(count_parts(&noise), 3);
        for index in 0..3 {
            let packed = part(&noise, index).unwrap();
            assert!(packed.len() < 1 << 20);
            fs::write(parcel.path().join(part_file(index)), packed).unwrap();
        }

        let stale = unpack(parcel.path(), "another", folder.path());
        assert!(matches!(stale, Err(WorkloadError::OtherRevision(_))));
        let unpacked = unpack(parcel.path(), &revision(&spec), folder.path()).unwrap();
        assert_eq!(settings(&spec, &unpacked), settings(&spec, &credentials));
        assert_eq!(Sha256::of(fs::read(folder.path().join(FLOW_FILE)).unwrap()), digest);
    }
}
