//! Tests what the trace says of each kind of call on files.

use std::os::unix::fs::MetadataExt;

use nix::libc::*;
use serde_json::{Value, json};

use super::fixture::{Folder, check, check_after};

/// A zeroed buffer, for `call`.
const BUFFER: &str = "hex:";

#[test]
fn every_way_of_looking_counts_and_follows_a_link_as_the_kernel_does() {
    let no_follow = AT_SYMLINK_NOFOLLOW;
    for call in [
        format!("{SYS_stat} link {BUFFER}"),
        format!("{SYS_newfstatat} {AT_FDCWD} link {BUFFER} 0"),
        format!("{SYS_newfstatat} {AT_FDCWD} link {BUFFER} {AT_EMPTY_PATH}"),
        format!("{SYS_statx} {AT_FDCWD} link 0 0 {BUFFER}"),
        format!("{SYS_access} link 0"),
        format!("{SYS_faccessat} {AT_FDCWD} link 0"),
        format!("{SYS_faccessat2} {AT_FDCWD} link 0 0"),
        format!("{SYS_statfs} link {BUFFER}"),
        format!("{SYS_getxattr} link user.a"),
        format!("{SYS_listxattr} link"),
        format!("{SYS_chdir} link"),
        format!("{SYS_open} link {O_PATH}"),
        format!("{SYS_open} link {O_DIRECTORY}"),
        format!("{SYS_inotify_init} then {SYS_inotify_add_watch} %0 link {IN_MODIFY}"),
    ] {
        check(
            &format!("call {call}; true"),
            "file File looked_at, link Link looked_at",
        );
    }
    for call in [
        format!("{SYS_lstat} link {BUFFER}"),
        format!("{SYS_newfstatat} {AT_FDCWD} link {BUFFER} {no_follow}"),
        format!("{SYS_statx} {AT_FDCWD} link {no_follow} 0 {BUFFER}"),
        format!("{SYS_faccessat2} {AT_FDCWD} link 0 {no_follow}"),
        format!("{SYS_readlink} link {BUFFER} 99"),
        format!("{SYS_readlinkat} {AT_FDCWD} link {BUFFER} 99"),
        format!("{SYS_lgetxattr} link user.a"),
        format!("{SYS_open} link {O_NOFOLLOW}"),
        format!("{SYS_open} link {}", O_CREAT | O_EXCL | O_WRONLY),
    ] {
        check(&format!("call {call}; true"), "link Link looked_at");
    }
}

#[test]
fn every_way_of_opening_counts() {
    for call in [
        format!("{SYS_open} dir/inner 0"),
        format!("{SYS_openat} {AT_FDCWD} ./dir//inner 0"),
        format!("{SYS_openat2} {AT_FDCWD} dir/inner {BUFFER} 24"),
    ] {
        check(&format!("call {call}"), "dir/inner File opened");
    }
    for call in [
        format!("{SYS_open} dir 0 then {SYS_openat} %0 inner 0"),
        format!("{SYS_open} dir {O_PATH} then {SYS_fchdir} %0 then {SYS_open} inner 0"),
        format!("{SYS_chdir} dir then {SYS_open} /proc/self/cwd/inner 0"),
    ] {
        check(&format!("call {call}"), "dir Folder looked_at, dir/inner File opened");
    }
}

#[test]
fn a_folder_is_listed_only_when_its_names_are_read() {
    check(&format!("call {SYS_open} dir 0"), "dir Folder looked_at");
    check("echo dirlink/*", "dir Folder looked_at listed, dirlink Link looked_at");
    check(
        &format!("call {SYS_open} dir 0 then {SYS_getdents} %0 {BUFFER} 4096"),
        "dir Folder looked_at listed",
    );
}

#[test]
fn what_is_missing_has_its_resolved_part_and_the_rest() {
    check(
        "! cat dirlink/a/./b",
        "dir/a/b absent looked_at, dirlink Link looked_at",
    );
    check("! cat file/a", "file/a absent looked_at");
    check("! cat none/../file", "none absent looked_at");
    check_after(
        "ln -s none bad",
        "! cat bad",
        "bad Link looked_at, none absent looked_at",
    );
    check_after("ln -s loop loop", "! cat loop", "loop Link looked_at");
}

#[test]
fn each_link_on_the_way_counts_and_two_dots_start_where_it_leads() {
    check_after(
        "mkdir dir/sub; ln -s dirlink/sub near; ln -s $PWD/near far",
        "cat far/../inner",
        "dir/inner File opened, dirlink Link looked_at, far Link looked_at, near Link looked_at",
    );
    check(
        &format!("call {SYS_lstat} dirlink/ {BUFFER}"),
        "dir Folder looked_at, dirlink Link looked_at",
    );
}

