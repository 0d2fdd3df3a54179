//! Compiles the relay (`src/sandbox/relay`), which cloche embeds and starts in every sandbox, and
//! the daemon's `.proto`.

use std::env;
use std::error::Error;
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const STATIC: &str = "-Ctarget-feature=+crt-static";

fn main() -> Result<()> {
    build_proto()?;
    build_relays()
}

/// protox stands in for protoc, so that a build needs none.
fn build_proto() -> Result<()> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_file("cloche/v1/cloche.proto")?;
    fs::write(output("cloche.bin")?, compiler.encode_file_descriptor_set())?;
    Ok(tonic_prost_build::configure().compile_fds(compiler.file_descriptor_set())?)
}

fn build_relays() -> Result<()> {
    println!("cargo::rerun-if-changed=src/sandbox/relay");
    let target = env::var("TARGET")?;
    let linker = env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}"));
    let flags: Vec<&str> = linker.iter().map(String::as_str).collect();

    let native;
    let for_containers;
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        native = compile("relay", &target, &[&flags[..], &[STATIC]].concat()).or_else(|_| {
            println!(
                "cargo::warning=no static libc: Docker images need a libc like this machine's"
            );
            compile("relay", &target, &flags)
        })?;
        for_containers = native.clone();
    } else {
        native = compile("relay", &target, &flags)?;
        let linux = format!("{}-unknown-linux-musl", env::var("CARGO_CFG_TARGET_ARCH")?);
        for_containers =
            compile("relay-linux", &linux, &[STATIC, "-Clinker=rust-lld"]).or_else(|_| {
                println!("cargo::warning=the Docker sandbox needs `rustup target add {linux}`");
                let empty = output("relay-linux")?;
                fs::write(&empty, "")?;
                Result::Ok(empty)
            })?;
    }

    for (name, path) in [("NATIVE_RELAY", native), ("LINUX_RELAY", for_containers)] {
        let mut hasher = DefaultHasher::new();
        hasher.write(&fs::read(&path)?);
        println!("cargo::rustc-env={name}={}", path.display());
        println!("cargo::rustc-env={name}_HASH={:016x}", hasher.finish());
    }
    Ok(())
}

fn output(name: &str) -> Result<PathBuf> {
    Ok(PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?).join(name))
}

fn compile(name: &str, target: &str, flags: &[&str]) -> Result<PathBuf> {
    let path = output(name)?;
    let result = Command::new(env::var("RUSTC")?)
        .args(["src/sandbox/relay/main.rs", "--crate-name=relay", "--edition=2024"])
        .args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "--target", target])
        .args(flags)
        .arg("-o")
        .arg(&path)
        .output()?;
    if !result.status.success() {
        eprintln!("{}", String::from_utf8_lossy(&result.stderr));
        return Err(format!("cannot compile the relay for {target}").into());
    }
    Ok(path)
}
