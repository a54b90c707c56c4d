//! The event loop's machinery. It knows nothing of Rush.