#[test]
fn a_link_or_folder_that_the_run_replaces_leads_elsewhere_afterwards() {
    let preparation = "mkdir other; echo text >other/inner; ln -s other new";
    let start = "dir/inner File opened, dirlink Link looked_at changed";
    check_after(
        preparation,
        &format!("cat dirlink/inner; call {SYS_unlink} dirlink then {SYS_symlink} other dirlink; cat dirlink/inner"),
        &format!("{start}, other/inner File opened"),
    );
    check_after(
        preparation,
        &format!("cat dirlink/inner; call {SYS_rename} new dirlink; cat dirlink/inner"),
        &format!("{start}, new Link opened changed, other/inner File opened"),
    );
    check_after(
        "mkdir empty",
        &format!("[ -e empty/a ]; call {SYS_rmdir} empty then {SYS_symlink} dir empty; cat empty/inner"),
        "dir/inner File opened, empty Folder changed, empty/a absent looked_at",
    );
}

#[test]
fn the_kernels_links_lead_where_they_do_for_the_script() {
    check(
        &format!("call {SYS_open} file {O_PATH} then {SYS_open} /dev/fd/3 0"),
        "file File looked_at opened",
    );
    check("(echo a >/dev/stdout) >>file", "file File changed");
    check("echo a | cat /dev/stdin >/dev/stderr", "");

    let observed = Folder::new("").observe("cat /proc/self/status /dev/null; ls /sys /dev/fd; [ -e /dev/shm/absent ]");
    let paths: Vec<_> = observed
        .paths
        .iter()
        .filter_map(|entry| entry["path"].as_str())
        .collect();
    let is_special = |path: &&str| ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder));
    assert_eq!(
        paths.into_iter().filter(is_special).collect::<Vec<_>>(),
        ["/dev/shm/absent"]
    );
}

#[test]
fn reading_counts_only_before_the_run_has_replaced_a_file() {
    check("echo a >new; cat new; [ -f new ]", "new absent changed");
    check("echo a >>new; cat new", "new absent changed");
    check("echo a >file; cat file", "file File changed");
    check("cat file; echo a >file", "file File opened changed");
    check("[ -f new ]; echo a >new", "new absent looked_at changed");
    check(&format!("call {SYS_unlink} file; ! cat file"), "file File changed");
    check(&format!("call {SYS_mkdir} new 0777; echo new/*"), "new absent changed");
}

#[test]
fn writing_without_truncation_depends_on_the_old_content() {
    check("echo a >>file", "file File opened changed");
    check(&format!("call {SYS_truncate} file 2"), "file File opened changed");
    check(&format!("call {SYS_truncate} file 0"), "file File changed");
    check(&format!("call {SYS_creat} file 0666"), "file File changed");
    let emptied = |flags| format!("call {SYS_open} file {flags} then {SYS_ftruncate} %0 0");
    check(&emptied(O_WRONLY), "file File changed");
    check(&emptied(O_RDWR), "file File opened changed");
}

#[test]
fn every_way_of_creating_and_removing_counts() {
    for call in [
        format!("{SYS_mkdirat} {AT_FDCWD} new/ 0777"),
        format!("{SYS_symlink} file new"),
        format!("{SYS_symlinkat} file {AT_FDCWD} new"),
        format!("{SYS_mknod} new {S_IFIFO}"),
        format!("{SYS_mknodat} {AT_FDCWD} new {S_IFREG}"),
        format!(
            "{SYS_open} . {} 0666 then {SYS_linkat} {AT_FDCWD} /proc/self/fd/3 {AT_FDCWD} new {AT_SYMLINK_FOLLOW}",
            O_TMPFILE | O_WRONLY
        ),
    ] {
        check(&format!("call {call}"), "new absent changed");
    }
    check(
        &format!("call {SYS_link} file new"),
        "file File opened, new absent changed",
    );
    check(&format!("call {SYS_unlinkat} {AT_FDCWD} link 0"), "link Link changed");
}

#[test]
fn setting_attributes_is_a_change_after_which_reading_still_counts() {
    for call in [
        format!("{SYS_chmod} file 0700"),
        format!("{SYS_fchmodat} {AT_FDCWD} file 0700"),
        format!("{SYS_open} file 0 then {SYS_fchmod} %0 0700"),
        format!("{SYS_chown} file -1 -1"),
        format!("{SYS_utimes} file 0"),
        format!("{SYS_utimensat} {AT_FDCWD} file 0 0"),
        format!("{SYS_open} file 0 then {SYS_utimensat} %0 0 0 0"),
    ] {
        check(&format!("call {call} && cat file"), "file File opened changed");
    }
    check(&format!("call {SYS_lchown} link -1 -1"), "link Link changed");
}

#[test]
fn a_call_that_fails_has_only_looked() {
    check(&format!("! call {SYS_mkdir} dir 0777"), "dir Folder looked_at");
    check(&format!("! call {SYS_rmdir} dir"), "dir Folder looked_at");
    check(&format!("! call {SYS_unlink} none"), "none absent looked_at");
    check(
        &format!("! call {SYS_creat} none/new 0666"),
        "none/new absent looked_at",
    );
    check(
        &format!("! call {SYS_rename} none file"),
        "file File looked_at, none absent looked_at",
    );
    check(&format!("! call {SYS_open} 1 0 && ! call {SYS_openat} 99 file 0"), "");
}

