//! The three requests that are made of the hub, and what its refusals mean.

use std::io::Read;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, StatusCode, header};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::HubError;
use super::listing::{Listing, is_commit};
use super::settings::Settings;

/// For the name look-up, and again for the connection with its handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const JSON_BYTES_MAX: u64 = 10 << 20;
/// The hub lists a thousand files on a page.
const LISTING_PAGES_MAX: usize = 20;

pub fn agent(settings: &Settings) -> Agent {
    crate::https::agent_config()
        // Small files redirect within the hub and need the token. Large ones go to a store that must not see it.
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(settings.stall_timeout))
        .build()
        .new_agent()
}

/// Asks about one revision of one model.
pub struct Client<'a> {
    pub agent: &'a Agent,
    pub settings: &'a Settings,
    pub id: &'a str,
    pub revision: &'a str,
}

impl Client<'_> {
    pub fn commit(&self, timeout: Option<Duration>) -> Result<String, HubError> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let request = self.get(&format!("api/models/{}/revision/{}", self.id, self.revision.replace('/', "%2F")));
        let Revision { sha } = self.json(self.send(request.config().timeout_global(timeout).build())?)?;
        if is_commit(&sha) { Ok(sha) } else { Err(self.unexpected("a commit that is not 40 hex digits")) }
    }

    pub fn listing(&self) -> Result<Listing, HubError> {
        let mut items = Vec::new();
        let mut query = "recursive=true&expand=false".to_owned();
        for _ in 0..LISTING_PAGES_MAX {
            let response = self.send(self.get(&format!("api/models/{}/tree/{}?{query}", self.id, self.revision)))?;
            let next = header_text(&response, "link").and_then(next_page_query);
            items.append(&mut self.json(response)?);
            match next {
                Some(next) => query = next,
                None => return Ok(Listing::new(items)),
            }
        }
        Err(self.unexpected(format!("more than {LISTING_PAGES_MAX} pages of files")))
    }

    /// A file's content, and the byte at which it starts: `from`, or 0 if the server cannot resume.
    pub fn content(&self, path: &str, from: u64) -> Result<(impl Read + use<>, u64), HubError> {
        let mut request = self.get(&format!("{}/resolve/{}/{path}", self.id, self.revision));
        if from > 0 {
            request = request.header(header::RANGE, format!("bytes={from}-"));
        }
        let response = self.send(request)?;
        let start = if response.status() == StatusCode::PARTIAL_CONTENT { from } else { 0 };
        Ok((response.into_body().into_reader(), start))
    }

    fn get(&self, path: &str) -> RequestBuilder<WithoutBody> {
        let request = self.agent.get(format!("{}/{path}", self.settings.endpoint));
        match &self.settings.token {
            Some(token) => request.header(header::AUTHORIZATION, format!("Bearer {token}")),
            None => request,
        }
    }

    fn send(&self, request: RequestBuilder<WithoutBody>) -> Result<Response<Body>, HubError> {
        let (id, endpoint) = (self.id.to_owned(), self.settings.endpoint.clone());
        if self.settings.offline {
            return Err(HubError::Offline { id });
        }
        let response = request.call().map_err(|error| self.unreachable(error))?;
        Err(match (response.status().as_u16(), header_text(&response, "x-error-code")) {
            (200 | 206, _) => return Ok(response),
            (_, Some("GatedRepo")) => HubError::Gated { id, endpoint },
            (_, Some("RevisionNotFound")) => HubError::UnknownRevision { id, revision: self.revision.into(), endpoint },
            // The hub does not let a stranger tell a missing model from a private one.
            (status @ (401 | 403 | 404), _) => {
                HubError::UnknownModel { id, revision: self.revision.into(), endpoint, status }
            }
            (status @ (408 | 429 | 500..), _) => HubError::Busy { id, endpoint, status },
            (status, _) => self.unexpected(format!("HTTP {status}")),
        })
    }

    fn json<T: DeserializeOwned>(&self, response: Response<Body>) -> Result<T, HubError> {
        let body = response.into_body().into_with_config().limit(JSON_BYTES_MAX).read_to_vec();
        serde_json::from_slice(&body.map_err(|error| self.unreachable(error))?).map_err(|error| self.unexpected(error))
    }

    fn unreachable(&self, error: ureq::Error) -> HubError {
        let reason = match error {
            ureq::Error::Io(error) => error.to_string(),
            other => other.to_string(),
        };
        HubError::Unreachable { id: self.id.to_owned(), endpoint: self.settings.endpoint.clone(), reason }
    }

    fn unexpected(&self, reason: impl ToString) -> HubError {
        HubError::Unexpected { id: self.id.to_owned(), reason: reason.to_string() }
    }
}

fn header_text<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Only the query of the next page's link is followed, so the token never goes to a host that the answer names.
fn next_page_query(links: &str) -> Option<String> {
    let next = links.split(',').find(|link| link.contains("rel=\"next\""))?;
    Some(next.split_once('?')?.1.split_once('>')?.0.to_owned())
}
