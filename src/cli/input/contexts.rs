//! The remote contexts of JSON-LD: from the files that the user names, or fetched once.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use bdpl_event::Contexts;
use bdpl_federation::{ContextFiles, fetch_context};
use bdpl_net::Outbound;

use super::file::File;
use crate::cli::failure::Failure;

const MAX_BYTES: usize = 16 << 20;

/// Reads the files of `--context`, each given as `URL=FILE` or as `FILE`. Their paths begin at `folder`.
pub fn context_files(given: &[String], folder: &Path) -> Result<ContextFiles, Failure> {
    let read = |entry: &String| {
        let (url, path) =
            entry.rsplit_once('=').map_or((None, entry.as_str()), |(url, path)| (Some(url.to_owned()), path));
        Ok((url, File::new(&folder.join(path)).read_text(MAX_BYTES)?))
    };
    given.iter().map(read).collect::<Result<_, _>>().map(ContextFiles)
}

#[derive(Debug)]
pub(super) struct LocalContexts {
    pub files: ContextFiles,
    pub outbound: Arc<Outbound>,
    pub fetched: Mutex<HashMap<String, Result<String, String>>>,
}

impl Contexts for LocalContexts {
    fn load(&self, url: &str) -> Result<Vec<u8>, String> {
        if let Some(text) = self.files.get(url) {
            return Ok(text.into());
        }
        let mut fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome =
            fetched.entry(url.to_owned()).or_insert_with(|| fetch_context(self.outbound.clone(), url));
        outcome.clone().map(String::into_bytes).map_err(|cause| {
            format!("{cause}. Give a copy as --context URL=FILE, or its host as --allow-outbound")
        })
    }
}
