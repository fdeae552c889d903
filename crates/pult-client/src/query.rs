//! The management calls that change nothing.

use std::time::Duration;

use pult_api::operation::Operation;
use pult_api::plan::{Plan, PlanRequest};
use pult_api::resource::Page;
use reqwest::Method;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{Client, Error, Link};

const TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST_PAGE: usize = 1000;

impl Client {
    pub async fn get<T: DeserializeOwned>(&self, link: &Link) -> Result<T, Error> {
        self.call(self.request(Method::GET, &link.to_string()), TIMEOUT).await
    }

    /// Like [`Self::get`], where a 404 is no error.
    pub async fn find<T: DeserializeOwned>(&self, link: &Link) -> Result<Option<T>, Error> {
        match self.get(link).await {
            Err(Error::Problem(problem)) if problem.status == 404 => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn list<T: DeserializeOwned>(&self, link: &Link) -> Result<Vec<T>, Error> {
        Ok(self.list_at_most(link, usize::MAX).await?.items)
    }

    /// Joins pages until they hold `limit` items or there are no more.
    pub async fn list_at_most<T: DeserializeOwned>(
        &self,
        link: &Link,
        limit: usize,
    ) -> Result<Page<T>, Error> {
        let mut all = Page { items: Vec::new(), next_cursor: None };
        loop {
            let size = (limit - all.items.len()).min(LARGEST_PAGE).to_string();
            let page: Page<T> =
                self.get(&link.with("limit", &*size).with("cursor", all.next_cursor.as_deref())).await?;
            all.items.extend(page.items);
            all.next_cursor = page.next_cursor;
            if all.next_cursor.is_none() || all.items.len() >= limit {
                return Ok(all);
            }
        }
    }

    pub async fn plan(&self, request: &PlanRequest, namespace: Option<&str>) -> Result<Plan, Error> {
        let link = Link::to("plans").with("namespace", namespace);
        self.call(self.request(Method::POST, &link.to_string()).json(request), TIMEOUT).await
    }

    /// A read that outlasts a restart of the server.
    pub async fn get_patiently<T: DeserializeOwned>(&self, link: &Link) -> Result<T, Error> {
        patiently(|| self.get(link)).await
    }

    /// Shows `observe` each change of an operation, and returns it once it has ended. Operations
    /// outlive a restart of the server, and so does this.
    pub async fn follow(&self, link: &Link, mut observe: impl FnMut(&Operation)) -> Result<Operation, Error> {
        let mut next = link.clone();
        loop {
            let operation: Operation = patiently(|| self.get(&next)).await?;
            observe(&operation);
            if operation.state.has_ended() {
                return Ok(operation);
            }
            next = link.with("wait", "5").with("changedSince", &*operation.updated_at.to_string());
        }
    }
}

/// Repeats a read while the server may just be restarting.
pub(crate) async fn patiently<T, F>(mut read: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        match read().await {
            Err(error) if error.is_transient() && Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            result => return result,
        }
    }
}
