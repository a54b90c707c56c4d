//! Links the unwinder statically. Loading libgcc_s.so would cost every client a fifth of a shell's start.

#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}
