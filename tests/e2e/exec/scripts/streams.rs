//! Tests the input and output of a piped script.

use std::fs;

use nix::sys::signal::Signal;

use super::*;
use crate::support::{Launch, is_alive, on_both_exit_paths};

/// Every value of a byte, in a pattern that no buffer size divides.
fn binary(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 257) as u8).collect()
}

fn peak_memory_kib(pid: Pid) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .split_once("VmHWM:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_large_block_of_any_bytes_arrives_whole_on_its_own_stream() {
    on_both_exit_paths(workspace, |workspace| {
        let out = binary(3_000_000);
        let error = binary(700_000);
        workspace.write("a/out", &out);
        workspace.write("a/error", &error);
        let output = rushx(workspace, "cat error >&2 & cat out; wait; exit 3").run().exits(3);
        assert!(output.stdout_bytes == out);
        assert!(
            output
                .stderr_bytes
                .strip_prefix(&error[..])
                .unwrap()
                .starts_with(b"Error: Failed calling")
        );
    });
}

#[test]
fn a_character_that_is_split_across_writes_is_not_damaged() {
    let script = r"printf '\377\0 \303'; sleep 0.1; printf '\251\n'";
    let workspace = create(builder().script("a", "build", script));
    assert_eq!(
        rushx(&workspace, script).run().success().stdout_bytes,
        b"\xff\0 \xc3\xa9\n"
    );

    workspace.run("build --verbose").success().stdout_has(" é\n");
    let log = fs::read(workspace.path("a/rush-logs/a.build.log")).unwrap();
    assert!(String::from_utf8_lossy(&log).contains(" é\n"));
}

#[test]
fn streams_that_share_a_file_keep_their_order() {
    let workspace = workspace();
    let expected: String = (1..=200).map(|line| format!("{line}\n{line}\n")).collect();
    let script = "for line in $(seq 200); do echo $line; echo $line >&2; done";
    for line in ["rushx -q eval 2>&1", "rushd-client exclusive 2>&1"] {
        assert_eq!(shell(&workspace, line, script).run().success().stdout, expected);
    }
}

#[test]
fn a_reader_that_pauses_for_longer_than_the_drain_gets_every_byte() {
    on_both_exit_paths(workspace, |workspace| {
        let _detached = workspace.gate("detached");
        // Between them, these sizes end the script with each of the buffers on the way partly full.
        let readers = [50_000, 300_000, 600_000, 900_000, 3_000_000].map(|size| {
            let script = format!("exec 3>&1; : $(setsid sh -c 'exec gate detached >&3' &); head -c {size} /dev/zero");
            let line = "rushx -q eval | { dd bs=1 count=1 2>/dev/null; sleep 1; cat; } | wc -c";
            (size, shell(workspace, line, &script).start())
        });
        for (size, reader) in readers {
            assert_eq!(reader.finish().success().stdout.trim(), size.to_string());
        }
    });
}

#[test]
fn a_flood_leaves_memory_flat_and_the_daemon_responsive() {
    let workspace = workspace();
    rushx(&workspace, "true").run().success();
    let daemon = workspace.daemon_pid();
    let idle_kib = peak_memory_kib(daemon);

    let mut stalled = rushx(&workspace, "echo $$ >&2; exec cat /dev/zero").start();
    let flooder = pid_in(&stalled.wait_for_stderr(""));
    let output = shell(&workspace, "rushx -q eval | wc -c", "head -c 200000000 /dev/zero")
        .run()
        .success();
    assert_eq!(output.stdout.trim(), "200000000");
    assert!(peak_memory_kib(daemon) < idle_kib + 16 * 1024);
    assert!(peak_memory_kib(stalled.pid()) < idle_kib + 16 * 1024);

    // The cancel must get through although the client cannot write.
    let mut status = workspace.watch_status();
    stalled.signal(Signal::SIGINT);
    status.wait_until(|status| status["workspace"]["scripts"] == 0);
    assert!(!is_alive(flooder));
    assert!(
        stalled.finish().exits(130).stdout_bytes.len() < 16 << 20,
        "the script was not slowed down"
    );
}

#[test]
fn a_reader_that_leaves_cancels_the_script_quietly() {
    on_both_exit_paths(workspace, |workspace| {
        let mut client = rushx(workspace, "echo $$; exec yes").start();
        let script = pid_in(&client.next_line());
        client.close_stdout();
        assert_eq!(client.finish().exits(141).stderr, "");
        assert!(!is_alive(script));
    });
}

#[test]
fn input_arrives_exactly_or_does_no_harm_unread() {
    on_both_exit_paths(workspace, |workspace| {
        let input = binary(3_000_000);
        workspace.write("a/input", &input);
        for (line, script, expected) in [
            ("cat input | rushx -q eval", "sleep 0.3; cat", &input[..]),
            ("rushx -q eval <input", "dd bs=1 count=5000 2>/dev/null; cat", &input),
            ("cat input | rushd-client exclusive", "cat", &input),
            ("rushx -q eval <&-", "cat; echo end", b"end\n"),
            ("yes | rushx -q eval", "head -1", b"y\n"),
            ("yes | rushx -q eval", "echo unread", b"unread\n"),
        ] {
            let output = shell(workspace, line, script).run().success();
            assert!(
                output.stdout_bytes == expected && output.stderr.is_empty(),
                "{line}: {script}"
            );
        }
    });
}

#[test]
fn a_script_that_closes_its_input_is_sent_no_more() {
    let workspace = workspace();
    workspace.write("a/input", binary(1_000_000));
    let output = shell(&workspace, "{ rushx -q eval; wc -c; } <input", "exec <&-; sleep 0.5")
        .run()
        .success();
    assert!(output.stdout.trim().parse::<u32>().unwrap() > 500_000, "{output}");
}

#[test]
fn a_script_reads_and_answers_over_a_pipe_that_stays_open() {
    let workspace = workspace();
    let mut client = rushx(&workspace, "read word; echo $word$word; read word; echo $word").start_with_input();
    client.write("a\n");
    assert_eq!(client.next_line(), "aa");
    client.write("b\n");
    client.wait_for_exit();
    assert_eq!(client.finish().success().stdout, "aa\nb\n");
}
