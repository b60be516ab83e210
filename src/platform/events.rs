//! Publishing, and reading pages.

use std::collections::BTreeSet;
use std::ops::Range;

use bdpl::{InputFormat, Place, ReadError, ReadOptions, Reader, Term, Time, vocab};
use bdpl_bus::{Destined, Page, Publication, Published};
use bdpl_event::Digest;
use bdpl_governance::{Mode, Resource};
use bdpl_storage::Position;

use super::access::{screen_for, streams_named_in};
use super::input::decode;
use super::{Code, Input, OWN_IRIS, Problem, Session, catalogue, fresh_number};

impl Session {
    /// Returns once the events are on disk. Those without an id get one that follows from `key`, if there is one.
    pub fn publish(
        &self,
        input: Input<'_>,
        stream: Option<&Term>,
        key: Option<&str>,
    ) -> Result<Published, Problem> {
        self.check_publishing(stream)?;
        let kept =
            stream.map(|stream| catalogue::mapping_of(&self.platform.store, stream)).unwrap_or_default();
        let rules = self.rules_of(input.mapping.clone().or(kept))?;
        let (text, guess) = decode("body", input.bytes, &rules);
        let (mut publication, destined) =
            (Publication::arriving_now(), stream.map_or(Destined::Anywhere, Destined::Only));
        let (format, mut options) =
            (InputFormat::settle(input.format, &text, true), self.read_options("body", text.len(), key));
        if matches!(format, Some(InputFormat::Table(_))) {
            // A row's id follows from its content, so that sending a file again adds nothing.
            options.id_seed.take_if(|_| key.is_none());
            options.max_total_bytes = self.most_expanded(usize::MAX);
        }
        let mut reader = Reader::new(format, rules, publication.options_for(destined, options));
        publication.add_read(&mut reader, &text, destined)?;
        let mut published = self.commit_publication(publication)?;
        published.warnings.extend(guess);
        if published.receipt.duplicates > 0 && reader.rows_without_time() > 0 && key.is_none() {
            let message = "a row with no time that was sent before is a duplicate: if it is a new event, give it a time or an Idempotency-Key";
            published.warnings.push(ReadError::new(Place::at("body", 1, 1), message));
        }
        Ok(published)
    }

    /// For a request of this many bytes. `name` is what errors call the text.
    pub(super) fn read_options(&self, name: &str, bytes: usize, key: Option<&str>) -> ReadOptions {
        let seed =
            |key: &str| Digest::new().bytes(self.caller.name.as_bytes()).bytes(key.as_bytes()).finish();
        ReadOptions {
            max_event_bytes: self.settings().engine.event_bytes,
            max_total_bytes: self.most_expanded(bytes),
            id_seed: Some(key.map_or_else(fresh_number, seed)),
            ..ReadOptions::new(name, vocab::STREAM.clone())
        }
    }

    pub(super) fn commit_publication(&self, publication: Publication) -> Result<Published, Problem> {
        self.admit(&publication)?;
        let (policy, user) = (self.policy()?, self.caller.name.clone());
        // A conflict tells of an event, and keeps another out. Neither may reach across owners.
        let shares_ids = move |own: &Term, other: &Term| {
            policy.owner(own.text()) == policy.owner(other.text())
                && policy.allows(&user, Mode::Subscribe, other.text())
                && !Resource::is_servers_iri(other.text())
        };
        Ok(publication.commit(&self.platform.store, shares_ids)?)
    }

    /// Refuses what can be refused before the body is read. It does not block.
    pub fn check_publishing(&self, stream: Option<&Term>) -> Result<(), Problem> {
        stream.map_or(Ok(()), |stream| self.check_access(Mode::Notify, stream))?;
        self.spend(0)
    }

    fn admit(&self, publication: &Publication) -> Result<(), Problem> {
        let (events, mut streams, mut last) = (publication.events(), BTreeSet::new(), None);
        for event in events {
            if event.id().text().starts_with(OWN_IRIS) {
                return Err(Problem::new(
                    Code::BadRequest,
                    format!(
                        "the id {} will not do: only the server gives out IRIs that begin with {OWN_IRIS}",
                        event.id()
                    ),
                ));
            }
            if last.replace(event.stream()) != Some(event.stream()) {
                self.check_not_servers(event.stream())?;
                streams.insert(Resource::of(event.stream()));
            }
        }
        self.platform.dispatcher.check_room()?;
        let user = &self.caller.name;
        self.obtain_for(user, Mode::Notify, &streams, |policy| {
            for event in events {
                for other in streams_named_in(event.triples()).filter(|named| *named != event.stream()) {
                    policy.require(user, Mode::Notify, other.text()).map_err(|refusal| {
                        let detail = format!(
                            "the event {} has a :stream triple that names another stream, and {refusal}",
                            event.id()
                        );
                        Problem { detail, ..refusal.into() }
                    })?;
                }
            }
            self.spend(events.len() as u64)
        })
    }

    /// What a body of this size may take in memory, with its IRIs in full.
    pub(super) fn most_expanded(&self, bytes: usize) -> usize {
        let settings = self.settings();
        let most = bytes.saturating_mul(128).min(settings.limits.body_bytes.saturating_mul(16));
        most.saturating_add(settings.engine.event_bytes.saturating_mul(4))
    }

    /// The latest `count` events, oldest first.
    pub fn last_page(&self, stream: &Term, count: usize) -> Result<Page, Problem> {
        self.require(Mode::Read, stream)?;
        let after = self.platform.store.position_before_last(stream, count as u64)?;
        match self.page(stream, Some(after), Time::NEVER..Time::FOREVER, count) {
            // Retention has just taken the first of them.
            Err(Problem { code: Code::Gone, .. }) => {
                self.page(stream, None, Time::NEVER..Time::FOREVER, count)
            }
            outcome => outcome,
        }
    }

    pub fn page(
        &self,
        stream: &Term,
        after: Option<Position>,
        times: Range<Time>,
        limit: usize,
    ) -> Result<Page, Problem> {
        self.require(Mode::Read, stream)?;
        let screen = screen_for(self.policy()?, self.caller.name.clone(), stream);
        Ok(bdpl_bus::page(&self.platform.store, stream, after, times, limit, screen)?)
    }
}
