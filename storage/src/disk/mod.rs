//! The log in files, and what follows from it in fjall, behind guards for what that does not notice or survive.
//!
//! No table is ever ahead of the log: records are synced before anything is written that follows from them.

mod files;
mod journals;
mod mark;
mod records;
mod upgrade;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use files::{remove_folder, rename, replaced_folder, write_whole};
use files::{sync_folder, sync_folders_above, undo_unfinished_replacement};
use fjall::config::{BlockSizePolicy, CompressionPolicy, PinningPolicy};
use fjall::{
    AbstractTree, CompressionType, Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable, Slice,
    Snapshot,
};
use journals::Journals;
use mark::HighWaterMark;
use parking_lot::Mutex;
use records::Found;
pub(crate) use records::{FileUse, Records, Waste};

use crate::error::{FORMAT, Result, StoreError, check_format};
use crate::lock::Shared;
use crate::{Position, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    /// Where each event of a sealed segment is, by the digest of its id.
    Ids,
    /// The index of each sealed segment.
    Segments,
    /// What the log adds up to: catalog entries and streams.
    Summary,
    /// The static graphs, their changes and their loads.
    Statics,
    /// Their quads, by the number of each block.
    Blocks,
    /// The index of those.
    Quads,
}

pub(crate) const TABLES: [Table; 6] =
    [Table::Ids, Table::Segments, Table::Summary, Table::Statics, Table::Blocks, Table::Quads];
/// These cannot be made again from the log, which does not keep the triples of a change.
pub(crate) const STATIC_TABLES: [Table; 3] = [Table::Statics, Table::Blocks, Table::Quads];

/// Keys to set or, with no value, to delete.
pub(crate) type Writes = Vec<(Table, Slice, Option<Slice>)>;

pub(crate) struct Disk {
    folder: PathBuf,
    /// `None` once closed. No one keeps a handle, so that the database can be opened anew after a failure.
    open: Shared<Option<Open>>,
    mark: HighWaterMark,
    /// While there are unsynced records, the writes that follow from them.
    held_back: Mutex<Option<Writes>>,
}

struct Open {
    database: Database,
    tables: Vec<Keyspace>,
    /// For each table, the keys that were deleted since it was last compacted.
    deleted: Vec<AtomicU64>,
    records: Arc<Records>,
}

/// All tables as a crash at one moment would have left them.
pub(crate) struct Frozen<'a>(&'a Open, Snapshot);

impl Frozen<'_> {
    /// The log is not frozen.
    pub fn records(&self) -> &Records {
        &self.0.records
    }

    pub fn each(&self, table: Table, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.1.iter(self.0.table(table)).try_for_each(|item| {
            let (key, value) = item.into_inner()?;
            visit(&key, &value)
        })
    }
}

impl Disk {
    /// Creates the folder if it is not there. It appears whole or not at all.
    pub fn open(folder: &Path, accepts_damage: bool) -> Result<Self> {
        undo_unfinished_replacement(folder)?;
        if !folder.exists() {
            let new = folder.with_extension("new");
            remove_folder(&new)?;
            fs::create_dir_all(&new)?;
            drop(open_database(&new)?);
            HighWaterMark::create(&new, 0)?;
            write_whole(&new.join("format"), format!("{FORMAT}\n").as_bytes())?;
            rename(&new, folder)?;
        }
        sync_folders_above(folder)?;
        let format = fs::read_to_string(folder.join("format"))
            .map_err(|cause| StoreError::Damaged(format!("the file `format` cannot be read: {cause}")))?;
        check_format(format.trim())?;
        if accepts_damage && HighWaterMark::open(folder).is_err() {
            HighWaterMark::create(folder, 0)?;
        }
        let disk = Self {
            folder: folder.to_owned(),
            open: Shared::new(None),
            mark: HighWaterMark::open(folder)?,
            held_back: Mutex::default(),
        };
        disk.reopen(accepts_damage)?;
        if format.trim() != FORMAT.to_string() {
            write_whole(&folder.join("format"), format!("{FORMAT}\n").as_bytes())?;
        }
        disk.with(upgrade::move_records)?;
        Ok(disk)
    }

