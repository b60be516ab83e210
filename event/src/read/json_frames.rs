/// Cuts JSON text into the objects that can be parsed on their own: those at the top, and those of an
/// array at the top. So a long array, or a document on each line of a pipe, is read as it comes.
#[derive(Default)]
pub struct JsonFrames {
    array: Array,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// About how many values the latest object has.
    values: usize,
}

/// What the array at the top allows next.
#[derive(Clone, Copy, Default, PartialEq)]
enum Array {
    #[default]
    Outside,
    ObjectOrEnd,
    CommaOrEnd,
    Object,
}

/// What a byte means.
#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    ObjectStart,
    ObjectEnd { ends_document: bool },
    ArrayEnd,
    Fault(&'static str),
}

/// The JSON-LD library's work and stack grow with the depth.
const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 2_000_000;

impl JsonFrames {
    pub fn is_in_document(&self) -> bool {
        self.depth > 0 || self.array != Array::Outside
    }

    /// Why the latest object is too large for the JSON-LD library, if it is. That holds all of an object's values at once, in up to
    /// 700 bytes each. `max_bytes` is the memory that the input may take once it is read.
    pub(super) fn excess(&self, max_bytes: usize) -> Option<String> {
        const BYTES_PER_VALUE: usize = 256;
        let most = (max_bytes / BYTES_PER_VALUE).min(MAX_VALUES);
        (self.values > most).then(|| {
            format!("this JSON-LD object has more than the limit of {most} values: put its parts in an array")
        })
    }

    pub fn read(&mut self, byte: u8) -> Option<Edge> {
        if self.depth == 0 {
            return self.read_between_objects(byte);
        }
        match byte {
            _ if std::mem::take(&mut self.is_escaped) => {}
            b'\\' => self.is_escaped = self.is_in_string,
            b'"' => self.is_in_string = !self.is_in_string,
            b'\n' if self.is_in_string => return Some(Edge::Fault("expected the string's closing quote")),
            _ if self.is_in_string => {}
            b'{' | b'[' if self.depth == MAX_DEPTH => {
                return Some(Edge::Fault("the JSON is nested more than 64 deep, which is the limit"));
            }
            b'{' | b'[' => {
                self.depth += 1;
                self.values += 1;
            }
            b',' => self.values += 1,
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        (self.depth == 0).then_some(Edge::ObjectEnd { ends_document: self.array == Array::Outside })
    }

    fn read_between_objects(&mut self, byte: u8) -> Option<Edge> {
        use Array::{CommaOrEnd, Object, ObjectOrEnd, Outside};
        let (array, edge) = match (self.array, byte) {
            _ if byte.is_ascii_whitespace() => return None,
            (Outside, b'[') => (ObjectOrEnd, None),
            (Outside, b'{') => (Outside, Some(Edge::ObjectStart)),
            (ObjectOrEnd | Object, b'{') => (CommaOrEnd, Some(Edge::ObjectStart)),
            (CommaOrEnd, b',') => (Object, None),
            (ObjectOrEnd | CommaOrEnd, b']') => (Outside, Some(Edge::ArrayEnd)),
            (CommaOrEnd, _) => return Some(Edge::Fault("expected `,` or `]` after a JSON-LD object")),
            _ => return Some(Edge::Fault("expected `{`, the start of a JSON-LD object")),
        };
        self.array = array;
        self.values = 0;
        self.depth = usize::from(edge == Some(Edge::ObjectStart));
        edge
    }
}
