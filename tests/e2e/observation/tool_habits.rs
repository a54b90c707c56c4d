//! What real tools were seen to do, played by plain scripts.

use super::*;

/// As `tsc -b` does to the state of a referenced project.
#[test]
fn setting_the_time_of_a_dependencys_output_is_no_write() {
    let workspace = built(with_app_script("touch -c -d 2001-01-01 ../lib/dist/interface"));
    check_build(&workspace, &[]);
    check_app_is_left_alone(&workspace);
    edit_interface(&workspace);
    check_build(&workspace, &["app", "lib"]);

    let other_changes = [
        "touch -c -d 2001-01-01 ../rush.json",
        "touch -c ../lib/dist/interface; echo more >>../lib/dist/interface",
    ];
    for script in other_changes {
        println!("{script}");
        check_app_follows_rush(&built(with_app_script(script)));
    }
}
