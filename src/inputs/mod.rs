//! What changed: the git snapshot, file events and fingerprints.
