//! From a database's tables to streams and graphs: first the copies that are due, and then the changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bdpl_event::{Digest, Time};
use bdpl_storage::catalog::Table;
use tokio::time::Instant;

use super::catalog::{Column, Described, describe_all};
use super::copy;
use super::pgoutput::{Change, Output};
use super::rows::{Layout, values_of};
use super::session::{Changes, Session, Streamed, literal, parse_lsn, unexpected};
use super::settings::{Database, Destination, TableSource};
use super::slot::{self, Prepared};
use super::state::{Place, State, Step, TableState};
use super::values::ColumnType;
use crate::error::blocking;
use crate::{ConnectorError, Content, Link, Message, Received, Source};

/// A batch ends between two transactions once it has this many changes, and within one at the larger bounds.
const USUAL_BATCH_CHANGES: usize = 2000;
const MOST_BATCH_CHANGES: usize = 10_000;
const MOST_BATCH_BYTES: usize = 4 << 20;
const LONGEST_WAIT: Duration = Duration::from_millis(200);
const BETWEEN_LAG_CHECKS: Duration = Duration::from_secs(1);
const BETWEEN_TABLE_CHECKS: Duration = Duration::from_secs(3);
/// While only other tables change, the slot still moves on this often, or it would keep their WAL for ever.
const BETWEEN_IDLE_SAVES: Duration = Duration::from_secs(5);
/// Only the changes tell how far the source has come in time.
const PARTITION_OF_CHANGES: i32 = 0;
const PARTITION_OF_COPIES: i32 = 1;

type Messages = Vec<Received<Step>>;

pub(super) struct PostgresSource {
    link: Arc<Link>,
    database: Arc<Database>,
    /// The connection for SQL, and the one that streams once all copies are in the log.
    session: Session,
    stream: Option<Changes>,
    /// With what is in the log.
    state: State,
    tables: Vec<Described>,
    gap: Option<&'static str>,
    relations: HashMap<u32, Vec<Column>>,
    domains: HashMap<u32, ColumnType>,
    /// The place and the time of the last change, within a transaction.
    transaction: Option<(Place, Time)>,
    /// Each transaction before this place has been received.
    received_lsn: u64,
    /// Where the WAL ended at the check before the last, and at the last.
    ends: [u64; 2],
    next_lag_check: Instant,
    next_table_check: Instant,
    next_idle_save: Instant,
}

impl Source for PostgresSource {
    type Offset = Step;
    type State = State;

    const STATES: Table<String, State> = Table::json("postgres-source/", "state of the PostgreSQL source");
    const KNOWS_LAG: bool = true;

    async fn receive(&mut self, received: &mut Messages) -> Result<(), ConnectorError> {
        if self.stream.is_none() {
            return self.copy_or_start(received).await;
        }
        self.check().await?;
        let outcome = self.receive_changes(received).await;
        if self.received_lsn > self.state.lsn
            && (!received.is_empty() || self.next_idle_save <= Instant::now())
        {
            received.push(Received { offset: Step::Lsn(self.received_lsn), message: None });
            self.next_idle_save = Instant::now() + BETWEEN_IDLE_SAVES;
        }
        self.link.set_lag(self.ends[1].saturating_sub(self.received_lsn));
        outcome
    }

    fn state_after(&self, received: &[Received<Step>]) -> State {
        let mut state = self.state.clone();
        for received in received {
            state.apply(&received.offset, &self.database.sources);
        }
        state
    }

    fn committed(&mut self, received: &[Received<Step>]) {
        self.state = self.state_after(received);
    }

    async fn acknowledge(&mut self) -> Result<(), ConnectorError> {
        match &mut self.stream {
            Some(stream) => stream.confirm(self.state.lsn).await?,
            None => copy::delete_unused(&self.link.folder(), &self.state),
        }
        Ok(())
    }

    fn lagging(&self) -> Vec<i32> {
        let is_behind = self.stream.is_none() || self.received_lsn < self.ends[0];
        Vec::from_iter(is_behind.then_some(PARTITION_OF_CHANGES))
    }
}

impl PostgresSource {
    pub async fn connect(
        link: Arc<Link>,
        database: Arc<Database>,
        saved: Option<State>,
    ) -> Result<Self, ConnectorError> {
        let mut session = Session::open(&link, &database).await?;
        let Prepared { mut state, tables, gap, end } =
            slot::prepare(&mut session, &database, saved, &link.folder()).await?;
        for table in state.tables.values_mut() {
            // The file is on another node, or was not in the backup.
            if table
                .copy
                .take_if(|copy| table.generation.is_none() || !link.folder().join(&copy.file).exists())
                .is_some()
            {
                table.generation = None;
            }
        }
        // A graph misses changes while its table cannot be followed.
        for (source, _) in database.sources.iter().zip(&tables).filter(|(_, table)| table.is_err()) {
            if let (Destination::Graph { .. }, Some(table)) =
                (&source.destination, state.tables.get_mut(&source.key))
            {
                table.generation = None;
            }
        }
        let now = Instant::now();
        let source = Self {
            received_lsn: state.lsn,
            link,
            database,
            session,
            stream: None,
            state,
            tables,
            gap,
            relations: HashMap::new(),
            domains: HashMap::new(),
            transaction: None,
            ends: [end; 2],
            next_lag_check: now,
            next_table_check: now + BETWEEN_TABLE_CHECKS,
            next_idle_save: now,
        };
        source.show_status();
        Ok(source)
    }

