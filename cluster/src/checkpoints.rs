//! A checkpoint is an image of a node's store with its place in the journal, so that what lies before that can be trimmed. Its parts are
//! messages of a second stream, and it counts once the message that lists them is there.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::PoisonError;

use bdpl_storage::{Bookmark, Journal, Store, StoreError};
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::JetStream;
use crate::connection::failure;

const VERSION: u32 = 1;
const HEAD: &str = "checkpoints.head";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    pub bookmark: Bookmark,
    pub bytes: u64,
    /// The first and the last number of each run of its parts. Another writer's may lie between.
    parts: Vec<[u64; 2]>,
}

struct Upload<'a> {
    journal: &'a JetStream,
    subject: &'a str,
    parts: Vec<[u64; 2]>,
    bytes: u64,
    goes_on: &'a dyn Fn() -> bool,
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !(self.goes_on)() {
            return Err(io::Error::other("the checkpoint was called off"));
        }
        let (journal, part) = (self.journal, &bytes[..bytes.len().min(self.journal.most_bytes())]);
        let number = journal
            .wait(journal.checkpoints.append(self.subject, Bytes::copy_from_slice(part)))
            .map_err(io::Error::other)?;
        match self.parts.last_mut() {
            Some([_, last]) if *last + 1 == number => *last = number,
            _ => self.parts.push([number; 2]),
        }
        self.bytes += part.len() as u64;
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Download<'a, Numbers> {
    journal: &'a JetStream,
    numbers: Numbers,
    rest: Bytes,
}

impl<Numbers: Iterator<Item = u64>> Read for Download<'_, Numbers> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty()
            && let Some(number) = self.numbers.next()
        {
            let part = self.journal.wait(self.journal.checkpoints.get(number)).map_err(io::Error::other)?;
            self.rest =
                part.ok_or_else(|| io::Error::other("a later checkpoint has taken this one's place"))?.into();
        }
        (&mut self.rest).reader().read(buffer)
    }
}

impl JetStream {
    pub fn checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        let Some(bytes) = self.wait(self.checkpoints.last_on(HEAD))? else { return Ok(None) };
        match serde_json::from_slice::<Checkpoint>(&bytes) {
            Ok(checkpoint) if checkpoint.version == VERSION => Ok(Some(checkpoint)),
            _ => Err(StoreError::Damaged(format!(
                "the cluster's checkpoint is not of format version {VERSION}"
            ))),
        }
    }

    /// Of a replica. It is given up once `goes_on` says no. The one before stays for those who are reading it.
    pub fn write_checkpoint(
        &self,
        store: &Store,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Checkpoint, StoreError> {
        self.delete_unfinished()?;
        let before = self.checkpoint()?;
        self.wait(
            self.checkpoints
                .trim_below(before.and_then(|before| Some(before.parts.first()?[0])).unwrap_or(0)),
        )?;
        self.upload(store, None, goes_on)
    }

    /// Makes the store's log the beginning of the cluster's, whose journal must be empty.
    pub fn import(&self, store: &Store) -> Result<(), StoreError> {
        let in_use = || {
            StoreError::Misplaced(
                "--import needs a cluster that has never had a node: choose another --cluster".to_owned(),
            )
        };
        if self.status()?.last > 0 {
            return Err(in_use());
        }
        let (bookmark, first) = Bookmark::after_import(self);
        self.upload(store, Some(bookmark), &|| true)?;
        if self.append(first)? == 1 { Ok(()) } else { Err(in_use()) }
    }

    /// Such parts might be what leaves the journal no room.
    fn delete_unfinished(&self) -> Result<(), StoreError> {
        let unfinished = &mut *self.unfinished.lock().unwrap_or_else(PoisonError::into_inner);
        unfinished.iter().try_for_each(|subject| self.wait(self.checkpoints.delete_on(subject)))?;
        *unfinished = None;
        Ok(())
    }

    fn upload(
        &self,
        store: &Store,
        bookmark: Option<Bookmark>,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Checkpoint, StoreError> {
        let subject = format!("checkpoints.part.{:016x}", fastrand::u64(..));
        let mut out = BufWriter::with_capacity(
            self.most_bytes(),
            Upload { journal: self, subject: &subject, parts: Vec::new(), bytes: 0, goes_on },
        );
        let written = store.write_image(&mut out);
        let (Upload { parts, bytes, .. }, _) = out.into_parts();
        let own = written.inspect_err(|_| {
            *self.unfinished.lock().unwrap_or_else(PoisonError::into_inner) = Some(subject);
            let _ = self.delete_unfinished();
        })?;
        let checkpoint =
            Checkpoint { version: VERSION, bookmark: bookmark.or(own).unwrap_or_default(), bytes, parts };
        // A writer that was paused must not put an old one in the place of a later.
        if !goes_on()
            || self
                .checkpoint()?
                .is_some_and(|last| last.bookmark.first_needed() > checkpoint.bookmark.first_needed())
        {
            return Err(failure("another node has written a later checkpoint"));
        }
        self.wait(self.checkpoints.append(HEAD, serde_json::to_vec(&checkpoint).map_err(failure)?.into()))?;
        Ok(checkpoint)
    }

    /// Makes a replica of the last checkpoint, in a folder that must not be there yet.
    pub fn restore(&self, folder: &Path) -> Result<(), StoreError> {
        let missing = || {
            StoreError::Damaged("the cluster's journal has been trimmed, and it has no checkpoint".to_owned())
        };
        let Checkpoint { bookmark, parts, .. } = self.checkpoint()?.ok_or_else(missing)?;
        let numbers = parts.into_iter().flat_map(|[first, last]| first..=last);
        let mut download = BufReader::new(Download { journal: self, numbers, rest: Bytes::new() });
        match Store::restore_image(&mut download, folder, &bookmark) {
            Err(StoreError::Io(cause)) => {
                Err(failure(format_args!("the checkpoint could not be fetched: {cause}")))
            }
            outcome => outcome,
        }
    }
}
