//! Things that callers share by name, such as a queue, and that go with the last of those callers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use super::lock;

pub(crate) struct InUse<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T> Default for InUse<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> InUse<T> {
    /// The one that somebody holds under `name`, or else a new one.
    pub fn get(&self, name: String, new: impl FnOnce() -> T) -> Arc<T> {
        let mut held = lock(&self.0);
        held.retain(|_, one| one.strong_count() > 0);
        let one = held.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(new()));
        held.insert(name, Arc::downgrade(&one));
        one
    }
}