    /// A table that cannot be followed keeps no other waiting, since the slot would keep all WAL meanwhile.
    fn show_status(&self) {
        self.link.set_connected();
        let cause = |(source, table): (&TableSource, &Described)| match table {
            Ok(table) if table.is_published => None,
            Ok(_) => {
                Some(format!("{} is not in the publication {}", source.table, self.database.publication))
            }
            Err(cause) => Some(cause.clone()),
        };
        let mut causes = Vec::from_iter(self.database.sources.iter().zip(&self.tables).filter_map(cause));
        causes.dedup();
        if !causes.is_empty() {
            self.link.set_failing(&causes.join("; "));
        }
    }

    fn state_of(&self, number: usize) -> Option<&TableState> {
        self.state.tables.get(&self.database.sources[number].key)
    }

    /// The sources whose tables must be copied.
    fn uncopied(&self) -> Vec<usize> {
        let is_due = |number: &usize| {
            let copied = self.state_of(*number).and_then(|table| table.generation);
            self.tables[*number]
                .as_ref()
                .is_ok_and(|table| table.is_published && copied != Some(table.generation))
        };
        (0..self.tables.len()).filter(is_due).collect()
    }

    /// Takes the next step before the changes can be streamed.
    async fn copy_or_start(&mut self, received: &mut Messages) -> Result<(), ConnectorError> {
        let is_being_copied =
            |number: &usize| self.state_of(*number).is_some_and(|table| table.copy.is_some());
        if let Some(number) = (0..self.tables.len()).find(is_being_copied) {
            return self.receive_copy(number, received).await;
        }
        self.tables = describe_all(&mut self.session, &self.database).await?;
        let uncopied = self.uncopied();
        if !uncopied.is_empty() {
            return self.begin_copies(&uncopied, received).await;
        }
        let session = Session::open(&self.link, &self.database).await?;
        self.stream = Some(session.stream(&self.database, self.state.lsn).await?);
        self.show_status();
        Ok(())
    }

    async fn begin_copies(
        &mut self,
        numbers: &[usize],
        received: &mut Messages,
    ) -> Result<(), ConnectorError> {
        let states =
            copy::copy_tables(&mut self.session, &self.database, numbers, &self.link.folder()).await?;
        for (number, state) in numbers.iter().copied().zip(states) {
            let source = &self.database.sources[number];
            let mut message = None;
            if let (Destination::Stream(_), Some(copy)) = (&source.destination, &state.copy)
                && self.state_of(number).is_some_and(|old| old.has_rows)
            {
                let cause = self
                    .gap
                    .unwrap_or("it was made anew or left the publication, or its first copy was lost");
                let reason = format!("{} is read again after a `truncate`, since {cause}", source.table);
                let notice = self.message(
                    number,
                    state.place,
                    copy.time,
                    PARTITION_OF_COPIES,
                    Content::Notice(reason),
                );
                received.push(Received { offset: Step::None, message: Some(notice) });
                let truncation = Layout { source, columns: &copy.columns, key: &state.key }.truncation();
                message = Some(self.message(number, state.place, copy.time, PARTITION_OF_COPIES, truncation));
            }
            received.push(Received { offset: Step::CopyBegins(number, Box::new(state)), message });
        }
        Ok(())
    }

    async fn receive_copy(&mut self, number: usize, received: &mut Messages) -> Result<(), ConnectorError> {
        let source = &self.database.sources[number];
        let Some(TableState { key, place, copy: Some(copy), .. }) = self.state.tables.get(&source.key) else {
            return Ok(());
        };
        let layout = Layout { source, columns: &copy.columns, key };
        let file = self.link.folder().join(&copy.file);
        let message = |end, content| {
            Some(self.message(number, (place.0, end), copy.time, PARTITION_OF_COPIES, content))
        };
        match &source.destination {
            Destination::Graph { name, vocab } => {
                received.push(Received {
                    offset: Step::CopyEnds(number),
                    message: message(0, layout.whole_graph(name, vocab, file)),
                });
            }
            Destination::Stream(stream) => {
                let start = copy.done;
                let rows = blocking(move || Ok::<_, ConnectorError>(copy::read_chunk(&file, start)?)).await?;
                if rows.is_empty() {
                    received.push(Received { offset: Step::CopyEnds(number), message: None });
                }
                for (row, end) in rows {
                    let event = layout.event(stream, "read", &values_of(row), None);
                    received.push(Received {
                        offset: Step::CopyGoesOn(number, end),
                        message: message(end, event),
                    });
                }
            }
        }
        Ok(())
    }

