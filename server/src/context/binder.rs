//! Decides how each stored subscription runs: its streams, its authorizer, and its way of delivery.

use std::sync::Arc;

use bdpl_bus::{Binder, Binding, BusError, Delivery, Render, Selection, Settings};
use bdpl_connectors::mail::{self, Smtp};
use bdpl_connectors::{Callback, soap, webhook};
use bdpl_event::vocab;
use bdpl_net::EgressPolicy;
use bdpl_wsn::{Notifier, Payloads, Role, Terms, holder_of};

use crate::auth::SubscriptionAuthorizers;

pub(super) struct SubscriptionBinder {
    authorizers: Arc<SubscriptionAuthorizers>,
    egress: EgressPolicy,
    smtp: Option<Smtp>,
    payloads: Arc<Payloads>,
}

impl SubscriptionBinder {
    pub fn new(authorizers: Arc<SubscriptionAuthorizers>, egress: EgressPolicy, smtp: Option<Smtp>) -> Self {
        Self { authorizers, egress, smtp, payloads: Arc::default() }
    }

    fn soap_delivery(
        &self,
        id: &str,
        settings: &Settings,
        terms: Terms,
        callback: Option<Callback>,
    ) -> Result<Delivery, BusError> {
        let invalid = |cause: &str| Err(BusError::WrongSettings(cause.to_owned()));
        let terms = Arc::new(terms);
        let render = || -> Render {
            let id = id.to_owned();
            let terms = terms.clone();
            Box::new(move |event| holder_of(&id, &terms, event))
        };
        match (&terms.role, callback) {
            (Role::PullPoint, _) => Ok(Delivery::PullPoint(render())),
            (Role::Pull(pull_point), _) => Ok(Delivery::Pull(pull_point.clone(), render())),
            (Role::Push(_), None) => invalid("expected the consumer's address as the callback"),
            (Role::Push(consumer), _) if consumer.is_raw && settings.batch_size() > 1 => {
                invalid("raw messages go one by one: expected a batch of 1")
            }
            (Role::Push(consumer), Some(callback)) => {
                let notifier = Notifier {
                    terms: terms.clone(),
                    consumer: consumer.clone(),
                    payloads: self.payloads.clone(),
                };
                Ok(Delivery::Push(soap::push(callback, notifier)))
            }
        }
    }
}

impl Binder for SubscriptionBinder {
    fn bind(&self, id: &str, settings: &Settings) -> Result<Binding, BusError> {
        let terms = Terms::of(settings)?;
        let stream = vocab::stream(&settings.stream);
        let selection = match &terms {
            Some(terms) => terms.selection(stream),
            None => Selection::One(stream),
        };
        let is_pull_point = terms.as_ref().is_some_and(|terms| terms.role == Role::PullPoint);
        let authorizer = self.authorizers.stored(id, settings.owner.as_deref(), &selection, is_pull_point);
        let callback = settings.callback.clone().map(|url| Callback {
            subscription: id.to_owned(),
            url,
            secret: settings.secret.clone(),
            egress: self.egress.clone(),
            authorizer: authorizer.clone(),
        });
        let (filter, delivery) = match (terms, callback) {
            (Some(terms), callback) => {
                (terms.filter(id)?, self.soap_delivery(id, settings, terms, callback)?)
            }
            (None, _) if settings.is_mail() => {
                (None, Delivery::Push(mail::push(self.smtp.as_ref(), id, settings)))
            }
            (None, Some(callback)) => (None, Delivery::Push(webhook::push(callback, settings))),
            (None, None) => (None, Delivery::Queue),
        };
        Ok(Binding { selection, filter, authorizer, delivery })
    }
}
