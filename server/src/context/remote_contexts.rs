//! The remote contexts of JSON-LD. Each is fetched once and kept, so that the same text always gives the same triples.

use std::fmt;
use std::sync::Arc;

use bdpl_event::Contexts;
use bdpl_federation::{ContextFiles, fetch_context};
use bdpl_net::Outbound;
use bdpl_storage::catalog::Table;
use bdpl_storage::{Store, WriteBatch};

const KEPT: Table<String, String> = Table::json("json-ld-context/", "remote context");
const MOST_KEPT: usize = 100;
const LONGEST_URL: usize = 1000;

pub(super) struct RemoteContexts {
    pub files: ContextFiles,
    pub store: Arc<Store>,
    /// All users share what is kept, so it reaches only what any of them may.
    pub outbound: Arc<Outbound>,
}

impl RemoteContexts {
    fn kept_or_fetched(&self, url: &str) -> Result<String, String> {
        if url.len() > LONGEST_URL {
            return Err(format!("its URL is longer than the limit of {LONGEST_URL} bytes"));
        }
        if let Some(text) = KEPT.value(&self.store, url).map_err(|error| error.to_string())? {
            return Ok(text);
        } else if KEPT.len(&self.store) >= MOST_KEPT {
            return Err(format!("the server keeps no more than {MOST_KEPT} contexts"));
        }
        let text = fetch_context(self.outbound.clone(), url)?;
        self.store.commit(WriteBatch::default().put(&KEPT, url, &text)).map_err(|error| error.to_string())?;
        Ok(text)
    }
}

impl Contexts for RemoteContexts {
    fn load(&self, url: &str) -> Result<Vec<u8>, String> {
        let text = self.files.get(url).map_or_else(|| self.kept_or_fetched(url), |text| Ok(text.to_owned()));
        text.map(String::into_bytes).map_err(|cause| {
            format!("{cause}. Write the context into the document, or start the server with its host in --allow-outbound, or with a copy as --context URL=FILE")
        })
    }
}

impl fmt::Debug for RemoteContexts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RemoteContexts")
    }
}
