//! Limits and cursors.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pult_api::resource::Page;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Request;
use crate::error::Result;

const DEFAULT_LIMIT: usize = 100;
const LARGEST_LIMIT: usize = 1_000;

/// A cursor holds the last position of a page, so that pages stay right while the list changes.
pub struct Paging<Position> {
    limit: usize,
    pub after: Option<Position>,
}

impl<Position: Serialize + DeserializeOwned> Paging<Position> {
    pub fn of(request: &Request) -> Result<Self> {
        let limit = request.parameter_with("limit", |text| {
            text.parse()
                .ok()
                .filter(|limit| (1..=LARGEST_LIMIT).contains(limit))
                .ok_or("must be a number from 1 to 1000")
        })?;
        let after = request.parameter_with("cursor", |text| {
            let position =
                URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
            position.ok_or("must be the nextCursor of the page before")
        })?;
        Ok(Self { limit: limit.unwrap_or(DEFAULT_LIMIT), after })
    }

    /// One more than fits, to learn whether another page follows.
    pub fn to_fetch(&self) -> usize {
        self.limit + 1
    }

    pub fn cursor(position: &Position) -> Result<String> {
        Ok(URL_SAFE_NO_PAD.encode(serde_json::to_vec(position)?))
    }

    pub fn page<Row, Item>(
        &self,
        rows: &[Row],
        position: impl Fn(&Row) -> Position,
        item: impl Fn(&Row) -> Result<Item>,
    ) -> Result<Page<Item>> {
        let last = (rows.len() > self.limit).then(|| position(&rows[self.limit - 1]));
        Ok(Page {
            items: rows.iter().take(self.limit).map(item).collect::<Result<_>>()?,
            next_cursor: last.as_ref().map(Self::cursor).transpose()?,
        })
    }
}