    fn message(&self, number: usize, place: Place, time: Time, partition: i32, content: Content) -> Message {
        let source = &self.database.sources[number];
        let mut seed = Digest::new();
        seed.bytes(self.state.system.as_bytes()).bytes(source.key.as_bytes());
        seed.number(place.0).number(place.1).number(partition).number(time.0);
        Message { topic: source.table.clone(), partition, id_seed: seed.finish(), time: Some(time), content }
    }

    /// Finds out how far behind the source is, and whether its tables are still the same.
    async fn check(&mut self) -> Result<(), ConnectorError> {
        if self.next_lag_check <= Instant::now() {
            let sql = format!(
                "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END
                 FROM pg_replication_slots WHERE slot_name = {} AND active",
                literal(&self.database.slot)
            );
            let ended = || ConnectorError::Refused("the database has stopped sending changes".to_owned());
            let [end] = self.session.first_row(&sql).await?.ok_or_else(ended)?;
            self.ends = [self.ends[1], parse_lsn(&end)?];
            self.next_lag_check = Instant::now() + BETWEEN_LAG_CHECKS;
        }
        if self.next_table_check <= Instant::now() {
            let tables = describe_all(&mut self.session, &self.database).await?;
            let essence =
                |table: &Described| table.as_ref().ok().map(|table| (table.is_published, table.generation));
            if let Some(number) =
                (0..tables.len()).find(|at| essence(&tables[*at]) != essence(&self.tables[*at]))
            {
                let table = &self.database.sources[number].table;
                return Err(ConnectorError::Refused(format!(
                    "the table {table} has changed, so the source connects anew"
                )));
            }
            self.next_table_check = Instant::now() + BETWEEN_TABLE_CHECKS;
        }
        Ok(())
    }

    /// Waits for a change, and takes those that have arrived with it. A transaction of usual size is in one batch.
    async fn receive_changes(&mut self, received: &mut Messages) -> Result<(), ConnectorError> {
        let deadline = Instant::now() + LONGEST_WAIT;
        let mut bytes = 0;
        while received.len() < MOST_BATCH_CHANGES && bytes < MOST_BATCH_BYTES {
            let wait = match self.transaction {
                Some(_) => LONGEST_WAIT,
                None if received.len() >= USUAL_BATCH_CHANGES || deadline <= Instant::now() => break,
                None if received.is_empty() => deadline - Instant::now(),
                None => Duration::ZERO,
            };
            let Some(stream) = &mut self.stream else { break };
            match stream.next(wait).await? {
                None => break,
                Some(Streamed::Output(output, size)) => {
                    bytes += size;
                    self.take(output, received)?;
                }
                Some(Streamed::KeepAlive { lsn, wants_reply }) => {
                    if self.transaction.is_none() {
                        self.received_lsn = self.received_lsn.max(lsn);
                    }
                    // A database that shuts down waits until all that it has sent is confirmed.
                    if wants_reply {
                        self.next_idle_save = Instant::now();
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, output: Output, received: &mut Messages) -> Result<(), ConnectorError> {
        match output {
            Output::Begin { lsn, time } => self.transaction = Some(((lsn, 0), time)),
            Output::Commit { end_lsn } => {
                self.transaction = None;
                self.received_lsn = self.received_lsn.max(end_lsn);
            }
            Output::Type { oid, built_in_name } => {
                self.domains.insert(oid, ColumnType::named(&built_in_name.unwrap_or_default()));
            }
            Output::Relation { oid, columns } => {
                let column = |(name, type_oid): (String, u32)| {
                    let column_type = ColumnType::with_oid(type_oid).or(self.domains.get(&type_oid).copied());
                    Column { name: name.into(), column_type: column_type.unwrap_or_default() }
                };
                self.relations.insert(oid, columns.into_iter().map(column).collect());
            }
            Output::Change(change) => self.take_change(&change, received)?,
            Output::Other => {}
        }
        Ok(())
    }

    fn take_change(&mut self, change: &Change, received: &mut Messages) -> Result<(), ConnectorError> {
        let (place, time) =
            self.transaction.as_mut().ok_or_else(|| unexpected("a change outside a transaction"))?;
        place.1 += 1;
        let (place, time) = (*place, *time);
        for (number, source) in self.database.sources.iter().enumerate() {
            let is_due = |table: &&TableState| {
                table.generation.is_some() && change.is_of(table.oid) && place > table.place
            };
            let Some(table) = self.state_of(number).filter(is_due) else { continue };
            let columns = self
                .relations
                .get(&table.oid)
                .ok_or_else(|| unexpected("a change before its table's columns"))?;
            let content = Layout { source, columns, key: &table.key }.of_change(change)?;
            let message = self.message(number, place, time, PARTITION_OF_CHANGES, content);
            received.push(Received { offset: Step::Change(number, place), message: Some(message) });
        }
        Ok(())
    }
}
