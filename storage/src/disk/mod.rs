//! The log and its indexes in fjall, behind guards for what that does not notice or survive.

mod journals;
mod mark;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use fjall::config::{BlockSizePolicy, CompressionPolicy, FilterPolicy, PinningPolicy};
use fjall::{
    CompressionType, Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable, Slice, Snapshot,
};
use journals::Journals;
use mark::HighWaterMark;

use crate::error::{FORMAT, Result, StoreError, check_format};
use crate::lock::Shared;
use crate::{Position, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    /// Records, by their last position.
    Log,
    /// Where each event of a sealed segment is, by the digest of its id.
    Ids,
    /// The index of each sealed segment.
    Segments,
    /// What the log adds up to: catalog entries, streams, and where the static data is.
    Summary,
}

pub(crate) const TABLES: [Table; 4] = [Table::Log, Table::Ids, Table::Segments, Table::Summary];

/// Keys to set or, with no value, to delete.
pub(crate) type Writes = Vec<(Table, Slice, Option<Slice>)>;

pub(crate) struct Disk {
    folder: PathBuf,
    /// `None` once closed. No one keeps a handle, so that the database can be opened anew after a failure.
    open: Shared<Option<Open>>,
    mark: HighWaterMark,
    has_unsynced_records: AtomicBool,
}

struct Open {
    database: Database,
    tables: Vec<Keyspace>,
}

/// All tables as a crash at one moment would have left them.
pub(crate) struct Frozen<'a>(&'a Open, Snapshot);

