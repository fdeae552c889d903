//! `pult agent logs`.

use std::time::Duration;

use pult_api::resource::Page;

use super::session::Session;
use crate::ui;

const PAUSE: Duration = Duration::from_millis(300);

pub async fn show(session: &Session, id: &str, follow: bool) -> anyhow::Result<()> {
    let (link, mut cursor) = (session.link("agents").join(id).join("logs"), None);
    loop {
        let page: Page<String> = match session.client.get(&link.with("cursor", cursor.as_deref())).await {
            // Between two publications, or while the server restarts.
            Err(error)
                if cursor.is_some()
                    && error.problem().is_none_or(|it| it.status == 409 || it.status >= 500) =>
            {
                tokio::time::sleep(PAUSE).await;
                continue;
            }
            page => page?,
        };
        for line in &page.items {
            let line = match session.format {
                Some(format) => format.render_event(&serde_json::json!({"line": line}))?,
                None => ui::line(line),
            };
            if !ui::deliver(line)? {
                return Ok(());
            }
        }
        if !follow {
            return Ok(());
        }
        if page.items.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
        cursor = page.next_cursor;
    }
}
