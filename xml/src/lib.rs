//! XML from strangers: decoding, parsing within limits, escaping, and XPath 1.0 under a budget.
//!
//! This crate knows nothing of RDF or SOAP.

mod decode;
mod document;
mod element;
mod text;
mod xpath;

pub use decode::decode;
pub use document::{GREATEST_DEPTH, USUAL_DEPTH, XmlError, parse};
pub use element::Element;
pub use roxmltree::{Document, Node};
pub use text::{Escaped, is_char, is_name};
pub use xpath::{OverBudget, Value, XPath, XPathError};
