use std::collections::BTreeMap;
use std::sync::Arc;

use bdpl_event::{Kind, Term};
use sxd_xpath::{Factory, Value as XValue};

use crate::algebra::with_stack_for;
use crate::value::Value;
use crate::{Context, Number};

/// The library recurses over both the document and the path.
const MAX_XML_DEPTH: usize = 64;
const MAX_PATH_DEPTH: usize = 16;
const MAX_PATH_BYTES: usize = 2048;

const FUNCTIONS_AND_TESTS: &str = "last position count local-name namespace-uri name string concat starts-with \
    contains substring-before substring-after substring string-length normalize-space translate boolean not true \
    false number sum floor ceiling round node text comment processing-instruction and or div mod";

/// XPath 1.0 on a literal. The library's compiled paths cannot leave their thread, so each call builds one.
#[derive(Debug)]
pub(crate) struct XPath {
    namespaces: Arc<BTreeMap<String, String>>,
    is_checked: bool,
}

impl XPath {
    /// Checks the path now if it is a constant.
    pub fn new(path: Option<&str>, namespaces: Arc<BTreeMap<String, String>>) -> Result<Self, String> {
        let xpath = Self { namespaces, is_checked: path.is_some() };
        if let Some(path) = path {
            xpath.check(path)?;
            with_stack_for(path.len(), || build(path))?;
        }
        Ok(xpath)
    }

    pub fn evaluate(&self, xml: &Term, path: &Term, context: &mut Context) -> Option<Value<'static>> {
        if !xml.is_literal()
            || path.kind() != Kind::String
            || !self.is_checked && self.check(path.text()).is_err()
        {
            return None;
        }
        let (xml, path) = (xml.text(), path.text());
        let elements = count_elements(xml)?;
        // The library cannot be stopped, so the worst case is paid for beforehand.
        context
            .spend((xml.len() as u64).saturating_add(elements.saturating_pow(nested_scans(path)) / 4))
            .ok()?;
        with_stack_for(path.len() + MAX_XML_DEPTH, || {
            let package = sxd_document::parser::parse(xml).ok()?;
            let document = package.as_document();
            let mut scope = sxd_xpath::Context::new();
            scope.set_namespace("xml", "http://www.w3.org/XML/1998/namespace");
            self.namespaces.iter().for_each(|(name, iri)| scope.set_namespace(name, iri));
            Some(match build(path).ok()?.evaluate(&scope, document.root()).ok()? {
                XValue::Boolean(value) => Value::Boolean(value),
                XValue::Number(value) => Value::Number(Number::Double(value)),
                XValue::String(text) => Term::string(&text).into(),
                XValue::Nodeset(nodes) => Term::string(&nodes.document_order_first()?.string_value()).into(),
            })
        })
    }

    /// Finds what the library would panic on, overflow on, or only notice when it meets a node.
    fn check(&self, path: &str) -> Result<(), String> {
        if path.len() > MAX_PATH_BYTES {
            return Err(format!("the XPath is longer than the limit of {MAX_PATH_BYTES} bytes"));
        }
        let code = without_strings(path);
        let is_in_name =
            |letter: char| letter.is_alphanumeric() || "_-.\u{B7}".contains(letter) || !letter.is_ascii();
        let name_before = |at: usize| {
            let word = code[..at].trim_end().rsplit(|letter| !is_in_name(letter)).next().unwrap_or_default();
            word.trim_start_matches(|letter: char| letter.is_ascii_digit() || "-.".contains(letter))
        };
        let mut depth = 0;
        for (at, letter) in code.char_indices() {
            match letter {
                '(' | '[' if depth == MAX_PATH_DEPTH => {
                    return Err(format!(
                        "the XPath is nested more than {MAX_PATH_DEPTH} deep, which is the limit"
                    ));
                }
                '(' | '[' => depth += 1,
                ')' | ']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            match (letter, name_before(at)) {
                (':', _) if code[..at].ends_with(':') || code[at + 1..].starts_with(':') => {}
                (':', prefix) if prefix != "xml" && !self.namespaces.contains_key(prefix) => {
                    return Err(format!(
                        "the prefix `{prefix}:` in this XPath is not declared: expected a PREFIX for it"
                    ));
                }
                ('(', name)
                    if !name.is_empty() && FUNCTIONS_AND_TESTS.split(' ').all(|known| known != name) =>
                {
                    return Err(format!("there is no XPath 1.0 function `{name}`"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn build(path: &str) -> Result<sxd_xpath::XPath, String> {
    match Factory::new().build(path) {
        Ok(Some(xpath)) => Ok(xpath),
        Ok(None) => Err("the XPath is empty".to_owned()),
        Err(_) => Err("expected a valid XPath 1.0 expression here".to_owned()),
    }
}

/// The path with each string literal cut down to one quote.
fn without_strings(path: &str) -> String {
    let mut open = None;
    let is_code = |letter: &char| match open {
        Some(quote) => {
            open = (*letter != quote).then_some(quote);
            false
        }
        None => {
            open = matches!(letter, '"' | '\'').then_some(*letter);
            true
        }
    };
    path.chars().filter(is_code).collect()
}

/// How many predicates, one inside the other, each walk the document, and one for the path around them.
fn nested_scans(path: &str) -> u32 {
    let code = without_strings(path);
    let mut open: Vec<bool> = Vec::new();
    let mut most = 0;
    for (at, letter) in code.char_indices() {
        let is_absolute =
            letter == '/' && code[..at].trim_end().ends_with(|before| "[(=<>|,+".contains(before));
        let goes_far = is_absolute
            || ["following::", "preceding::", "..//"].iter().any(|axis| code[at..].starts_with(axis));
        match letter {
            '[' => open.push(false),
            ']' => drop(open.pop()),
            _ if goes_far && let Some(scans) = open.last_mut() => *scans = true,
            _ => {}
        }
        most = most.max(open.iter().filter(|scans| **scans).count());
    }
    1 + most as u32
}

/// `None` if the document is nested too deep or has a DOCTYPE.
fn count_elements(xml: &str) -> Option<u64> {
    let (mut depth, mut elements) = (0_usize, 0);
    let mut rest = xml;
    while let Some((_, tag)) = rest.split_once('<') {
        let skip = |opening: &str, closing: &str| Some(tag.strip_prefix(opening)?.split_once(closing)?.1);
        if let Some(after) =
            skip("!--", "-->").or_else(|| skip("![CDATA[", "]]>")).or_else(|| skip("?", "?>"))
        {
            rest = after;
            continue;
        }
        let mut quote = None;
        let end = tag.find(|letter| {
            if matches!(letter, '"' | '\'') && quote.is_none_or(|open| open == letter) {
                quote = quote.xor(Some(letter));
            }
            letter == '>' && quote.is_none()
        })?;
        rest = &tag[end..];
        if tag.starts_with('/') {
            depth = depth.checked_sub(1)?;
        } else if tag.starts_with(['!', '?']) || depth == MAX_XML_DEPTH {
            return None;
        } else {
            elements += 1;
            depth += usize::from(!tag[..end].ends_with('/'));
        }
    }
    Some(elements)
}
