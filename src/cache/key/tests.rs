//! Compares our hashes with those that native Rush printed for a small workspace.

use super::local_hash;
use crate::base::Digest;
use crate::inputs::FileList;
use crate::workspace::{CacheKeyVersion, RushVersion};

fn digest(digits: &str) -> Digest {
    digits.parse().unwrap()
}

fn list(entries: &[(&str, &str)]) -> FileList {
    FileList::for_test("a", entries)
}

fn key_version(rush_version: &str) -> CacheKeyVersion {
    RushVersion::parse(rush_version).unwrap().cache_key_version()
}

#[test]
fn ids_equal_rushs() {
    let key_version = key_version("5.179.0");
    let files = list(&[
        (
            "a/.rush/temp/shrinkwrap-deps.json",
            "3719e12ade2266a0f0bae512914c64042ef52191",
        ),
        ("a/b.sh", "148576107498a386a8fffb21120502bc969ab413"),
        ("a/config/rush-project.json", "fbdf23b0d3f2bd0688f3835f684abd332664863e"),
        ("a/package.json", "83fd671d949eb19dcd7a83b2729a21061818a29d"),
    ]);
    let local = local_hash(&files, &[], None, Some(&["lib".to_owned()]));
    let a = key_version.state_hash([("", local); 0], local, "sh b.sh ", "s1");
    assert_eq!(
        key_version.cache_id_hash(a, ""),
        digest("22f47848f32d523e333b6f3e31c2751dad5573d6")
    );
    assert_eq!(
        key_version.cache_id_hash(a, "s1"),
        digest("870a5775e1053dd36a82862cc1901e100fa3448d")
    );

    let nop = key_version.state_hash([("a", a)], digest("05076782ae208b6b16a6b935f871cd98edb2251f"), "", "");
    let dependencies = [
        ("nop", nop),
        ("a", a),
        ("a-b", digest("4fe6ac5572dbc1edbbe396719dcf439f84fca225")),
    ];
    let c = key_version.state_hash(
        dependencies,
        digest("137db33e721851aad79afc04afa1b36e82105b4b"),
        "sh b.sh ",
        "",
    );
    assert_eq!(
        key_version.cache_id_hash(c, ""),
        digest("749c6a7c0fbdd97bedac8fc504fb470837b25694")
    );
}

#[test]
fn variables_and_node_come_first() {
    let local = local_hash(&list(&[]), &[("B", "1"), ("A", "")], Some("20"), Some(&[]));
    assert_eq!(local, Digest::of("|$B=1|$A=|nodeVersion=20|[]"));
}

#[test]
fn each_release_has_its_key_version() {
    let dependency = Digest::of("a");
    let local = Digest::of("local");
    let salted = |state: String| format!("1|salt{}", Digest::of(state));
    let cases = [
        (["5.139.0", "5.147.2"], format!("1salt|a={dependency}|{local}")),
        (["5.148.0", "5.151.0"], format!("1salt|a={dependency}|{local}|")),
        (
            ["5.152.0", "5.177.2"],
            salted(format!("||a={dependency}||local={local}||config=")),
        ),
        (
            ["5.178.0", "5.179.0"],
            salted(format!("|a={dependency}|local={local}|config=")),
        ),
    ];
    let hash = |key_version: CacheKeyVersion| {
        key_version.cache_id_hash(key_version.state_hash([("a", dependency)], local, "", "salt"), "salt")
    };
    for (versions, text) in &cases {
        assert_eq!(
            versions.map(key_version).map(hash),
            [Digest::of(text); 2],
            "{versions:?}"
        );
    }
    for key_version in ["5.138.0", "5.179.1", "6.0.0", "5.178.0-pr1", "5.178.0+1"].map(key_version) {
        assert!(!key_version.is_shared() && cases.iter().all(|(_, text)| hash(key_version) != Digest::of(text)));
    }
}
