//! The catalog is the server's metadata: queries, users, subscriptions and so on. Each change to it has its place in the log.
//!
//! A [`Table`] is one kind of metadata, with typed keys and values. An entry that cannot be decoded is an error, never a default.
//!
//! ```
//! use bdpl_storage::catalog::Table;
//! use bdpl_storage::{Store, WriteBatch};
//!
//! const COLOURS: Table<String, Vec<u8>> = Table::json("colour/", "colour");
//!
//! let folder = tempfile::tempdir()?;
//! let store = Store::open(&folder.path().join("store"), Default::default())?;
//! store.commit(WriteBatch::default().put(&COLOURS, "red", &vec![255, 0, 0]))?;
//! assert_eq!(COLOURS.value(&store, "red")?, Some(vec![255, 0, 0]));
//! # store.close();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::borrow::Borrow;
use std::error::Error;
use std::marker::PhantomData;

use bdpl_event::{Term, printable};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Result, StoreError};
use crate::{CatalogChange, Condition, Position, Store, WriteBatch};

/// A value of version 2 or later begins with this byte and its version. A value of version 1 never begins with this byte.
const VERSION_MARK: u8 = 0xff;

pub type DecodeError = Box<dyn Error + Send + Sync>;
pub type Decoder<V> = fn(&[u8]) -> Result<V, DecodeError>;

/// What follows a table's prefix in the key of an entry.
pub trait Key {
    fn to_text(&self) -> String;
}

pub trait ParseKey: Key + Sized {
    fn parse(text: &str) -> Option<Self>;
}

/// An entry's value, with the position that set it.
#[derive(Clone, Debug)]
pub struct Row<V> {
    pub position: Position,
    pub value: V,
}

pub struct Table<K, V: 'static> {
    prefix: &'static str,
    /// What messages call one entry.
    noun: &'static str,
    encode: fn(&V) -> Vec<u8>,
    decode: Decoder<V>,
    /// The decoders of the earlier versions, from version 1 on.
    earlier: &'static [Decoder<V>],
    key: PhantomData<fn(K)>,
}

impl<K, V> Table<K, V> {
    pub const fn new(
        prefix: &'static str,
        noun: &'static str,
        encode: fn(&V) -> Vec<u8>,
        decode: Decoder<V>,
    ) -> Self {
        Self { prefix, noun, encode, decode, earlier: &[], key: PhantomData }
    }

    /// Makes the table's own format the version after these, which it still reads.
    pub const fn after_versions(self, earlier: &'static [Decoder<V>]) -> Self {
        Self { earlier, ..self }
    }
}

impl<K, V: Serialize + DeserializeOwned> Table<K, V> {
    pub const fn json(prefix: &'static str, noun: &'static str) -> Self {
        let encode = |value: &V| serde_json::to_vec(value).expect("a catalog value has only text as keys");
        Self::new(prefix, noun, encode, |bytes| Ok(serde_json::from_slice(bytes)?))
    }
}

impl<K> Table<K, Position> {
    pub const fn of_positions(prefix: &'static str, noun: &'static str) -> Self {
        let decode = |bytes: &[u8]| Ok(Position::from_be_bytes(bytes.try_into()?));
        Self::new(prefix, noun, |position| position.to_be_bytes().to_vec(), decode)
    }
}

impl<K> Table<K, ()> {
    /// A table whose entries say something only by being there, and by their positions.
    pub const fn of_markers(prefix: &'static str, noun: &'static str) -> Self {
        Self::new(prefix, noun, |()| Vec::new(), |_| Ok(()))
    }
}

impl<K: ParseKey, V> Table<K, V> {
    pub fn get<Q: Key + ?Sized>(&self, store: &Store, key: &Q) -> Result<Option<Row<V>>>
    where
        K: Borrow<Q>,
    {
        let key = self.full_key(key);
        let Some((position, bytes)) = store.catalog_entry(&key) else { return Ok(None) };
        Ok(Some(Row { position, value: self.decode_value(&key, &bytes)? }))
    }

    pub fn value<Q: Key + ?Sized>(&self, store: &Store, key: &Q) -> Result<Option<V>>
    where
        K: Borrow<Q>,
    {
        Ok(self.get(store, key)?.map(|row| row.value))
    }

    /// The position that set the entry, if it is there.
    pub fn position<Q: Key + ?Sized>(&self, store: &Store, key: &Q) -> Option<Position>
    where
        K: Borrow<Q>,
    {
        store.catalog_entry(&self.full_key(key)).map(|(position, _)| position)
    }

    /// The condition that the entry was set at this position or, with `None`, is not there.
    pub fn is_at<Q: Key + ?Sized>(&self, key: &Q, position: Option<Position>) -> Condition
    where
        K: Borrow<Q>,
    {
        Condition::CatalogEntry(self.full_key(key), position.unwrap_or(0))
    }

    /// All entries, in the order of their keys' text.
    pub fn rows(&self, store: &Store) -> Result<Vec<(K, Row<V>)>> {
        let mut entries = Vec::new();
        store.scan_catalog(self.prefix, |key, position, bytes| {
            entries.push((key.to_owned(), position, bytes.clone()))
        });
        let mut rows = Vec::with_capacity(entries.len());
        for (key, position, bytes) in entries {
            rows.push((self.decode_key(&key)?, Row { position, value: self.decode_value(&key, &bytes)? }));
        }
        Ok(rows)
    }

    /// The key and the position of each entry. No value is decoded.
    pub fn keys(&self, store: &Store) -> Result<Vec<(K, Position)>> {
        self.keys_from(store, self.prefix)
    }

    pub fn len(&self, store: &Store) -> usize {
        store.count_catalog(self.prefix)
    }

