//! RDF as it is published: a document with no graphs is an event for each node that has a time, with what hangs from that node.

mod graph;
mod timed;

use std::sync::Arc;

use bdpl_event::{Digest, Draft, Event, Kind, ReadOptions, Shaped, Shaper, Term, Time, Triple, vocab};
use foldhash::{HashMap, HashSet};
use graph::Graph;
use timed::{Timed, Timings, is_stream_page};

use crate::Rules;
use crate::map::Map;
use crate::time::Times;
use crate::words::{one_of, option};

pub(crate) struct DocumentShaper {
    rules: Arc<Rules>,
    options: ReadOptions,
    /// Whether an event with no time gets that of its arrival.
    is_live: bool,
    times: Times,
    explanation: Option<String>,
    /// Each sort of warning is given once.
    told: HashSet<&'static str>,
    has_left_out: bool,
    /// What the graphs at hand have given so far, and its size.
    shaped: Vec<(usize, Shaped)>,
    bytes: usize,
}

impl DocumentShaper {
    pub fn new(rules: Arc<Rules>, options: &ReadOptions, is_live: bool) -> Self {
        Self {
            times: Times::new("", rules.time_format.as_ref(), rules.zone.unwrap_or_default()),
            rules,
            options: options.clone(),
            is_live,
            explanation: None,
            told: HashSet::default(),
            has_left_out: false,
            shaped: Vec::new(),
            bytes: 0,
        }
    }

    fn map(&self) -> Option<&Map> {
        self.rules.map.as_ref().filter(|map| !map.needs_rows())
    }

    fn warn(&mut self, source: usize, sort: &'static str, message: String) {
        if self.told.insert(sort) {
            self.shaped.push((source, Shaped::Warning(message)));
        }
    }

