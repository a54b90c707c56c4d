//! Tests planning on small repositories, with no daemon. The tests of `exec` and `report` use the fixture too.

mod fixture;
mod planning;
mod reloading;
mod resolving;

pub use fixture::PlanFixture;