    /// The key that the change is of, or `None` if the change is of another table.
    #[inline]
    pub fn key_in(&self, change: &CatalogChange<'_>) -> Result<Option<K>> {
        if change.key.starts_with(self.prefix) { self.decode_key(change.key).map(Some) } else { Ok(None) }
    }

    /// As [`Table::key_in`], with the new value unless the change is a removal.
    pub fn read(&self, change: &CatalogChange<'_>) -> Result<Option<(K, Option<V>)>> {
        let Some(key) = self.key_in(change)? else { return Ok(None) };
        let value = change.value.map(|bytes| self.decode_value(change.key, bytes)).transpose()?;
        Ok(Some((key, value)))
    }

    fn keys_from(&self, store: &Store, prefix: &str) -> Result<Vec<(K, Position)>> {
        let mut keys = Vec::new();
        store.scan_catalog(prefix, |key, position, _| {
            keys.push(self.decode_key(key).map(|key| (key, position)))
        });
        keys.into_iter().collect()
    }

    fn full_key(&self, key: &(impl Key + ?Sized)) -> String {
        [self.prefix, &key.to_text()].concat()
    }

    fn decode_key(&self, key: &str) -> Result<K> {
        K::parse(&key[self.prefix.len()..]).ok_or_else(|| self.damaged(key, "its key is not valid".into()))
    }

    fn version(&self) -> u8 {
        self.earlier.len() as u8 + 1
    }

    fn encode_value(&self, value: &V) -> Vec<u8> {
        match self.version() {
            1 => (self.encode)(value),
            version => [vec![VERSION_MARK, version], (self.encode)(value)].concat(),
        }
    }

    fn decode_value(&self, key: &str, bytes: &[u8]) -> Result<V> {
        let (version, bytes) = match bytes {
            [VERSION_MARK, version, rest @ ..] => (*version, rest),
            _ => (1, bytes),
        };
        let mut decoders = (1..).zip(self.earlier.iter().chain([&self.decode]));
        let decoded = match decoders.find(|(known, _)| *known == version) {
            Some((_, decode)) => decode(bytes),
            None => Err(format!(
                "it has format version {version}, and this program reads up to {}",
                self.version()
            )
            .into()),
        };
        decoded.map_err(|cause| self.damaged(key, cause))
    }

    fn damaged(&self, key: &str, cause: DecodeError) -> StoreError {
        let name = printable(&key[self.prefix.len()..]);
        StoreError::Damaged(format!("the {} `{name}` cannot be read: {cause}", self.noun))
    }
}

/// A table with pairs as keys lists the entries of one owner, say, without a look at the others.
impl<A: ParseKey, B: ParseKey, V> Table<(A, B), V> {
    /// The second part of each key that has this first part, with the entry's position.
    pub fn keys_under(&self, store: &Store, first: &A) -> Result<Vec<(B, Position)>> {
        let keys = self.keys_from(store, &(self.full_key(first) + "/"))?;
        Ok(keys.into_iter().map(|((_, second), position)| (second, position)).collect())
    }

    /// The number of entries whose first part begins with this text, and the bytes of their values.
    pub fn size_from(&self, store: &Store, start: &str) -> (usize, usize) {
        let (mut count, mut bytes) = (0, 0);
        store.scan_catalog(&self.full_key(start), |_, _, value| {
            count += 1;
            bytes += value.len();
        });
        (count, bytes)
    }

    pub fn len_under(&self, store: &Store, first: &A) -> usize {
        store.count_catalog(&(self.full_key(first) + "/"))
    }
}

impl WriteBatch {
    pub fn put<K: ParseKey + Borrow<Q>, Q: Key + ?Sized, V>(
        self,
        table: &Table<K, V>,
        key: &Q,
        value: &V,
    ) -> Self {
        self.catalog_entry(table.full_key(key), Some(table.encode_value(value)))
    }

    pub fn delete<K: ParseKey + Borrow<Q>, Q: Key + ?Sized, V>(self, table: &Table<K, V>, key: &Q) -> Self {
        self.catalog_entry(table.full_key(key), None)
    }

    /// Puts the value, or with `None` deletes the entry.
    pub fn set<K: ParseKey + Borrow<Q>, Q: Key + ?Sized, V>(
        self,
        table: &Table<K, V>,
        key: &Q,
        value: Option<&V>,
    ) -> Self {
        self.catalog_entry(table.full_key(key), value.map(|value| table.encode_value(value)))
    }
}

impl Key for str {
    fn to_text(&self) -> String {
        self.to_owned()
    }
}

macro_rules! keys_as_displayed {
    ($($key:ty),*) => {$(
        impl Key for $key {
            fn to_text(&self) -> String {
                self.to_string()
            }
        }

        impl ParseKey for $key {
            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}

keys_as_displayed!(String, u8, u64);

/// The key of a table with one entry.
impl Key for () {
    fn to_text(&self) -> String {
        String::new()
    }
}

impl ParseKey for () {
    fn parse(text: &str) -> Option<Self> {
        text.is_empty().then_some(())
    }
}

/// A term in a key is an IRI.
impl Key for Term {
    fn to_text(&self) -> String {
        self.text().to_owned()
    }
}

impl ParseKey for Term {
    fn parse(text: &str) -> Option<Self> {
        Some(Self::iri(text))
    }
}

/// The first part's text must have no `/`.
impl<A: Key, B: Key> Key for (A, B) {
    fn to_text(&self) -> String {
        format!("{}/{}", self.0.to_text(), self.1.to_text())
    }
}

impl<A: ParseKey, B: ParseKey> ParseKey for (A, B) {
    fn parse(text: &str) -> Option<Self> {
        let (first, second) = text.split_once('/')?;
        Some((A::parse(first)?, B::parse(second)?))
    }
}
