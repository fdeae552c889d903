//! Tokens that a server is given in files, as from a Kubernetes Secret.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use pult_api::secret::KEY_PREFIX;
use pult_control::ControlPlane;
use secrecy::{ExposeSecret as _, SecretString};

#[derive(clap::Args, Clone)]
pub struct TokenOptions {
    /// A file whose text becomes an admin's token, unless it has been one [default: write admin.token]
    #[arg(long, env = "PULT_ADMIN_TOKEN_FILE", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// A file whose text becomes a token for gateways and registries, unless it has been one
    #[arg(long, env = "PULT_REPLICA_TOKEN_FILE", value_name = "FILE")]
    replica_token_file: Option<PathBuf>,
}

pub struct GivenTokens {
    admin: Option<SecretString>,
    replica: Option<SecretString>,
}

impl TokenOptions {
    pub fn read(&self) -> anyhow::Result<GivenTokens> {
        let admin = self.admin_token_file.as_deref().map(read).transpose()?;
        let replica = self.replica_token_file.as_deref().map(read).transpose()?;
        ensure!(
            admin
                .as_ref()
                .zip(replica.as_ref())
                .is_none_or(|(one, other)| one.expose_secret() != other.expose_secret()),
            "--admin-token-file and --replica-token-file hold the same token"
        );
        Ok(GivenTokens { admin, replica })
    }
}

fn read(file: &Path) -> anyhow::Result<SecretString> {
    let text = crate::text::read(file)?;
    let token = text.trim();
    ensure!(
        token.len() >= 32
            && token.bytes().all(|byte| byte.is_ascii_graphic())
            && !token.starts_with(KEY_PREFIX),
        "{} holds no token: expected 32 or more letters, digits and signs, which do not start with {KEY_PREFIX}",
        file.display()
    );
    Ok(token.into())
}

impl GivenTokens {
    pub const fn has_admin(&self) -> bool {
        self.admin.is_some()
    }

    pub async fn offer(&self, control: &ControlPlane) -> anyhow::Result<()> {
        if let Some(token) = &self.admin {
            control.offer_admin_token(token).await?;
        }
        if let Some(token) = &self.replica {
            control.offer_replica_token(token).await?;
        }
        for (flag, token) in [("--admin-token-file", &self.admin), ("--replica-token-file", &self.replica)] {
            if let Some(token) = token
                && !control.knows_token(token.expose_secret()).await
            {
                tracing::warn!("the token in {flag} no longer works; put a new one there, and restart");
            }
        }
        Ok(())
    }
}
