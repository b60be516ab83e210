//! What a document refers to and does not hold: its base, and the remote contexts of JSON-LD.

use std::fmt::Debug;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use oxrdfio::{JsonLdProfileSet, LoadedDocument, RdfFormat, RdfParser, SliceQuadParser};

use crate::vocab;

/// Gives the text of a remote `@context`.
pub trait Contexts: Debug + Send + Sync {
    /// The error says why not, and what the user can do.
    fn load(&self, url: &str) -> Result<Vec<u8>, String>;
}

/// Relative IRIs resolve against one base in every document, so that events and static data can be joined by them.
pub(super) fn parser_of(format: RdfFormat) -> RdfParser {
    let parser = RdfParser::from_format(format);
    parser.clone().with_base_iri(vocab::IDS).unwrap_or(parser)
}

pub(super) fn parse<'a>(
    format: RdfFormat,
    text: &'a [u8],
    contexts: Option<&Arc<dyn Contexts>>,
) -> SliceQuadParser<'a> {
    let quads = parser_of(format).for_slice(text);
    let Some(contexts) = contexts.cloned().map(AssertUnwindSafe) else { return quads };
    quads.with_document_loader(move |url| {
        let format = RdfFormat::JsonLd { profile: JsonLdProfileSet::empty() };
        Ok(LoadedDocument { url: url.to_owned(), content: (*contexts).load(url)?, format })
    })
}
