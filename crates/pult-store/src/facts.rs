//! Machines' facts are their contents, and a template reads all of them at once.

use crate::{Filter, Reader, Result};

impl Reader {
    /// The id and the content of each resource of a collection of the installation that has one.
    pub async fn contents_of(&mut self, collection: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let (low, high) = Filter::collection(collection).bounds();
        let query = sqlx::query_as("SELECT path, content FROM contents WHERE path > $1 AND path < $2");
        let rows: Vec<(String, Vec<u8>)> = query.bind(low).bind(high).fetch_all(self.sql()).await?;
        let id = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        Ok(rows.into_iter().map(|(path, content)| (id(&path), content)).collect())
    }
}
