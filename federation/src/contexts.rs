//! Fetches the remote contexts of JSON-LD.

use std::sync::Arc;

use bdpl_net::{Outbound, root_cause};
use bdpl_sparql::Cancellation;
use reqwest::header;

use crate::remote::wait;

const MAX_CONTEXT_BYTES: usize = 2 << 20;
const MOST_REDIRECTS: usize = 5;

/// Copies of contexts, each with its URL. One with no URL stands for any.
#[derive(Clone, Debug, Default)]
pub struct ContextFiles(pub Vec<(Option<String>, String)>);

impl ContextFiles {
    pub fn get(&self, url: &str) -> Option<&str> {
        let with = |wanted: Option<&str>| self.0.iter().find(|(own, _)| own.as_deref() == wanted);
        with(Some(url)).or_else(|| with(None)).map(|(_, text)| text.as_str())
    }
}

/// Each host on the way must be one that `outbound` may reach.
pub fn fetch_context(outbound: Arc<Outbound>, url: &str) -> Result<String, String> {
    outbound.check(url).map_err(|error| error.to_string())?;
    wait(fetch(outbound, url.to_owned()), &Cancellation::default()).map_err(|fault| fault.to_string())?
}

async fn fetch(outbound: Arc<Outbound>, mut url: String) -> Result<String, String> {
    for _ in 0..=MOST_REDIRECTS {
        let request = outbound.get(&url).map_err(|error| error.to_string())?;
        let request = request.header(header::ACCEPT, "application/ld+json, application/json");
        let mut response = request.send().await.map_err(|error| root_cause(&error))?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        // A page for people may name its JSON-LD, as that of schema.org does.
        let alternate = header(header::LINK)
            .filter(|link| link.contains("alternate") && link.contains("application/ld+json"))
            .filter(|_| header(header::CONTENT_TYPE).is_none_or(|media_type| !media_type.contains("json")))
            .and_then(|link| Some(link.split_once('<')?.1.split_once('>')?.0));
        if let Some(next) =
            header(header::LOCATION).filter(|_| response.status().is_redirection()).or(alternate)
        {
            url = response.url().join(next).map_err(|error| error.to_string())?.into();
            continue;
        } else if !response.status().is_success() {
            return Err(format!("its host answers {}", response.status()));
        }
        let mut text = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
            text.extend(chunk);
            if text.len() > MAX_CONTEXT_BYTES {
                return Err(format!("it is larger than the limit of {MAX_CONTEXT_BYTES} bytes"));
            }
        }
        let is_context = serde_json::from_slice::<serde_json::Value>(&text)
            .is_ok_and(|value| value.get("@context").is_some());
        return String::from_utf8(text)
            .ok()
            .filter(|_| is_context)
            .ok_or_else(|| "it is no JSON with a @context".to_owned());
    }
    Err("it redirects too often".to_owned())
}
