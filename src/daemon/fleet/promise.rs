//! A value that a worker process will give, shared between whoever asked for it and whoever hears the worker.

use std::cell::OnceCell;
use std::rc::Rc;
use std::task::Poll;

#[derive(Clone)]
pub struct Promise<T>(Rc<OnceCell<T>>);

impl<T: Clone> Promise<T> {
    pub fn pending() -> Self {
        Self(Rc::default())
    }

    pub fn fulfil(&self, value: T) {
        self.0.get_or_init(|| value);
    }

    pub fn poll(&self) -> Poll<T> {
        self.0.get().cloned().map_or(Poll::Pending, Poll::Ready)
    }
}