#[test]
fn a_rename_changes_everything_below_both_names() {
    check(
        &format!("echo a >new; call {SYS_rename} new file; cat file"),
        "file File changed, new absent changed",
    );
    check(
        &format!("call {SYS_renameat} {AT_FDCWD} dir {AT_FDCWD} new; cat new/inner"),
        "dir Folder opened listed changed, dir/inner File opened changed, new absent changed, new/inner absent changed",
    );
    check(
        &format!("call {SYS_renameat2} {AT_FDCWD} file {AT_FDCWD} dir/inner {RENAME_EXCHANGE}"),
        "dir/inner File opened changed, file File opened changed",
    );
}

#[test]
fn executing_opens_the_program_and_its_interpreters() {
    let preparation = "cp /bin/true real; echo '#! ./real -x' >middle; echo '#!middle' >top; chmod +x middle top";
    check_after(
        preparation,
        "./top",
        "middle File opened, real File opened, top File opened",
    );
    check_after(
        preparation,
        &format!("call {SYS_open} real {O_PATH} then {SYS_execveat} %0 '' {BUFFER} {BUFFER} {AT_EMPTY_PATH}"),
        "real File looked_at opened",
    );
}

#[test]
fn found_is_the_stamp_from_before_the_first_touch() {
    let folder = Folder::new("");
    let before = folder.path.join("file").metadata().unwrap();
    let observed = folder.observe("echo longer text >file; cat file");
    let entry = observed
        .paths
        .iter()
        .find(|entry| entry["path"] == json!(folder.path.join("file")));
    let stamp = &entry.unwrap()["found"]["stamp"];
    assert_eq!([&stamp[0], &stamp[1]], [before.ino(), before.size()]);
}

#[test]
fn odd_names_are_kept() {
    check_after(
        "touch 'a (deleted)'",
        "touch 'a (deleted)'",
        "a (deleted) File opened changed",
    );
    let long = ["d".repeat(200).as_str(); 10].join("/");
    check(&format!("! cat {long}"), &format!("{long} absent looked_at"));

    let observed = Folder::new("").observe(r#"[ -e "/$(printf '\377')" ]"#);
    assert!(observed.paths.iter().any(|entry| entry["path"] == json!([b'/', 255])));
}

#[test]
fn what_cannot_be_interpreted_makes_a_run_opaque_if_it_succeeds() {
    let in_root = "hex:0000000000000000000000000000000010";
    let observed = Folder::new("").observe(&format!("call {SYS_openat2} {AT_FDCWD} /file {in_root} 24"));
    assert_eq!(observed.end["opaque"], json!({ "UnknownCall": { "name": "openat2" } }));
    check(&format!("! call {SYS_chroot} none && ! call 9999"), "");

    let observed = Folder::new("").observe("call 32-bit");
    // A kernel without that ABI kills the program instead.
    assert_eq!(observed.end["opaque"].is_object(), observed.output.code() == 0);
}

#[test]
fn a_path_out_of_a_removed_folder_makes_a_run_opaque() {
    let observed = Folder::new("mkdir gone").observe("cd gone; rmdir ../gone; cat ../file");
    assert_eq!(
        observed.end["opaque"],
        json!({ "UnknownCall": { "name": "openat by cat" } })
    );
}

#[test]
#[ignore = "needs root and bindfs"]
fn a_script_can_use_a_file_system_that_it_serves_itself() {
    let script = "bindfs dir mounted && cat mounted/inner; umount mounted";
    let observed = Folder::new("mkdir mounted").observe(script);
    assert_eq!(
        observed.end["opaque"],
        json!({ "UnknownCall": { "name": "a FUSE mount" } })
    );
    observed.output.success().stdout_has("text");
}

#[test]
#[ignore = "needs root, to change the root folder"]
fn a_new_root_or_mount_namespace_makes_a_run_opaque() {
    for (name, call) in [
        ("chroot", format!("{SYS_chroot} dir")),
        ("unshare", format!("{SYS_unshare} {CLONE_NEWNS}")),
    ] {
        let observed = Folder::new("").observe(&format!("call {call}"));
        assert_eq!(observed.end["opaque"], json!({ "UnknownCall": { "name": name } }));
    }
}

#[test]
fn io_uring_is_missing() {
    let observed = Folder::new("").observe(&format!("call {SYS_io_uring_setup} 8 {BUFFER}"));
    assert_eq!(observed.output.code(), ENOSYS);
    assert_eq!(observed.end["opaque"], Value::Null);
}

#[test]
fn only_a_real_wish_for_the_terminal_counts() {
    let opened_terminal = |script| Folder::new("").observe(script).end["opened_terminal"].clone();
    assert_eq!(opened_terminal("true </dev/tty"), true);
    assert_eq!(opened_terminal("bash -c false"), false);
}
