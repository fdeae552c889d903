//! Fetching pages, and the pages that they link to.

use std::collections::HashSet;

use url::{Position, Url};

use crate::outside::html::Page;
use crate::outside::{Outside, OutsideError, Request, Response, Rows, off_thread};

/// For one use of the node. The crawl ends at either, with the pages that it has.
pub(super) const MAX_PAGES: usize = 50;
const MAX_TEXT_BYTES: usize = 512 << 10;
/// Of one page.
const MAX_LINKS: usize = 5000;

const COLUMNS: &[&str] = &["text", "url", "title", "description", "content_type", "language"];
const CUT: &str = "... [truncated]";

#[derive(Clone, Copy, Debug)]
pub(super) struct Crawl {
    pub max_depth: usize,
    pub same_host_only: bool,
    pub keep_html: bool,
    pub skip_css: bool,
    pub continue_on_failure: bool,
    pub check_status: bool,
}

impl Crawl {
    /// Depth first. With no page to show, the first failure is the result.
    pub async fn run(
        self,
        outside: &Outside,
        starts: Vec<Result<Request, OutsideError>>,
    ) -> Result<Rows, Option<OutsideError>> {
        let mut pending: Vec<_> = starts.into_iter().rev().map(|start| (start, 1)).collect();
        let (mut rows, mut visited, mut failure) = (Vec::new(), HashSet::new(), None);
        let (mut requests, mut room) = (0, MAX_TEXT_BYTES);
        while let Some((request, depth)) = pending.pop().filter(|_| requests < MAX_PAGES && room > 0) {
            if request.as_ref().is_ok_and(|request| !visited.insert(without_fragment(&request.url))) {
                continue;
            }
            requests += 1;
            let (mut request, response) = match self.fetch(outside, request).await {
                Ok(fetched) => fetched,
                // A bad link on a page is not the fault of whoever asked for the page.
                Err(error) if self.continue_on_failure || depth > 1 => {
                    failure.get_or_insert(error);
                    continue;
                }
                Err(error) => return Err(Some(error)),
            };
            visited.insert(without_fragment(&response.url));
            if response.text.is_empty() || (self.skip_css && response.content_type.contains("text/css")) {
                continue;
            }
            request.move_to(response.url.clone());
            let (row, links) = off_thread(move || self.read(response)).await;
            rows.push(row.into_iter().map(|cell| cut(outside.scrub(cell), &mut room)).collect());
            if depth < self.max_depth {
                let unseen = links.into_iter().filter(|link| !visited.contains(link));
                let links: Vec<_> = unseen.take(MAX_PAGES).collect();
                pending.extend(links.into_iter().rev().map(|link| {
                    let mut request = request.clone();
                    request.move_to(link);
                    (Ok(request), depth + 1)
                }));
            }
        }
        if rows.is_empty() { Err(failure) } else { Ok(Rows { columns: COLUMNS, rows }) }
    }

    async fn fetch(
        self,
        outside: &Outside,
        request: Result<Request, OutsideError>,
    ) -> Result<(Request, Response), OutsideError> {
        let request = request?;
        let response = outside.fetch(request.clone()).await?;
        Ok((request, if self.check_status { response.successful()? } else { response }))
    }

    fn read(self, response: Response) -> ([String; 6], Vec<Url>) {
        let (page, base) = (Page::read(&response.text), &response.url);
        let host = Position::BeforeHost..Position::AfterPort;
        let mut distinct = HashSet::new();
        let links = (page.links.iter().take(MAX_LINKS).filter_map(|link| base.join(link).ok()))
            .filter(|link| matches!(link.scheme(), "http" | "https"))
            .filter(|link| !self.same_host_only || link[host.clone()] == base[host.clone()])
            .map(|link| without_fragment(&link))
            .filter(|link| distinct.insert(link.clone()))
            .take(2 * MAX_PAGES)
            .collect();
        let text = squeeze(if self.keep_html { &response.text } else { &page.text });
        ([text, base.to_string(), page.title, page.description, response.content_type, page.language], links)
    }
}

fn without_fragment(url: &Url) -> Url {
    let mut url = url.clone();
    url.set_fragment(None);
    url
}

/// Makes one empty line of each run of blank ones.
fn squeeze(text: &str) -> String {
    let (mut squeezed, mut after_blank) = (String::new(), false);
    for line in text.split('\n') {
        let blank = line.trim().is_empty();
        if !(blank && after_blank) {
            squeezed.extend([if blank { "" } else { line }, "\n"]);
        }
        after_blank = blank;
    }
    squeezed.pop();
    squeezed
}

/// A short cell, such as the URL, stays whole even when the room is used up.
fn cut(mut cell: String, room: &mut usize) -> String {
    let limit = (*room).max(1024);
    *room = room.saturating_sub(cell.len());
    if cell.len() > limit {
        cell.truncate(cell.floor_char_boundary(limit));
        cell.push_str(CUT);
    }
    cell
}
