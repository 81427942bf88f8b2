//! Names the build, so that no other reads what it has cached.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// The crates that decide what is cached. A published build lacks their folders, and has its version.
const CRATES: &[&str] =
    &["bayplan", "cache", "cpu", "gpu", "graph", "kernels", "memory", "onnx", "plan", "tensor"];

fn main() {
    let mut hasher = DefaultHasher::new();
    ["CARGO_PKG_VERSION", "TARGET", "CARGO_ENCODED_RUSTFLAGS"].map(env::var_os).hash(&mut hasher);
    let compiler = env::var_os("RUSTC").and_then(|it| Command::new(it).arg("-V").output().ok());
    compiler.map(|it| it.stdout).hash(&mut hasher);
    println!("cargo::rerun-if-changed=build.rs");
    let sources = CRATES.iter().map(|name| format!("../{name}/src"));
    for path in sources.chain(["../../Cargo.lock".into()]).filter(|it| Path::new(it).exists()) {
        println!("cargo::rerun-if-changed={path}");
        hash_contents(Path::new(&path), &mut hasher);
    }
    println!("cargo::rustc-env=BAYPLAN_BUILD={:016x}", hasher.finish());
}

fn hash_contents(path: &Path, hasher: &mut DefaultHasher) {
    let Ok(folder) = fs::read_dir(path) else { return fs::read(path).ok().hash(hasher) };
    let mut paths: Vec<_> = folder.flatten().map(|file| file.path()).collect();
    paths.sort();
    paths.iter().for_each(|path| hash_contents(path, hasher));
}
