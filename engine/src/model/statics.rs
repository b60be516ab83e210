use std::fmt::Debug;
use std::sync::Arc;

use bdpl_compiler::Plan;
use bdpl_sparql::{Entailed, Schema, StaticData};
use foldhash::HashMap;

/// The static data, for STATIC and REASONING. A version of it must never change.
pub trait Statics: Debug + Send + Sync {
    /// Names the version that has the changes before this place in the order of arrival.
    fn version_before(&self, place: u64) -> u64;

    /// Gives the part of a version that a query of this owner may see.
    fn seen_by(&self, owner: Option<&Arc<str>>, version: u64) -> Arc<dyn StaticData>;
}

/// Past this many views, the cache begins anew.
const MOST_VIEWS: usize = 1024;

/// The static data as one query sees it.
#[derive(Clone, Debug)]
pub(crate) struct StaticView {
    pub data: Arc<dyn StaticData>,
    /// Only a query with REASONING has a schema.
    pub schema: Option<Arc<Schema>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StaticsCache {
    statics: Option<Arc<dyn Statics>>,
    /// The views are kept by owner, by version, and by whether they are for REASONING.
    views: HashMap<(Option<Arc<str>>, u64, bool), StaticView>,
}

impl StaticsCache {
    pub fn new(statics: Option<Arc<dyn Statics>>) -> Self {
        Self { statics, views: HashMap::default() }
    }

    #[inline(never)]
    pub fn view_of(&mut self, plan: &Plan, before: u64) -> Option<StaticView> {
        let statics = self.statics.as_ref()?;
        let version = statics.version_before(before);
        if self.views.len() > MOST_VIEWS {
            self.views.clear();
        }
        let read = || {
            let data = statics.seen_by(plan.owner.as_ref(), version);
            if !plan.options.reasons {
                return StaticView { data, schema: None };
            }
            // The static data is in memory, so reading it cannot fail.
            let schema = Arc::new(Schema::read(&*data).unwrap_or_default());
            StaticView { data: Arc::new(Entailed(data, schema.clone())), schema: Some(schema) }
        };
        Some(
            self.views
                .entry((plan.owner.clone(), version, plan.options.reasons))
                .or_insert_with(read)
                .clone(),
        )
    }
}