    /// Reads the time of each node, and tells the user what they should know of the choice.
    fn read_times(&mut self, source: usize, timings: &Timings<'_>) -> Vec<Result<Time, String>> {
        let options = one_of(timings.others.iter().map(|property| option("time-column", property.text())));
        if let Some(first) = timings.nodes.first().filter(|first| *first.property != *vocab::END_TIME) {
            let property = first.property;
            self.explanation.get_or_insert_with(|| format!("{property}, since {}", timings.reason));
            if !options.is_empty() {
                self.warn(source, "other", format!("the time is taken from {property}, and another property has other times: {options} takes those"));
            }
        }
        if let Some(wanted) = self.rules.given.time_columns.iter().flatten().next()
            && let Some(first) = timings
                .nodes
                .first()
                .filter(|_| !timings.reason.starts_with("--") && !self.rules.wants_no_time())
        {
            let message = format!(
                "nothing here has `{wanted}`, which --time-column names, so the time is taken from {}",
                first.property
            );
            self.warn(source, "not named", message);
        }
        self.times.learn(timings.nodes.iter().map(|timed| timed.value.text()), None);
        let read = |timed: &Timed<'_>| {
            let time = if *timed.property == *vocab::END_TIME {
                Time::from_term(timed.value).map_err(|cause| format!("is no time: {cause}"))
            } else {
                self.times.read_term(timed.value)
            };
            time.map_err(|cause| {
                format!("the time `{}` in {} of {} {cause}", timed.value.text(), timed.property, timed.node)
            })
        };
        timings.nodes.iter().map(read).collect()
    }

    /// Makes one event of a graph. Its time is that of the event's node, or else the latest.
    fn add_whole(&mut self, source: usize, mut draft: Draft, may_guess: bool) {
        let own = draft.triples.clone();
        let timings = Timings::of(&Graph::new(&own), &self.rules, may_guess);
        let is_own = timings.nodes.first().is_some_and(|first| *first.property == *vocab::END_TIME);
        if is_own || timings.nodes.is_empty() {
            return self.add_untimed(source, draft, &timings);
        }
        let times = match self.read_times(source, &timings).into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(times) => times,
            Err(message) => return self.shaped.push((source, Shaped::Fault(message))),
        };
        let central = draft.central_node();
        let of_central = timings.nodes.iter().position(|timed| Some(timed.node) == central.as_ref());
        let time = of_central.map(|at| times[at]).or(times.iter().max().copied());
        // One observation is the same event as it would be among many.
        let sole = timings.nodes.first().filter(|_| timings.nodes.len() == 1).map(|timed| timed.node);
        let has_stream = draft.triples.iter().any(|triple| triple.predicate == *vocab::STREAM);
        let node = sole.filter(|node| {
            !has_stream && (central.is_none() || (draft.name.is_none() && node.kind() == Kind::Iri))
        });
        draft.triples.retain(|triple| {
            triple.predicate != *vocab::END_TIME || Some(&triple.subject) != node.or(central.as_ref())
        });
        self.add(source, draft, node, time);
    }

    /// Adds a graph that has its own time, or none.
    fn add_untimed(&mut self, source: usize, draft: Draft, timings: &Timings<'_>) {
        let is_mapped = self.map().is_some_and(|map| map.sets_time);
        let wanted =
            self.rules.given.time_columns.iter().flatten().next().filter(|_| !self.rules.wants_no_time());
        let message = match wanted {
            _ if is_mapped || !timings.nodes.is_empty() => None,
            Some(wanted) => {
                Some(format!("nothing here has the property `{wanted}`, which --time-column names"))
            }
            None if timings.others.is_empty() => None,
            None => {
                let options =
                    one_of(timings.others.iter().map(|property| option("time-column", property.text())));
                Some(format!("several properties hold times: choose one with {options}"))
            }
        };
        match message {
            Some(message) if !self.is_live => return self.shaped.push((source, Shaped::Fault(message))),
            Some(message) => {
                self.warn(source, "no time", format!("this gets the time of its arrival, since {message}"))
            }
            None => {}
        }
        self.add(source, draft, None, None);
    }

    /// Makes `node` the event's node, and puts the event through the map.
    fn add(&mut self, source: usize, mut draft: Draft, node: Option<&Term>, time: Option<Time>) {
        if let Some(node) = node
            && !draft
                .triples
                .iter()
                .any(|triple| triple.predicate == *vocab::STREAM && triple.subject == *node)
        {
            draft.triples.push(Triple::new(node, &vocab::STREAM, &self.options.stream));
        }
        self.bytes += draft.triples.iter().map(Triple::text_len).sum::<usize>();
        let rules = self.rules.clone();
        match rules.map.as_ref().filter(|map| !map.needs_rows()) {
            Some(map) => self.add_mapped(source, map, draft, time),
            None => self.shaped.push((source, Shaped::Event(draft, time))),
        }
    }

    fn add_mapped(&mut self, source: usize, map: &Map, draft: Draft, time: Option<Time>) {
        let node = draft.central_node().unwrap_or_else(|| Term::blank("event"));
        let own = |property: &Term| {
            draft
                .triples
                .iter()
                .find(|triple| triple.subject == node && triple.predicate == *property)
                .cloned()
        };
        let stream = own(&vocab::STREAM);
        let time = time.or_else(|| Time::from_term(&own(&vocab::END_TIME)?.object).ok());
        let id = draft.name.clone().unwrap_or_else(|| node.clone());
        let plain = Event::from_parts(
            id,
            node.clone(),
            self.options.stream.clone(),
            time.unwrap_or_default(),
            draft.triples,
        );
        let solutions = match map.apply(
            &plain,
            &[],
            (&self.options.name, 0),
            true,
            self.options.max_total_bytes.min(1 << 30),
        ) {
            Ok(solutions) => solutions,
            Err(cause) => {
                return self.shaped.push((source, Shaped::Fault(format!("the map fails on this: {cause}"))));
            }
        };
        // The solutions that give one node one time are one event.
        let mut places = HashMap::default();
        let mut events = Vec::<(Option<Triple>, Vec<Triple>)>::new();
        for mut triples in solutions.into_iter().filter(|triples| !triples.is_empty()) {
            let timing = triples
                .iter()
                .position(|triple| triple.predicate == *vocab::END_TIME)
                .map(|at| triples.remove(at));
            let at = *places.entry(timing.clone()).or_insert(events.len());
            events.extend((at == events.len()).then(|| (timing, Vec::new())));
            events[at].1.append(&mut triples);
        }
        if events.is_empty() {
            self.has_left_out = true;
            self.warn(source, "left out", "the map gives no triple for this, so it is left out".to_owned());
        }
        let name = draft.name.filter(|_| events.len() == 1);
        for (timing, triples) in events {
            let mut draft = Draft { name: name.clone(), triples };
            let own = timing
                .as_ref()
                .map(|timing| timing.subject.clone())
                .or_else(|| draft.central_node())
                .unwrap_or_else(|| node.clone());
            if draft.triples.iter().all(|triple| triple.predicate != *vocab::STREAM) {
                draft.triples.push(Triple::new(
                    &own,
                    &vocab::STREAM,
                    stream.as_ref().map_or(&self.options.stream, |given| &given.object),
                ));
            }
            let shaped = match timing
                .map(|timing| self.times.read_term(&timing.object).map_err(|cause| (timing.object, cause)))
                .transpose()
            {
                Ok(own) => Shaped::Event(draft, own.or(time)),
                Err((value, cause)) => Shaped::Fault(format!("the map's time `{}` {cause}", value.text())),
            };
            self.shaped.push((source, shaped));
        }
    }

    /// Makes an event of each timed node in what lies outside named graphs, and says whether that has dealt with those triples.
    /// A graph that such a node names goes with it.
    fn split(
        &mut self,
        source: usize,
        triples: &[Triple],
        named: &mut HashMap<Term, (usize, Draft)>,
    ) -> bool {
        let mut graph = Graph::new(triples);
        let timings = Timings::of(&graph, &self.rules, true);
        let timed = HashSet::from_iter(timings.nodes.iter().map(|timed| timed.node));
        let is_timed = |node: &Term| timed.contains(node);
        let with_stream = HashSet::from_iter(
            triples.iter().filter(|triple| triple.predicate == *vocab::STREAM).map(|triple| &triple.subject),
        );
        let is_free = |node: &Term| graph.toward(node).is_empty();
        let has_own_times = timings.nodes.first().is_some_and(|first| *first.property == *vocab::END_TIME);
        // An event may describe its members, times and all.
        let is_composite = has_own_times && timed.iter().filter(|node| is_free(node)).count() == 1;
        let names_graphs = timed.iter().any(|node| named.contains_key(*node));
        if timings.nodes.is_empty() {
            return is_stream_page(&graph) && !named.is_empty();
        } else if !names_graphs
            && !timings.are_members
            && (timed.len() == 1 || with_stream.len() == 1 || is_composite)
        {
            return false;
        }
        let times = self.read_times(source, &timings);
        // The attributes that an entity has at one time are one event.
        let mut places = HashMap::default();
        let mut events = Vec::<(&Term, Vec<&Term>, Time)>::new();
        for (timed, time) in timings.nodes.iter().zip(times) {
            let entity = graph
                .toward(timed.node)
                .first()
                .map(|at| &triples[*at].subject)
                .filter(|_| timed.is_attribute());
            match time {
                Ok(time) => {
                    let node = entity.unwrap_or(timed.node);
                    let at = *places.entry((node, time)).or_insert(events.len());
                    events.extend((at == events.len()).then(|| (node, Vec::new(), time)));
                    events[at].1.push(timed.node);
                }
                Err(message) => self.shaped.push((source, Shaped::Fault(message))),
            }
        }
        let mut is_used = vec![false; triples.len()];
        for (node, nodes, time) in events {
            if self.bytes > self.options.max_total_bytes {
                break;
            }
            let numbers = graph.hanging_from(&nodes, !timings.are_members, &is_timed);
            let mut own = Vec::with_capacity(numbers.len() + 2);
            for number in numbers {
                is_used[number] = true;
                own.push(triples[number].clone());
            }
            own.retain(|triple| {
                has_own_times || triple.predicate != *vocab::END_TIME || triple.subject != *node
            });
            if let Some((source, mut draft)) = named.remove(node) {
                let central = draft.central_node();
                draft.triples.append(&mut own);
                self.add(source, draft, Some(central.as_ref().unwrap_or(node)), Some(time));
                continue;
            }
            // A page that is fetched again gives the same events.
            let id = || Digest::new().term(&self.options.stream).term(node).number(time.0).finish();
            let name = (timings.are_members && node.kind() == Kind::Iri)
                .then(|| Term::iri(&format!("{}{:032x}", vocab::IDS, id())));
            self.add(source, Draft { name, triples: own }, Some(node), Some(time));
        }
        let mut unused = triples.iter().zip(is_used).filter(|(_, is_used)| !is_used);
        if let Some((first, _)) = unused.next().filter(|_| !timings.are_members) {
            let (count, subject) = (1 + unused.count(), &first.subject);
            let message = format!(
                "triples that hang from no node with a time are in no event: {count}, the first about {subject}. Load the file as static data too, if queries need them"
            );
            self.warn(source, "unused", message);
        }
        true
    }
}