    /// After a failed write, fjall takes no other until this.
    pub fn reopen(&self, accepts_damage: bool) -> Result<()> {
        let mut slot = self.open.write();
        *slot = None;
        *self.held_back.lock() = None;
        let journals = Journals::read(&self.folder.join("log"))?;
        if accepts_damage {
            journals.cut_at_bad_entries(&self.folder.join("scratch"))?;
        }
        let mut found = Found::in_folder(&self.folder.join("records"), accepts_damage)?;
        let checked = open_database(&self.folder).and_then(|(database, tables)| {
            let (end, acknowledged) = (found.end().max(upgrade::old_end(&database)?), self.mark.read()?);
            let lost =
                || format!("the log ends at position {end}, but all up to {acknowledged} was acknowledged");
            let damage = journals.find_cut()?.or((end < acknowledged).then(lost)).map(StoreError::Damaged);
            match found.damage.take().or(damage) {
                Some(damage) if !accepts_damage => Err(damage),
                _ => Ok((database, tables)),
            }
        });
        if let Err(StoreError::Damaged(_)) = checked {
            journals.put_back()?;
        }
        let (database, tables) = checked?;
        // Writing one file anew must fit into what is left of the disk's reserve.
        let file_bytes = (self.space()?.1 / 128).clamp(256 << 10, 32 << 20);
        let deleted = tables.iter().map(|table| table.tree.tombstone_count().into()).collect();
        *slot = Some(Open { database, tables, deleted, records: Arc::new(found.mend(file_bytes)?) });
        Ok(())
    }

    pub fn close(&self) {
        *self.open.write() = None;
    }

