//! What Rush keeps on disk, and our own records beside it.