impl Shaper for DocumentShaper {
    fn wants_all(&self) -> bool {
        self.map().is_some() || self.rules.given.time_columns.iter().flatten().any(|name| name.contains(':'))
    }

    fn shape(&mut self, graphs: Vec<Draft>, has_seen_times: bool) -> Vec<(usize, Shaped)> {
        let (unnamed, with_names): (Vec<_>, Vec<_>) =
            graphs.into_iter().enumerate().partition(|(_, graph)| graph.name.is_none());
        let mut named = HashMap::default();
        let mut rest = Vec::new();
        for (source, graph) in with_names {
            rest.extend(graph.name.clone().and_then(|name| named.insert(name, (source, graph))));
        }
        let outside = Vec::from_iter(unnamed.iter().flat_map(|(_, graph)| graph.triples.iter().cloned()));
        if !unnamed.first().is_some_and(|(source, _)| self.split(*source, &outside, &mut named)) {
            rest.extend(unnamed);
        }
        rest.extend(named.into_values());
        rest.sort_by_key(|(source, _)| *source);
        for (source, graph) in rest {
            // An event with no time may have that of the one before, or of its arrival.
            let may_guess = !self.is_live && !has_seen_times;
            self.add_whole(source, graph, may_guess);
        }
        let mut shaped = std::mem::take(&mut self.shaped);
        shaped.sort_by_key(|(source, _)| *source);
        shaped
    }

    fn explain(&self) -> Option<String> {
        self.explanation.clone()
    }

    fn has_left_out(&self) -> bool {
        self.has_left_out
    }
}
