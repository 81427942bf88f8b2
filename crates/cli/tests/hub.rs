//! `hf:` models, from a stand-in for the Hub on the loopback address.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use assert_cmd::cargo::cargo_bin_cmd;
use bayplan_onnx::proto::ModelProto;
use prost::Message;

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits");
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Serves `files` as one repository. Returns its address, and the requests that it has had.
fn serve(files: Vec<(&'static str, Vec<u8>)>) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, requests) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
    let log = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let request = head[0].trim_end_matches(" HTTP/1.1");
            log.lock().unwrap().push(request.to_owned());
            let is_for = |name| {
                ["main", COMMIT]
                    .iter()
                    .any(|at| request.ends_with(&format!(" /me/digits/resolve/{at}/{name}")))
            };
            let (status, body) = match files.iter().position(|(name, _)| is_for(name)) {
                Some(index) => (format!("200 OK\r\nETag: \"{index:040}\""), &files[index].1[..]),
                None => ("404 Not Found\r\nX-Error-Code: EntryNotFound".to_owned(), &[][..]),
            };
            let len = body.len();
            write!(stream, "HTTP/1.1 {status}\r\nX-Repo-Commit: {COMMIT}\r\n").unwrap();
            write!(stream, "Content-Length: {len}\r\nConnection: close\r\n\r\n").unwrap();
            stream.write_all(if request.starts_with("GET") { body } else { &[] }).unwrap();
        }
    });
    (address, requests)
}

/// The digits model with its first weight moved to `weights.bin`, and that file.
fn split_digits() -> (Vec<u8>, Vec<u8>) {
    let mut model =
        ModelProto::decode(&std::fs::read(Path::new(DIGITS).join("digits.onnx")).unwrap()[..])
            .unwrap();
    let weight = &mut model.graph.as_mut().unwrap().initializer[0];
    let data = std::mem::take(&mut weight.raw_data).to_vec();
    weight.data_location = 1;
    weight.external_data.push(Default::default());
    (weight.external_data[0].key, weight.external_data[0].value) =
        ("location".into(), "weights.bin".into());
    (model.encode_to_vec(), data)
}

#[test]
fn a_model_and_its_external_data_are_downloaded_once_into_the_standard_cache() {
    let (model, weights) = split_digits();
    let (address, requests) =
        serve(vec![("onnx/model.onnx", model), ("onnx/weights.bin", weights)]);
    let home = tempfile::tempdir().unwrap();
    let run = |model: &str| {
        let mut command = cargo_bin_cmd!("bayplan");
        command
            .env_clear()
            .env("HF_HOME", home.path())
            .env("HF_ENDPOINT", &address)
            .current_dir(DIGITS);
        let output = command.args(["run", model, "-i", "4.png"]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };

    let first = run("hf:me/digits");
    assert!(first.contains(" at index 4,"), "{first}");
    assert!(
        home.path()
            .join(format!("hub/models--me--digits/snapshots/{COMMIT}/onnx/weights.bin"))
            .exists()
    );

    requests.lock().unwrap().clear();
    assert_eq!(run("hf:me/digits/onnx/model.onnx"), first);
    assert_eq!(*requests.lock().unwrap(), [""; 0]);

    let missing = run("hf:me/digits/other.onnx");
    assert!(missing.contains("has no file other.onnx"), "{missing}");
}
