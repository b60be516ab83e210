//! The server's metrics, for Prometheus. Most are read from the server's state for each request.

use bdpl_bus::Status;
use bdpl_connectors::{LinkStatus, PROTOCOLS};
use bdpl_event::vocab;
use bdpl_federation::PartitionStatus;
use bdpl_runtime::QUERIES;
use bdpl_tasks::supervisor;
use prometheus::core::Collector;
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, TextEncoder};

use super::caller::Caller;
use super::streams;
use super::watermarks::Timing;
use crate::context::{Context, reports};
use crate::error::{Code, ServiceError};

/// The answer to one request for the metrics.
pub struct Metrics {
    registry: Registry,
}

impl Metrics {
    /// Adds a metric that lives longer than the request.
    pub fn include(&self, metric: &(impl Collector + Clone + 'static)) -> prometheus::Result<()> {
        self.registry.register(Box::new(metric.clone()))
    }

    /// Adds a metric with no labels. A name that ends in `_total` is a counter, and any other a gauge.
    pub fn add(&self, name: &str, help: &str, value: u64) -> prometheus::Result<()> {
        self.add_family(name, help, [], [([], value)])
    }

    /// As [`Metrics::add`], with one sample for each value of a label.
    fn add_by<'a>(
        &self,
        label: &str,
        name: &str,
        help: &str,
        samples: impl Iterator<Item = (&'a str, u64)>,
    ) -> prometheus::Result<()> {
        self.add_family(name, help, [label], samples.map(|(text, value)| ([text], value)))
    }

    /// As [`Metrics::add_by`], for samples in nanoseconds.
    fn add_seconds<'a>(
        &self,
        label: &str,
        name: &str,
        help: &str,
        samples: impl Iterator<Item = (&'a str, i128)>,
    ) -> prometheus::Result<()> {
        let gauges = GaugeVec::new(Opts::new(name, help).namespace("bdpl"), &[label])?;
        for (text, nanoseconds) in samples {
            gauges.get_metric_with_label_values(&[text])?.set(nanoseconds as f64 / 1e9);
        }
        self.include(&gauges)
    }

    fn add_family<'a, const LABELS: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; LABELS],
        samples: impl IntoIterator<Item = ([&'a str; LABELS], u64)>,
    ) -> prometheus::Result<()> {
        let opts = Opts::new(name, help).namespace("bdpl");
        if name.ends_with("_total") {
            let counters = IntCounterVec::new(opts, &labels)?;
            for (texts, value) in samples {
                counters.get_metric_with_label_values(&texts)?.inc_by(value);
            }
            return self.include(&counters);
        }
        let gauges = GaugeVec::new(opts, &labels)?;
        for (texts, value) in samples {
            gauges.get_metric_with_label_values(&texts)?.set(value as f64);
        }
        self.include(&gauges)
    }

    /// Writes version 0.0.4 of Prometheus's text format.
    pub fn into_text(self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

impl From<prometheus::Error> for ServiceError {
    fn from(error: prometheus::Error) -> Self {
        Self::new(Code::Internal, format!("a metric is not valid: {error}"))
    }
}

pub fn gather(caller: &Caller) -> Result<Metrics, ServiceError> {
    caller.require_administrator("see the metrics")?;
    let metrics = Metrics { registry: Registry::new() };
    metrics.add("healthy", "Whether /health answers 200", caller.context.health_error().is_none().into())?;
    metrics.add("panics_total", "Faults in this program", supervisor::panics())?;
    metrics.add("users", "Users, beside the administrator", caller.policy()?.user_names().len() as u64)?;
    let [refusals, unrecorded] = caller.context.auditor.counts();
    metrics.add("refusals_total", "Requests that lacked a valid token, a permission or quota", refusals)?;
    metrics.add("refusals_unrecorded_total", "Refusals that are not in the audit stream", unrecorded)?;
    if let Some(cluster) = caller.context.membership.cluster() {
        metrics.add("cluster_nodes", "The nodes that this node knows of", cluster.members()?.len() as u64)?;
        let workers = caller.context.queries.news().len();
        metrics.add("cluster_lanes", "The query workers that this node runs", workers as u64)?;
    }
    add_storage(&metrics, &caller.context)?;
    add_watermarks(&metrics, &caller.context)?;
    add_partitions(&metrics, &streams::partitions(caller)?)?;
    add_queries(&metrics, &caller.context)?;
    add_subscriptions(&metrics, &caller.context)?;
    add_links(&metrics, &caller.context)?;
    Ok(metrics)
}

fn add_links(metrics: &Metrics, context: &Context) -> prometheus::Result<()> {
    let statuses = context.started.links.get().map(|links| links.statuses()).unwrap_or_default();
    for protocol in PROTOCOLS {
        let own = statuses.iter().filter(|(id, _)| id.split('.').next() == Some(protocol.name));
        let links = Vec::from_iter(own.flat_map(|(_, status)| &status.links));
        let add = |name: &str, help, value: fn(&LinkStatus) -> Option<u64>| {
            let samples = links.iter().filter_map(|link| Some((link.name.as_str(), value(link)?)));
            metrics.add_by("link", &format!("{}_{name}", protocol.name), help, samples)
        };
        add("connected", "Whether a source or sink is connected", |link| Some(link.is_connected.into()))?;
        add("failing", "Whether its last error still holds", |link| Some(link.is_failing.into()))?;
        add("lag", "What a source has yet to read: records, or bytes of WAL", |link| link.lag)?;
        add("messages_total", "Messages that a source or sink has dealt with", |link| Some(link.messages))?;
        add("rejected_total", "Messages that were no event, or events that a sink has set aside", |link| {
            Some(link.rejected)
        })?;
        add(
            "skipped_rows_total",
            "Bad rows that were skipped in messages whose other rows are stored",
            |link| Some(link.skipped_rows),
        )?;
    }
    Ok(())
}

fn add_storage(metrics: &Metrics, Context { store, .. }: &Context) -> prometheus::Result<()> {
    let (used, free) = store.disk_use().unwrap_or_default();
    metrics.add("log_position", "The last position in the log", store.end())?;
    metrics.add("disk_used_bytes", "The size of the store", used)?;
    metrics.add("disk_free_bytes", "The room on the store's file system", free)?;
    let streams = Vec::from_iter(
        store.streams().iter().map(|(stream, state)| (vocab::name_of_stream(stream), state.kept)),
    );
    let events = streams.iter().map(|(name, kept)| (name.as_str(), kept.events));
    metrics.add_by("stream", "stream_events", "Events that are kept", events)?;
    let bytes = streams.iter().map(|(name, kept)| (name.as_str(), kept.bytes));
    metrics.add_by("stream", "stream_bytes", "The text of the events that are kept", bytes)
}

fn add_watermarks(metrics: &Metrics, context: &Context) -> Result<(), ServiceError> {
    let mut streams = Vec::new();
    for (stream, _) in context.store.streams() {
        let timing = Timing::of(context, &stream)?;
        streams.extend(timing.watermark.map(|watermark| (vocab::name_of_stream(&stream), watermark, timing)));
    }
    let watermarks = streams.iter().map(|(name, watermark, _)| (name.as_str(), watermark.0));
    metrics.add_seconds(
        "stream",
        "stream_watermark_seconds",
        "The time up to which the stream is believed complete",
        watermarks,
    )?;
    let delays = streams.iter().map(|(name, _, timing)| (name.as_str(), timing.delay.0));
    metrics.add_seconds(
        "stream",
        "stream_delay_seconds",
        "For how long readers wait for events that are out of order",
        delays,
    )?;
    let live = streams.iter().map(|(name, _, timing)| (name.as_str(), timing.is_live.into()));
    Ok(metrics.add_by("stream", "stream_live", "Whether the watermark goes on with the wall clock", live)?)
}

fn add_partitions(metrics: &Metrics, partitions: &[PartitionStatus]) -> prometheus::Result<()> {
    let add = |name, help, value: fn(&PartitionStatus) -> u64| {
        let samples = partitions.iter().map(|status| (status.name.as_str(), value(status)));
        metrics.add_by("partition", name, help, samples)
    };
    add("partition_up", "Whether the last requests went well", |status| status.error.is_none().into())?;
    add("partition_lag", "Events that the partition does not have yet", |status| status.lag)?;
    add("partition_queries_total", "Queries that the partition was sent", |status| status.queries)?;
    add("partition_updates_total", "Updates that the partition was sent", |status| status.updates)?;
    add("partition_failures_total", "Requests that failed or were cut short", |status| status.failures)
}

fn add_queries(metrics: &Metrics, context: &Context) -> Result<(), ServiceError> {
    let ids = Vec::from_iter(QUERIES.keys(&context.store)?.into_iter().map(|(id, _)| id));
    metrics.add("queries", "Standing queries", ids.len() as u64)?;
    let reports = reports(context, &ids)?;
    let is_repairing =
        reports.iter().any(|report| report.stats.as_ref().is_some_and(|stats| stats.is_repairing));
    metrics.add(
        "query_lag",
        "Positions that the standing queries have not come to, and at least 1 during a repair",
        context.queries.workers().iter().map(|worker| worker.lag).fold(is_repairing.into(), u64::max),
    )?;
    let all = || ids.iter().map(String::as_str).zip(&reports);
    let stalled = all().map(|(id, report)| (id, report.stall.is_some().into()));
    metrics.add_by(
        "query",
        "query_stalled",
        "Whether the query waits for another store that fails",
        stalled,
    )?;

    let running = || all().filter_map(|(id, report)| Some((id, report, report.stats.as_ref()?)));
    let suspended = running().map(|(id, report, _)| (id, report.is_suspended().into()));
    metrics.add_by(
        "query",
        "query_suspended",
        "Whether the query went past a budget, or lost a permission",
        suspended,
    )?;
    let results = running().map(|(id, _, stats)| (id, stats.results));
    metrics.add_by("query", "query_results_total", "Events that the query derived", results)?;
    let late = running().map(|(id, _, stats)| (id, stats.late));
    metrics.add_by("query", "query_late_total", "Events that came behind the query's clock", late)?;
    let retracted = running().map(|(id, _, stats)| (id, stats.retracted));
    metrics.add_by("query", "query_retracted_total", "Results that repairs have withdrawn", retracted)?;
    let unrepaired = running().map(|(id, _, stats)| (id, stats.unrepaired));
    metrics.add_by(
        "query",
        "query_unrepaired_total",
        "Late events for which results could not be corrected",
        unrepaired,
    )?;
    let clocks = running().filter_map(|(id, _, stats)| Some((id, stats.clock?.0)));
    metrics.add_seconds(
        "query",
        "query_clock_seconds",
        "The time up to which the query has worked",
        clocks,
    )?;
    let holders = Vec::from_iter(
        running().filter_map(|(id, _, stats)| Some((id, vocab::name_of_stream(stats.held_by.as_ref()?)))),
    );
    let held = holders.iter().map(|(id, stream)| ([*id, stream.as_str()], 1));
    metrics.add_family(
        "query_held_by",
        "The stream that holds the query's clock back",
        ["query", "stream"],
        held,
    )?;
    let left_out = running().map(|(id, report, _)| (id, report.left_out.count));
    metrics.add_by("query", "query_left_out_total", "Results cut or not valid", left_out)?;
    let state_bytes = running().map(|(id, _, stats)| (id, stats.state_bytes as u64));
    metrics.add_by("query", "query_state_bytes", "The memory of the partial matches", state_bytes)?;
    let disk_bytes = running().map(|(id, _, stats)| (id, stats.disk_bytes));
    metrics.add_by("query", "query_disk_bytes", "The state that has gone to disk", disk_bytes)?;
    let paused = running().map(|(id, report, _)| (id, report.pause.is_some().into()));
    metrics.add_by("query", "query_paused", "Whether the query stands still with its state kept", paused)?;
    let cpu = running().map(|(id, report, _)| (id, report.cpu.as_nanos() as i128));
    metrics.add_seconds("query", "query_cpu_seconds", "The processor time that the query has taken", cpu)?;
    Ok(())
}

fn add_subscriptions(metrics: &Metrics, context: &Context) -> prometheus::Result<()> {
    let subscriptions = context.subscriptions.all();
    let statuses = Vec::from_iter(subscriptions.iter().filter_map(|one| Some((&one.id, one.status().ok()?))));
    let add = |name, help, value: fn(&Status) -> Option<u64>| {
        let samples = statuses.iter().filter_map(|(id, status)| Some((id.as_str(), value(status)?)));
        metrics.add_by("subscription", name, help, samples)
    };
    add("subscription_lag", "Events after the subscription's position", |status| status.lag)?;
    add("subscription_failures", "Failures since the last success", |status| Some(status.failures))?;
    add("subscription_delivered_total", "Events that the callback took", |status| Some(status.delivered))?;
    add("subscription_dead_letters", "Events that are set aside", |status| Some(status.dead_letters))?;
    add(
        "subscription_lost_before",
        "The position below which retention took events before the subscriber got them, or 0",
        |status| Some(status.lost_before.unwrap_or(0)),
    )?;
    metrics.add(
        "live_overtaken_total",
        "Live connections that ended or were refused because retention had passed them",
        context.topics.overtaken_connections(),
    )?;
    metrics.include(bdpl_connectors::delivery_latency())
}
