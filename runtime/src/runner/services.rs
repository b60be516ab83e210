//! Evaluates a historic part, with the SERVICEs in it if this build has them.

use bdpl_engine::{HistoricAnswer, HistoricRequest};
use bdpl_sparql::Source;

/// By default they may reach no host.
#[derive(Clone, Debug, Default)]
pub(super) struct Services {
    #[cfg(feature = "service")]
    client: std::sync::Arc<std::sync::OnceLock<bdpl_federation::Services>>,
}

#[cfg(feature = "service")]
impl Services {
    pub fn reaching(hosts: Vec<bdpl_net::Destination>) -> Self {
        Self { client: std::sync::Arc::new(bdpl_federation::Services::new(hosts).into()) }
    }

    pub fn answer(&self, request: &HistoricRequest, data: &dyn Source) -> HistoricAnswer {
        let client = self.client.get_or_init(|| bdpl_federation::Services::new(Vec::new()));
        let pauses = [100, 400, 1500].into_iter().map(std::time::Duration::from_millis);
        let evaluate = || client.solve(data, |source| request.evaluate(source)).flatten();
        let outcome = backon::BlockingRetryable::retry(evaluate, pauses)
            .sleep(std::thread::sleep)
            .when(|fault| matches!(fault, bdpl_sparql::Fault::Remote(_)))
            .call();
        outcome.unwrap_or_else(|fault| request.give_up(fault))
    }
}

#[cfg(not(feature = "service"))]
impl Services {
    pub fn answer(&self, request: &HistoricRequest, data: &dyn Source) -> HistoricAnswer {
        request.evaluate(data).unwrap_or_else(|fault| request.give_up(fault))
    }
}
