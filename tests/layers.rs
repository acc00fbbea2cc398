//! The shape of the source, which docs/architecture.md describes.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may import only those before it.
const LAYERS: &str = "memory number glob resp config clock logging stats collections value keyspace acl client persist \
    replication cluster command script engine service net cli fuzzing";
const MAY_BE_UNSAFE: [&str; 4] = ["memory", "value/entry.rs", "value/zset/large.rs", "script/lua"];

/// Each file that is not a test, by its path inside src, with its text up to its tests.
fn sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut found) = (vec![root.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if let Some(path) =
            path.strip_prefix(&root).ok().filter(|path| !path.to_string_lossy().contains("test"))
        {
            let text = fs::read_to_string(root.join(path)).unwrap();
            found.push((path.to_owned(), text.split("#[cfg(test)]\nmod tests {").take(1).collect()));
        }
    }
    assert!(found.len() > 100);
    found
}

#[test]
fn each_layer_imports_only_the_layers_before_it() {
    let rank = |name: &str| LAYERS.split_whitespace().position(|layer| layer == name);
    for (path, text) in sources().into_iter().filter(|(path, _)| path != "lib.rs" && path != "main.rs") {
        let module = path.iter().next().unwrap().to_string_lossy().replace(".rs", "");
        let own = rank(&module).unwrap_or_else(|| panic!("{module} has no place among the layers"));
        for after in text.split("crate::").skip(1) {
            let names = after
                .strip_prefix('{')
                .map_or(after.split(|c: char| !c.is_alphabetic()).next(), |list| list.split('}').next());
            for name in names.unwrap().split(',').map(str::trim) {
                assert!(
                    rank(name).is_none_or(|imported| imported <= own),
                    "{} imports {name}",
                    path.display()
                );
            }
        }
    }
}

#[test]
fn unsafe_code_stays_in_its_few_modules() {
    for (path, _) in sources().iter().filter(|(_, text)| text.contains("unsafe_code")) {
        assert!(MAY_BE_UNSAFE.iter().any(|allowed| path.starts_with(allowed)), "{}", path.display());
    }
}