    pub fn check_open(&self) -> Result<()> {
        self.with(|_| Ok(()))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A random name, which is made when it is first asked for.
    pub fn identity(&self) -> Result<String> {
        let path = self.folder.join("identity");
        if !path.exists() {
            let number = bdpl_tasks::random();
            write_whole(&path, format!("{number:016x}\n").as_bytes())?;
        }
        let identity = fs::read_to_string(path)?.trim().to_owned();
        let is_number = u64::from_str_radix(&identity, 16).is_ok();
        is_number
            .then_some(identity)
            .ok_or_else(|| StoreError::Damaged("the file `identity` holds no number".to_owned()))
    }

    pub fn created(&self) -> Option<std::time::SystemTime> {
        fs::metadata(self.folder.join("identity")).and_then(|file| file.created()).ok()
    }

    pub fn set_identity(&self, identity: &str) -> Result<()> {
        write_whole(&self.folder.join("identity"), format!("{identity}\n").as_bytes())
    }

    /// The last position that was ever acknowledged.
    pub fn acknowledged(&self) -> Result<Position> {
        self.mark.read()
    }

    pub fn get(&self, table: Table, key: &[u8]) -> Result<Option<Slice>> {
        self.with(|open| Ok(open.table(table).get(key)?))
    }

    /// `visit` must not use the disk itself.
    pub fn each(
        &self,
        table: Table,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.with(|open| {
            open.table(table).prefix(prefix).try_for_each(|item| {
                let (key, value) = item.into_inner()?;
                visit(&key, &value)
            })
        })
    }

    /// The first keys in a range, with their values.
    pub fn first_in(&self, table: Table, keys: Range<&[u8]>, most: usize) -> Result<Vec<(Slice, Slice)>> {
        self.with(|open| {
            open.table(table).range(keys).take(most).map(|item| Ok(item.into_inner()?)).collect()
        })
    }

    /// `work` must not use the disk itself. Others go on writing.
    pub fn at_one_moment<T>(&self, work: impl FnOnce(Frozen<'_>) -> Result<T>) -> Result<T> {
        self.sync_records()?;
        self.with(|open| work(Frozen(open, open.database.snapshot())))
    }

    /// Whoever changes the files through this must keep the disk from being opened anew meanwhile.
    pub fn records(&self) -> Result<Arc<Records>> {
        self.with(|open| Ok(open.records.clone()))
    }

    /// All or none, but not at once on disk: this is for what can be worked out again from the log.
    pub fn write(&self, writes: Writes) -> Result<()> {
        self.sync_records()?;
        self.with(|open| open.commit(writes))
    }

    /// Like [`Disk::write`], for what is read only at a start. It does not make unsynced records be synced soon.
    pub fn write_at_leisure(&self, mut writes: Writes) -> Result<()> {
        const MOST_HELD_BACK: usize = 10_000;
        if let Some(held_back) =
            self.held_back.lock().as_mut().filter(|held_back| held_back.len() < MOST_HELD_BACK)
        {
            held_back.append(&mut writes);
            return Ok(());
        }
        self.write(writes)
    }

    /// In their order, and so few at a time that the log need not wait. After a crash, only the first may be there.
    pub fn write_in_parts(&self, writes: Writes) -> Result<()> {
        const PART_BYTES: usize = 32 << 10;
        const KEY_BYTES: usize = 200;
        let (mut part, mut bytes) = (Writes::new(), 0);
        for write in writes {
            bytes += KEY_BYTES + write.2.as_ref().map_or(0, |value| value.len());
            part.push(write);
            if bytes > PART_BYTES {
                self.write(std::mem::take(&mut part))?;
                bytes = 0;
                std::thread::yield_now();
            }
        }
        self.write(part)
    }

    /// Makes all earlier writes durable.
    pub fn sync(&self) -> Result<()> {
        self.sync_records()?;
        self.with(|open| Ok(open.database.persist(PersistMode::SyncData)?))
    }

    pub fn begin_flush(&self, table: Table) -> Result<()> {
        self.with(|open| Ok(open.table(table).rotate_memtable().map(drop)?))
    }

    pub fn clear(&self, table: Table) -> Result<()> {
        self.with(|open| Ok(open.table(table).clear()?))
    }

    /// Gives the room of deleted keys back to the file system, for each table that has lost half of its keys and can be written anew.
    pub fn compact(&self) -> Result<()> {
        const LEAST_BYTES: u64 = 2 << 20;
        for number in 0..TABLES.len() {
            let (free, _) = self.space()?;
            self.with(|open| {
                let (table, deleted) = (&open.tables[number], &open.deleted[number]);
                // Its length counts each deleted key twice.
                let is_half_deleted = 3 * deleted.load(Ordering::Relaxed) > table.approximate_len() as u64;
                if is_half_deleted && (LEAST_BYTES..free).contains(&table.disk_space()) {
                    deleted.store(0, Ordering::Relaxed);
                    open.flush()?;
                    table.major_compact()?;
                    open.flush()?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn size(&self) -> Result<u64> {
        self.with(|open| Ok(open.database.disk_space()? + open.records.size()))
    }

    /// The bytes that are free, and those that the file system has in all.
    pub fn space(&self) -> Result<(u64, u64)> {
        let space = fs4::statvfs(&self.folder)?;
        Ok((space.available_space(), space.total_space()))
    }

    fn with<T>(&self, work: impl FnOnce(&Open) -> Result<T>) -> Result<T> {
        work(self.open.read().as_ref().ok_or(StoreError::Closed)?)
    }
}

/// The records of the log. All else in a store follows from these.
impl Disk {
    /// Adds all or none. Once this returns, they survive a crash or a loss of power. If it fails, they may be there.
    pub fn append(&self, records: &[Record]) -> Result<()> {
        if records.is_empty() { Ok(()) } else { self.append_with(records, None) }
    }

    /// The same, with a [note](Records::note).
    pub fn append_with(&self, records: &[Record], note: Option<Vec<u8>>) -> Result<()> {
        self.append_unsynced(records, note)?;
        self.held_back.lock().get_or_insert_default();
        self.sync_records()?;
        records.last().map_or(Ok(()), |record| self.mark.raise(record.last))
    }

    /// The same, for records that no one is told of before a later [`Disk::sync_records`].
    pub fn append_unsynced(&self, records: &[Record], note: Option<Vec<u8>>) -> Result<()> {
        self.with(|open| open.records.append(records, note))?;
        if !records.is_empty() {
            self.held_back.lock().get_or_insert_default();
        }
        Ok(())
    }

    pub fn sync_records(&self) -> Result<()> {
        self.with(|open| {
            let mut held_back = self.held_back.lock();
            if held_back.is_some() {
                open.records.sync()?;
            }
            held_back.take().map_or(Ok(()), |writes| open.commit(writes))
        })
    }

    /// See [`Records::read`].
    pub fn read(&self, from: Position, bytes: usize) -> Result<Vec<Record>> {
        self.with(|open| open.records.read(from, bytes))
    }
}

impl Open {
    fn table(&self, table: Table) -> &Keyspace {
        &self.tables[table as usize]
    }

    fn commit(&self, writes: Writes) -> Result<()> {
        let mut batch = self.database.batch().durability(Some(PersistMode::Buffer));
        for (table, key, value) in writes {
            match value {
                Some(value) => batch.insert(self.table(table), key, value),
                None => {
                    self.deleted[table as usize].fetch_add(1, Ordering::Relaxed);
                    batch.remove(self.table(table), key);
                }
            }
        }
        Ok(batch.commit()?)
    }

    /// fjall lets go of old versions and files only when it flushes, and only of those that are some writes old.
    fn flush(&self) -> Result<()> {
        (0..2).try_for_each(|_| self.table(Table::Summary).remove([u8::MAX]))?;
        Ok(self.tables.iter().try_for_each(Keyspace::rotate_memtable_and_wait)?)
    }
}

fn open_database(folder: &Path) -> Result<(Database, Vec<Keyspace>)> {
    // The journals are replayed on each start, so few are kept. A second worker would spin while the first compacts.
    let database = Database::builder(folder.join("log"))
        .cache_size(32 << 20)
        .max_journaling_size(64 << 20)
        .worker_threads(1)
        .open()?;
    let tables = TABLES
        .iter()
        .map(|table| database.keyspace(&format!("{table:?}").to_lowercase(), || options(*table)));
    let tables = tables.collect::<Result<_, _>>()?;
    // fjall syncs each table's folder, but not the folder that lists them. Without its folder, a table is taken for deleted.
    sync_folder(&folder.join("log/keyspaces"))?;
    Ok((database, tables))
}

fn options(table: Table) -> KeyspaceCreateOptions {
    let options = KeyspaceCreateOptions::default().index_block_pinning_policy(PinningPolicy::all(true));
    match table {
        // Nearly every lookup is for an id that is new, which the filters alone answer.
        Table::Ids => {
            options.max_memtable_size(32 << 20).filter_block_pinning_policy(PinningPolicy::all(true))
        }
        Table::Blocks => options
            .max_memtable_size(16 << 20)
            .data_block_size_policy(BlockSizePolicy::all(4 << 10))
            .data_block_compression_policy(CompressionPolicy::all(CompressionType::Lz4)),
        Table::Segments | Table::Summary | Table::Statics | Table::Quads => {
            options.max_memtable_size(8 << 20)
        }
    }
}

/// The position that a key ends with.
pub(crate) fn position_in(key: &[u8]) -> Result<Position> {
    let bytes = key.last_chunk().ok_or_else(|| StoreError::Damaged("a key is too short".to_owned()))?;
    Ok(Position::from_be_bytes(*bytes))
}
