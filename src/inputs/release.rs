//! Telling the owner of a resource that a handle on it has been dropped.

use std::cell::RefCell;
use std::fmt::{self, Debug};
use std::rc::Rc;

/// The ids of the handles that have been dropped since the owner last looked.
pub struct ReleaseQueue<Id>(Rc<RefCell<Vec<Id>>>);

/// Puts its id on the queue when it is dropped. Two are equal when their ids are.
pub struct ReleaseOnDrop<Id: Copy> {
    id: Id,
    queue: Rc<RefCell<Vec<Id>>>,
}

impl<Id> Default for ReleaseQueue<Id> {
    fn default() -> Self {
        Self(Rc::default())
    }
}

impl<Id: Copy> ReleaseQueue<Id> {
    pub fn handle(&self, id: Id) -> ReleaseOnDrop<Id> {
        ReleaseOnDrop {
            id,
            queue: self.0.clone(),
        }
    }

    pub fn take(&self) -> Vec<Id> {
        self.0.take()
    }
}

impl<Id: Copy> ReleaseOnDrop<Id> {
    pub fn id(&self) -> Id {
        self.id
    }
}

impl<Id: Copy> Drop for ReleaseOnDrop<Id> {
    fn drop(&mut self) {
        self.queue.borrow_mut().push(self.id);
    }
}

impl<Id: Copy + PartialEq> PartialEq for ReleaseOnDrop<Id> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<Id: Copy + Eq> Eq for ReleaseOnDrop<Id> {}

impl<Id: Copy + Debug> Debug for ReleaseOnDrop<Id> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(formatter)
    }
}
