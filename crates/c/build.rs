//! Gives the library ONNX Runtime's soname, and the symbol version of each of its releases.
//!
//! A program asks the loader for the exact version that it was linked against, such as
//! `OrtGetApiBase@VERS_1.28.2`.

use std::env::var;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const NEWEST_MINOR: u32 = 32;
/// No release of ONNX Runtime has had so many patches.
const PATCHES: u32 = 8;
const EXPORTS: [&str; 2] = ["OrtGetApiBase", "OrtSessionOptionsAppendExecutionProvider_CPU"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(symbol_versions)");
    if var("CARGO_CFG_TARGET_OS").unwrap() != "linux" {
        return;
    }
    // The thread pool outlives every session, so `dlclose` must not unmap its code.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libonnxruntime.so.1,-z,nodelete");

    let jump = match var("CARGO_CFG_TARGET_ARCH").unwrap().as_str() {
        "x86_64" => "jmp",
        "aarch64" => "b",
        _ => return,
    };
    let folder = PathBuf::from(var("OUT_DIR").unwrap());
    let script = folder.join("versions.map");
    fs::write(&script, versions().map(|it| it + " {};\n").collect::<String>()).unwrap();
    fs::write(folder.join("exports.s"), assembly(jump)).unwrap();

    let argument = format!("-Wl,--version-script={}", script.display());
    if linker_accepts(&argument, &folder) {
        println!("cargo::rustc-cdylib-link-arg={argument}");
        println!("cargo::rustc-cfg=symbol_versions");
    } else {
        println!("cargo::warning=libonnxruntime.so gets no symbol versions: they need LLD");
    }
}

fn versions() -> impl Iterator<Item = String> {
    (0..=NEWEST_MINOR)
        .flat_map(|minor| (0..PATCHES).map(move |patch| format!("VERS_1.{minor}.{patch}")))
}

/// For each export, a jump to the `global_asm!` operand at its position, under every version.
fn assembly(jump: &str) -> String {
    let mut text = String::from(".text\n");
    for (operand, name) in EXPORTS.iter().enumerate() {
        let label = format!("versioned_{name}");
        writeln!(text, ".p2align 4\n.globl {label}\n.type {label}, %function").unwrap();
        writeln!(text, "{label}: {jump} {{{operand}}}").unwrap();
        for version in versions() {
            let is_default = version == format!("VERS_1.{NEWEST_MINOR}.0");
            let at = if is_default { "@@" } else { "@" };
            writeln!(text, ".symver {label}, {name}{at}{version}").unwrap();
        }
    }
    text
}

/// rustc passes a version script of its own, and GNU ld refuses a second one beside it.
fn linker_accepts(argument: &str, folder: &Path) -> bool {
    let source = folder.join("probe.rs");
    fs::write(&source, "").unwrap();
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    Command::new(var("RUSTC").unwrap())
        .args(["--crate-type=cdylib", "--target", &var("TARGET").unwrap()])
        .args(flags.split('\x1f').filter(|flag| !flag.is_empty()))
        .args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg(format!("-Clink-arg={argument}"))
        .arg("--out-dir")
        .args([folder, &source])
        .output()
        .is_ok_and(|output| output.status.success())
}
