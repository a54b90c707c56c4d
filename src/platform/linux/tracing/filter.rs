//! The seccomp filter, which stops a tracee at the calls of the table and lets all others run at full speed.

use std::io;

use nix::errno::Errno;
use nix::libc::{self, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JSET, sock_filter};

use super::call_table::{ARCHITECTURE, IO_URING_NUMBERS, LAST_KNOWN_NUMBER, PROBE_NUMBER, ROWS, Stops};

// Offsets in `struct seccomp_data`.
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

const ALLOW: sock_filter = answer(libc::SECCOMP_RET_ALLOW);
const STOP: sock_filter = answer(libc::SECCOMP_RET_TRACE);

const BLOCKS_IN_A_ROW_MAX: usize = 8;

/// No scheduling policy has this number, so the kernel itself would answer `EINVAL`.
const PROBE_ARGUMENT: u32 = u32::from_be_bytes(*b"rush");
const PROBE_ANSWER: Errno = Errno::EDOTDOT;

/// Binds this process and all its descendants, for good. Without a tracer, the calls of the table then fail.
pub fn install_filter() -> io::Result<()> {
    let mut instructions = instructions();
    let program = libc::sock_fprog {
        len: instructions.len() as u16,
        filter: instructions.as_mut_ptr(),
    };
    nix::sys::prctl::set_no_new_privs()?;
    // Before Linux 5.16, a filter would otherwise turn on slow defences against speculation.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: The kernel only reads `program`, and the instructions that it points to are alive.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        )
    })?;
    Ok(())
}

/// Whether this process or one of its ancestors has called [`install_filter`].
pub fn is_filtered() -> bool {
    // SAFETY: The call takes an integer and touches no memory.
    let result = unsafe { libc::syscall(libc::SYS_sched_get_priority_max, PROBE_ARGUMENT) };
    Errno::result(result) == Err(PROBE_ANSWER)
}

fn instructions() -> Vec<sock_filter> {
    let mut program = vec![
        load(ARCHITECTURE_OFFSET),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        STOP,
        load(NUMBER_OFFSET),
        jump(BPF_JGT, LAST_KNOWN_NUMBER, 0, 1),
        STOP,
    ];
    let mut blocks = Vec::new();
    for row in ROWS {
        blocks.push((row.number, block(row.stops)));
    }
    for number in IO_URING_NUMBERS {
        blocks.push((number, vec![fail(Errno::ENOSYS)]));
    }
    let is_probe = jump(BPF_JEQ, PROBE_ARGUMENT, 0, 1);
    blocks.push((
        PROBE_NUMBER,
        vec![load_low_half(0), is_probe, fail(PROBE_ANSWER), ALLOW],
    ));
    blocks.sort_unstable_by_key(|(number, _)| *number);
    program.extend(search(&blocks));
    program
}

/// Leads from the loaded number to its block, and allows a call that has none.
///
/// It is a binary search, because installing a filter makes the kernel try it on every number, to cache the answers.
fn search(blocks: &[(u32, Vec<sock_filter>)]) -> Vec<sock_filter> {
    let mut program = Vec::new();
    if blocks.len() > BLOCKS_IN_A_ROW_MAX {
        let (lower, upper) = blocks.split_at(blocks.len() / 2);
        let lower = search(lower);
        let lower_length = u8::try_from(lower.len()).expect("half of the table is within the reach of a jump");
        program.push(jump(BPF_JGE, upper[0].0, lower_length, 0));
        program.extend(lower);
        program.extend(search(upper));
    } else {
        // Every way through a block ends in an answer, so the number is still loaded for the next comparison.
        for (number, block) in blocks {
            program.push(jump(BPF_JEQ, *number, 0, block.len() as u8));
            program.extend(block);
        }
        program.push(ALLOW);
    }
    program
}

fn block(stops: Stops) -> Vec<sock_filter> {
    let mut block = match stops {
        Stops::Always => return vec![STOP],
        Stops::IfAnyBit { argument, bits } => vec![load_low_half(argument), jump(BPF_JSET, bits as u32, 0, 1)],
        Stops::IfEqual { argument, value } => vec![load_low_half(argument), jump(BPF_JEQ, value as u32, 0, 1)],
        Stops::IfNotNull { argument } => vec![
            load_low_half(argument),
            jump(BPF_JEQ, 0, 0, 2),
            load_high_half(argument),
            jump(BPF_JEQ, 0, 1, 0),
        ],
        Stops::UnlessFstat { flags_argument } => vec![
            load_low_half(0),
            jump(BPF_JEQ, libc::AT_FDCWD as u32, 2, 0),
            load_low_half(flags_argument),
            jump(BPF_JSET, libc::AT_EMPTY_PATH as u32, 1, 0),
        ],
    };
    block.extend([STOP, ALLOW]);
    block
}

fn load_low_half(argument: u32) -> sock_filter {
    load(ARGUMENTS_OFFSET + 8 * argument)
}

fn load_high_half(argument: u32) -> sock_filter {
    load(ARGUMENTS_OFFSET + 8 * argument + 4)
}

fn load(offset: u32) -> sock_filter {
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

/// Compares what was loaded with `value`, and skips that many instructions.
fn jump(comparison: u32, value: u32, skipped_if_true: u8, skipped_if_false: u8) -> sock_filter {
    sock_filter {
        jt: skipped_if_true,
        jf: skipped_if_false,
        ..instruction(libc::BPF_JMP | comparison | libc::BPF_K, value)
    }
}

fn fail(error: Errno) -> sock_filter {
    answer(libc::SECCOMP_RET_ERRNO | error as u32)
}

const fn answer(action: u32) -> sock_filter {
    instruction(libc::BPF_RET | libc::BPF_K, action)
}

const fn instruction(code: u32, value: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k: value,
    }
}
