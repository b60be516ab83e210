//! Gives STATIC and REASONING each version of the static data, as a query's owner may see it.

use std::fmt;
use std::sync::Arc;

use bdpl_engine::Statics;
use bdpl_governance::{ADMIN, Policy};
use bdpl_sparql::{Source, StaticData};
use bdpl_storage::{Moment, Position, Scope, Store};

use crate::authorization::Viewer;

#[derive(Clone)]
pub(super) struct StoredStatics {
    pub store: Arc<Store>,
    pub policy: Arc<Policy>,
}

#[derive(Debug)]
struct VisibleStatics {
    all: StoredStatics,
    viewer: Viewer,
    /// The position of the last change.
    version: Position,
}

impl fmt::Debug for StoredStatics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the static data")
    }
}

impl Statics for StoredStatics {
    fn version_before(&self, place: Position) -> Position {
        self.store.statics_changed_before(place)
    }

    fn seen_by(&self, owner: Option<&Arc<str>>, version: Position) -> Arc<dyn StaticData> {
        let viewer = Viewer::new(self.policy.clone(), owner.cloned().unwrap_or_else(|| ADMIN.into()));
        Arc::new(VisibleStatics { all: self.clone(), viewer, version })
    }
}

impl StaticData for VisibleStatics {
    fn read(&self, read: &mut dyn FnMut(&dyn Source)) {
        let scope = Scope { before: self.version + 1, ..Scope::default() };
        read(&self.all.store.view(scope, Moment { authorizer: Some(&self.viewer), ..Moment::default() }));
    }
}