impl Frozen<'_> {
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
            drop(Open::new(&new)?);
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
            has_unsynced_records: true.into(),
        };
        disk.reopen(accepts_damage)?;
        if format.trim() != FORMAT.to_string() {
            write_whole(&folder.join("format"), format!("{FORMAT}\n").as_bytes())?;
        }
        Ok(disk)
    }

    /// After a failed write, fjall takes no other until this.
    pub fn reopen(&self, accepts_damage: bool) -> Result<()> {
        let mut slot = self.open.write();
        *slot = None;
        let journals = Journals::read(&self.folder.join("log"))?;
        if accepts_damage {
            journals.cut_at_bad_entries(&self.folder.join("scratch"))?;
        }
        let checked = Open::new(&self.folder).and_then(|open| {
            let (end, acknowledged) = (open.end()?, self.mark.read()?);
            match journals.find_cut()? {
                _ if accepts_damage => Ok(open),
                Some(cut) => Err(StoreError::Damaged(cut)),
                None if end < acknowledged => Err(StoreError::Damaged(format!(
                    "the log ends at position {end}, but all up to {acknowledged} was acknowledged"
                ))),
                None => Ok(open),
            }
        });
        if let Err(StoreError::Damaged(_)) = checked {
            journals.put_back()?;
        }
        *slot = Some(checked?);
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

    /// `work` must not use the disk itself. Others go on writing.
    pub fn at_one_moment<T>(&self, work: impl FnOnce(Frozen<'_>) -> Result<T>) -> Result<T> {
        self.with(|open| work(Frozen(open, open.database.snapshot())))
    }

    /// All or none, but not at once on disk: this is for what can be worked out again from the log.
    pub fn write(&self, writes: Writes) -> Result<()> {
        self.commit(writes, PersistMode::Buffer)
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

    /// Adds the records and `more`, all or none, and syncs them with all that was written before.
    pub fn append_with(&self, records: &[Record], more: Writes) -> Result<()> {
        self.commit(records.iter().map(write_of).chain(more).collect(), PersistMode::SyncData)?;
        records.last().map_or(Ok(()), |record| self.mark.raise(record.last))
    }

    /// As `append_with`, for records that no one is told of before a later [`Disk::sync`].
    pub fn append_unsynced(&self, records: &[Record], more: Writes) -> Result<()> {
        self.has_unsynced_records.store(true, Ordering::Release);
        self.write(records.iter().map(write_of).chain(more).collect())
    }

    /// Makes the records durable that [`Disk::append_unsynced`] has added, in this process or an earlier one.
    pub fn sync_records(&self) -> Result<()> {
        if self.has_unsynced_records.load(Ordering::Acquire) {
            self.sync()?;
            self.has_unsynced_records.store(false, Ordering::Release);
        }
        Ok(())
    }

    /// Makes all earlier writes durable. An empty append does not, since fjall skips it.
    pub fn sync(&self) -> Result<()> {
        self.with(|open| Ok(open.database.persist(PersistMode::SyncData)?))
    }

    pub fn begin_flush(&self, table: Table) -> Result<()> {
        self.with(|open| Ok(open.table(table).rotate_memtable().map(drop)?))
    }

    pub fn clear(&self, table: Table) -> Result<()> {
        self.with(|open| Ok(open.table(table).clear()?))
    }

    /// Gives the room of deleted keys back to the file system, by writing all others anew.
    pub fn compact(&self) -> Result<()> {
        self.with(|open| {
            // fjall lets go of old versions and files only when it flushes, and only of those that are some writes old.
            let flush = || {
                (0..2).try_for_each(|_| open.table(Table::Summary).remove([u8::MAX]))?;
                open.tables.iter().try_for_each(Keyspace::rotate_memtable_and_wait)
            };
            flush()?;
            open.tables.iter().try_for_each(Keyspace::major_compact)?;
            Ok(flush()?)
        })
    }

    pub fn size(&self) -> Result<u64> {
        self.with(|open| Ok(open.database.disk_space()?))
    }

    /// The bytes that are free, and those that the file system has in all.
    pub fn space(&self) -> Result<(u64, u64)> {
        let space = fs4::statvfs(&self.folder)?;
        Ok((space.available_space(), space.total_space()))
    }

    fn commit(&self, writes: Writes, durability: PersistMode) -> Result<()> {
        self.with(|open| {
            let mut batch = open.database.batch().durability(Some(durability));
            for (table, key, value) in writes {
                match value {
                    Some(value) => batch.insert(open.table(table), key, value),
                    None => batch.remove(open.table(table), key),
                }
            }
            Ok(batch.commit()?)
        })
    }

    fn with<T>(&self, work: impl FnOnce(&Open) -> Result<T>) -> Result<T> {
        work(self.open.read().as_ref().ok_or(StoreError::Closed)?)
    }
}

/// The records of the log. All else in a store follows from these.
impl Disk {
    /// Adds all or none. Once this returns, they survive a crash or a loss of power. If it fails, they may be there.
    pub fn append(&self, records: &[Record]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.append_with(records, Writes::new())
    }

    /// The records whose last position is `from` or later: at least one if there is any, and until they fill `bytes`.
    pub fn read(&self, from: Position, bytes: usize) -> Result<Vec<Record>> {
        self.with(|open| {
            let (mut records, mut size) = (Vec::new(), 0);
            for item in open.table(Table::Log).range(from.to_be_bytes()..) {
                let (key, value) = item.into_inner()?;
                size += value.len();
                records.push(Record { last: position_in(&key)?, bytes: value.to_vec() });
                if size >= bytes {
                    break;
                }
            }
            Ok(records)
        })
    }

    /// Puts records in the place of the one with this last position, all or none. The next append makes that durable.
    pub fn replace(&self, last: Position, records: &[Record]) -> Result<()> {
        let removal = records
            .iter()
            .all(|record| record.last != last)
            .then(|| (Table::Log, last.to_be_bytes().into(), None));
        self.write(records.iter().map(write_of).chain(removal).collect())
    }

    /// Deletes the records with these last positions.
    pub fn trim(&self, lasts: &[Position]) -> Result<()> {
        self.write(lasts.iter().map(|last| (Table::Log, last.to_be_bytes().into(), None)).collect())
    }
}

fn write_of(record: &Record) -> (Table, Slice, Option<Slice>) {
    (Table::Log, record.last.to_be_bytes().into(), Some(record.bytes[..].into()))
}

impl Open {
    fn new(folder: &Path) -> Result<Self> {
        // The journals are replayed on each start, so few are kept. A second worker would spin while the first compacts.
        let database = Database::builder(folder.join("log"))
            .cache_size(96 << 20)
            .max_journaling_size(64 << 20)
            .worker_threads(1)
            .open()?;
        let tables = TABLES
            .iter()
            .map(|table| database.keyspace(&format!("{table:?}").to_lowercase(), || options(*table)));
        let tables = tables.collect::<Result<_, _>>()?;
        // fjall syncs each table's folder, but not the folder that lists them. Without its folder, a table is taken for deleted.
        sync_folder(&folder.join("log/keyspaces"))?;
        Ok(Self { tables, database })
    }

    fn table(&self, table: Table) -> &Keyspace {
        &self.tables[table as usize]
    }

    fn end(&self) -> Result<Position> {
        self.table(Table::Log).last_key_value().map_or(Ok(0), |item| position_in(&item.key()?))
    }
}

fn options(table: Table) -> KeyspaceCreateOptions {
    let options = KeyspaceCreateOptions::default().index_block_pinning_policy(PinningPolicy::all(true));
    match table {
        Table::Log => options
            .max_memtable_size(32 << 20)
            .filter_policy(FilterPolicy::disabled())
            .data_block_size_policy(BlockSizePolicy::all(8 << 10))
            .data_block_compression_policy(CompressionPolicy::all(CompressionType::Lz4)),
        // Nearly every lookup is for an id that is new, which the filters alone answer.
        Table::Ids => {
            options.max_memtable_size(32 << 20).filter_block_pinning_policy(PinningPolicy::all(true))
        }
        Table::Segments | Table::Summary => options.max_memtable_size(8 << 20),
    }
}

/// The position that a key ends with.
pub(crate) fn position_in(key: &[u8]) -> Result<Position> {
    let bytes = key.last_chunk().ok_or_else(|| StoreError::Damaged("a key is too short".to_owned()))?;
    Ok(Position::from_be_bytes(*bytes))
}

/// After a crash, the file is either as it was or has all the bytes.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let new = path.with_extension("new");
    let written =
        fs::write(&new, bytes).and_then(|()| fs::OpenOptions::new().write(true).open(&new)?.sync_all());
    written.inspect_err(|_| drop(fs::remove_file(&new)))?;
    rename(&new, path)
}

pub(crate) fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)?;
    if let Some(folder) = to.parent().filter(|folder| folder.is_dir()) {
        sync_folder(folder)?;
    }
    Ok(())
}

/// Makes its entries durable. Only Unix can open a folder for that.
fn sync_folder(folder: &Path) -> std::io::Result<()> {
    if cfg!(unix) {
        fs::File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// A folder that was just made is lost with the power, and all in it, until the folder above it is synced.
fn sync_folders_above(folder: &Path) -> Result<()> {
    for above in fs::canonicalize(folder)?.ancestors().skip(1) {
        // A folder that this process cannot open or sync, such as a read-only one, is none in which it has made another.
        if sync_folder(above).is_err() {
            break;
        }
    }
    Ok(())
}

/// Where a store is put while another takes its place.
pub(crate) fn replaced_folder(folder: &Path) -> PathBuf {
    folder.with_extension("old")
}

/// A crash between the two renames of a replacement must not leave an empty store.
fn undo_unfinished_replacement(folder: &Path) -> Result<()> {
    let replaced = replaced_folder(folder);
    if !folder.exists() && replaced.exists() {
        rename(&replaced, folder)?;
    }
    Ok(())
}

pub(crate) fn remove_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}
