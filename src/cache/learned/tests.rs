//! Tests of entries of learned outputs, on real files.
