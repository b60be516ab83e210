//! Publishing, and reading pages.

use std::collections::BTreeSet;
use std::ops::Range;

use bdpl_bus::{BusError, Destined, Page, Publication, Published};
use bdpl_event::{Event, Place, Skipped, Term, Time};
use bdpl_governance::{Mode, Policy, Resource};
use bdpl_runtime::authorization::streams_named_in;
use bdpl_storage::{Logged, Position, StoreError};
use bdpl_tables::{Findings, InputFormat, Numbering, Reader};

use super::caller::Caller;
use super::input::{Batch, Input};
use crate::auth::screen_for;
use crate::context::descriptions::change_of_findings;
use crate::error::{Code, ServiceError};
use crate::ids::OWN_IRIS;

/// How often a publication is tried again because others have taken its ids meanwhile.
const MOST_RETRIES: usize = 8;

/// Returns once the events are on disk. Those without an id get one that follows from `key`, if there is one.
pub fn publish(
    caller: &Caller,
    input: Input<'_>,
    stream: Option<&Term>,
    key: Option<&str>,
) -> Result<Published, ServiceError> {
    check_publishing(caller, stream)?;
    let store = &caller.context.store;
    let _turn = caller.context.publishers.take_turn(caller.name(), input.bytes.len());
    let mut publication = Publication::arriving_now();
    let destined = stream.map_or(Destined::Anywhere, Destined::Only);
    let mut batch = Batch::new(caller, input, stream, key, (&publication, destined))?;
    let mut numbering = Numbering::default();
    if matches!(batch.format, Some(InputFormat::Table(_))) && batch.rules.recognises_rows() {
        // The ids follow from the values, so those must have their types for good.
        batch.findings.columns = Reader::read_whole(&batch.text, || batch.reader())?.findings().columns;
        let open = || (batch.reader(), &*batch.text);
        numbering = match stream.is_some_and(|stream| store.stream(stream).kept.events == 0) {
            true => Numbering::of_new_table(open()),
            false => Numbering::find(|| Ok(open()), |ids| has_ids(caller, ids))?,
        };
    }
    let reader = publication.add_read(|| batch.reader().with_numbering(numbering), &batch.text, destined);
    let findings = reader.map(|reader| reader.findings()).map_err(|error| match error.place_of_event() {
        Some(place) => with_line(error.clone().into(), place),
        None => error.into(),
    })?;
    if let Some(stream) = stream.filter(|_| !publication.events().is_empty())
        && let Some(change) = change_of_findings(store, stream, findings)?
    {
        publication.attach(change);
    }
    let mut published = commit_publication(caller, publication)?;
    published.warnings.extend(batch.encoding_warning);
    published.skipped.causes.sort_by_key(|cause| cause.place.line);
    published.skipped.causes.truncate(Skipped::MOST_CAUSES);
    Ok(published)
}

/// Adds to what a stream remembers, for a client that has read its rows by itself.
pub fn add_findings(caller: &Caller, stream: &Term, findings: Findings) -> Result<(), ServiceError> {
    caller.check_not_servers(stream).and_then(|()| caller.require(Mode::Notify, stream))?;
    caller.spend(1)?;
    let store = &caller.context.store;
    if store.stream(stream).kept.events > 0
        && let Some(change) = change_of_findings(store, stream, findings)?
    {
        store.commit(change)?;
    }
    Ok(())
}

/// For each id, whether an event has it in a stream that the caller may publish to, where `duplicates` would tell as much.
pub fn has_ids(caller: &Caller, ids: &[Term]) -> Result<Vec<bool>, ServiceError> {
    let policy = caller.policy()?;
    let may_publish = |stream: &Term| policy.allows(caller.name(), Mode::Notify, stream.text());
    Ok(caller.context.store.has_ids(ids, may_publish)?)
}

/// [`has_ids`] for a request of its own, which counts against the caller's rate.
pub fn look_up_ids(caller: &Caller, ids: &[Term]) -> Result<Vec<bool>, ServiceError> {
    caller.spend(1)?;
    has_ids(caller, ids)
}

pub(crate) fn commit_publication(
    caller: &Caller,
    mut publication: Publication,
) -> Result<Published, ServiceError> {
    let reserved = publication.events().iter().enumerate();
    let reserved = reserved.filter_map(|(index, event)| Some((index, check_id(event).err()?))).collect();
    skip_or_refuse(&mut publication, reserved)?;
    admit(caller, &publication)?;
    let (policy, user) = (caller.policy()?, caller.name().clone());
    // A conflict tells of an event, and keeps another out. Neither may reach across owners.
    let shares_ids = move |own: &Term, other: &Term| {
        policy.owner(own.text()) == policy.owner(other.text())
            && policy.allows(&user, Mode::Subscribe, other.text())
            && !Resource::is_servers_iri(other.text())
    };
    let store = &caller.context.store;
    let settle_conflicts = |publication: &mut Publication| {
        let conflicts = publication.conflicts(store, shares_ids.clone())?;
        skip_or_refuse(
            publication,
            conflicts.into_iter().map(|(index, error)| (index, error.into())).collect(),
        )
    };
    // Conflicts are rare, so they are looked for only after one has refused the commit, if that can be tried again.
    let mut retries = MOST_RETRIES;
    if !publication.can_be_retried() {
        retries = 0;
        if publication.skips_errors() {
            settle_conflicts(&mut publication)?;
        }
    }
    loop {
        match publication.commit(store, shares_ids.clone()) {
            Err(BusError::Store(conflict @ StoreError::Conflict(_))) => {
                settle_conflicts(&mut publication)?;
                if retries == 0 {
                    return Err(conflict.into());
                }
                retries -= 1;
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// Refuses what can be refused before the body is read. It does not block.
pub fn check_publishing(caller: &Caller, stream: Option<&Term>) -> Result<(), ServiceError> {
    stream.map_or(Ok(()), |stream| caller.check_access(Mode::Notify, stream))?;
    caller.spend(0)
}

/// A lack of permission refuses all, and is never skipped, so that it reaches the audit stream.
fn admit(caller: &Caller, publication: &Publication) -> Result<(), ServiceError> {
    let events = publication.events();
    let mut streams = BTreeSet::new();
    let mut last = None;
    for (index, event) in events.iter().enumerate() {
        if last.replace(event.stream()) != Some(event.stream()) {
            caller.check_not_servers(event.stream()).map_err(|error| locate(error, publication, index))?;
            streams.insert(Resource::of(event.stream()));
        }
    }
    caller.context.check_room(caller.principal.as_owner().as_deref())?;
    let user = caller.name();
    caller.obtain_for(user, Mode::Notify, &streams, |policy| {
        for (index, event) in events.iter().enumerate() {
            check_named_streams(event, policy, user).map_err(|error| locate(error, publication, index))?;
        }
        caller.spend(events.len() as u64)
    })
}

/// Which of a stream's events a page has.
#[derive(Clone, Debug)]
pub struct Extract {
    pub after: Option<Position>,
    pub times: Range<Time>,
    pub limit: usize,
    pub has_retractions: bool,
}

impl Extract {
    pub fn after(after: Option<Position>, limit: usize) -> Self {
        Self { after, times: Time::NEVER..Time::FOREVER, limit, has_retractions: true }
    }
}

/// How many retractions are passed over in the search for the latest other events.
const MOST_PASSED_OVER: usize = 1000;

/// The latest `count` events, oldest first.
pub fn last_page(
    caller: &Caller,
    stream: &Term,
    count: usize,
    has_retractions: bool,
) -> Result<Page, ServiceError> {
    caller.require(Mode::Read, stream)?;
    let mut looked_at = count;
    loop {
        let after = caller.context.store.position_before_last(stream, looked_at as u64)?;
        let extract = Extract { has_retractions, ..Extract::after(Some(after), count) };
        let found = match page(caller, stream, extract.clone()) {
            // Retention has just taken the first of them.
            Err(ServiceError { code: Code::Gone, .. }) => {
                page(caller, stream, Extract { after: None, ..extract })
            }
            outcome => outcome,
        }?;
        // Each retraction that is left out makes room for one earlier event.
        let has_all = looked_at as u64 >= caller.context.store.stream(stream).kept.events;
        if has_retractions
            || found.is_full
            || found.events.len() >= count
            || has_all
            || looked_at >= count + MOST_PASSED_OVER
        {
            return Ok(found);
        }
        looked_at += count - found.events.len();
    }
}

pub fn page(
    caller: &Caller,
    stream: &Term,
    Extract { after, times, limit, has_retractions }: Extract,
) -> Result<Page, ServiceError> {
    caller.require(Mode::Read, stream)?;
    let screen = screen_for(caller.policy()?, caller.name().clone(), stream);
    let is_shown = |logged: &Logged| {
        (has_retractions || !logged.is_retraction)
            && screen.as_ref().is_none_or(|screen| screen(&logged.event))
    };
    Ok(bdpl_bus::page(&caller.context.store, stream, after, times, limit, &is_shown)?)
}

fn check_id(event: &Event) -> Result<(), ServiceError> {
    let id = event.id();
    if id.text().starts_with(OWN_IRIS) {
        let detail =
            format!("the id {id} will not do: only the server gives out IRIs that begin with {OWN_IRIS}");
        return Err(ServiceError::new(Code::BadRequest, detail));
    }
    Ok(())
}

fn check_named_streams(event: &Event, policy: &Policy, user: &str) -> Result<(), ServiceError> {
    for other in streams_named_in(event.triples()).filter(|named| *named != event.stream()) {
        policy.require(user, Mode::Notify, other.text()).map_err(|refusal| {
            let id = event.id();
            let detail =
                format!("the event {id} has a :stream triple that names another stream, and {refusal}");
            ServiceError::from(refusal).with_detail(detail)
        })?;
    }
    Ok(())
}

/// Each fault comes with the index of its event.
fn skip_or_refuse(
    publication: &mut Publication,
    faults: Vec<(usize, ServiceError)>,
) -> Result<(), ServiceError> {
    if faults.is_empty() {
        return Ok(());
    }
    publication.skip(faults).map_err(|(index, error)| locate(error, publication, index))
}

/// Makes the error name the line of the event with this index.
fn locate(mut error: ServiceError, publication: &Publication, index: usize) -> ServiceError {
    let Some(place) = publication.place_of(index) else { return error };
    error.detail = format!("{}:{}:{}: {error}", place.file, place.line, place.column);
    with_line(error, &place)
}

fn with_line(error: ServiceError, place: &Place) -> ServiceError {
    error.with("line", place.line).with("column", place.column)
}
