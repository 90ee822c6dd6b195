//! A stand-in for the Hub on the loopback interface.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::*;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const TOKEN: &str = "hf_made_up";

/// Serves each folder in `files`, and each fixture, as `lab/NAME`. Any data set has three rows. The
/// owner `gated` wants a token, `moved` redirects, and others spoil downloads of the weights.
pub struct Hub {
    pub files: Sandbox,
    server: Arc<Server>,
}

struct Server {
    /// The Hub's, and that of the host to which it redirects.
    addresses: [String; 2],
    files: PathBuf,
    /// Each request's method and path, with any range.
    requests: Mutex<Vec<String>>,
    /// The owner of each download of weights so far.
    downloads: Mutex<Vec<String>>,
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Server {
    fn folder(&self, name: &str) -> PathBuf {
        Some(self.files.join(name))
            .filter(|path| path.is_dir())
            .unwrap_or(fixture_model(name).into())
    }

    fn contents(&self, parts: &[&str]) -> Option<Vec<u8>> {
        let path = match *parts {
            ["api", "models", _, name, "revision", _] => {
                let files = self.folder(name).read_dir().ok()?.flatten();
                let files = files.map(|file| json!({"rfilename": file.file_name().to_str()}));
                return Some(json!({"siblings": Vec::from_iter(files)}).to_string().into());
            }
            ["datasets", _, name, "resolve", _, folder, ..] => {
                let stem = match (name, folder) {
                    ("reward-bench", _) => "first",
                    ("reward-bench-2", _) => "second",
                    (_, "translation") => "translation",
                    _ => "language",
                };
                fixtures().join(format!("audit/{stem}.parquet"))
            }
            [_, name, "resolve", _, ref file @ ..] => self.folder(name).join(file.join("/")),
            _ => return None,
        };
        std::fs::read(path).ok()
    }

    fn respond(&self, mut stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name));
        let (request, range) = (lines[0].rsplit_once(' ').unwrap().0, header("range: "));
        self.requests.lock().unwrap().push(format!("{request} {}", range.unwrap_or_default()));
        let (method, path) = request.split_once(" /").unwrap();
        let parts: Vec<&str> = path.split('/').collect();
        let (owner, token) = (parts[0], header("authorization: Bearer "));
        let is_weights = path.ends_with("/model.safetensors");
        let earlier = (is_weights && method == "GET").then(|| {
            let mut downloads = self.downloads.lock().unwrap();
            downloads.push(owner.into());
            downloads.iter().filter(|other| *other == owner).count() - 1
        });

        let contents = self.contents(&parts);
        let mut status = if contents.is_some() { 200 } else { 404 };
        let mut body = contents.unwrap_or_default();
        let (tag, half) = (sha256(&body), body.len() / 2);
        let mut fields = format!("ETag: \"{tag}\"\r\nX-Repo-Commit: {COMMIT}\r\n");
        if let Some(range) = range.filter(|_| owner != "deaf") {
            let start = range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap();
            (status, body) = (206, body.split_off(start));
        }
        let mut sent = usize::MAX;
        match (owner, earlier) {
            _ if token.is_some_and(|token| token != TOKEN) => (status, body) = (401, Vec::new()),
            _ if path.contains("/resolve/gone/") => {
                (status, fields) = (404, "X-Error-Code: RevisionNotFound\r\n".into());
            }
            ("gated", _) if token.is_none() => (status, body) = (401, Vec::new()),
            ("storage", _) if token.is_some() => (status, body) = (400, Vec::new()),
            ("mirror", _) if status == 404 => fields.clear(),
            ("moved", _) if status == 200 => {
                // As on the Hub, a small file stays on the same host.
                let [host, owner] =
                    if is_weights { [&*self.addresses[1], "storage"] } else { ["", "lab"] };
                fields = fields.replace("ETag", "X-Linked-ETag");
                fields += &format!("X-Xet-Hash: {}\r\n", "ab".repeat(32));
                fields += &format!("Location: {host}/{}\r\n", path.replacen("moved", owner, 1));
                (status, body) = (302, b"Found.".into());
            }
            ("torn" | "stalled" | "deaf" | "down", Some(0)) => sent = half,
            ("busy", Some(0)) | ("down", Some(1..=6)) => {
                (status, fields) =
                    (if owner == "busy" { 429 } else { 503 }, "Retry-After: 0\r\n".into());
            }
            ("denied", Some(0)) => (status, body) = (403, b"No.".into()),
            ("replaced", Some(0)) => body = b"<html>Log in to this network.</html>".into(),
            ("flipped", Some(0)) => body[half] ^= 1,
            _ => {}
        }
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status} \r\nContent-Length: {length}\r\n{fields}Connection: close\r\n\r\n"
        );
        body.truncate(if method == "GET" { sent } else { 0 });
        // The client may hang up on a body that it does not want.
        let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        if (owner, earlier) == ("stalled", Some(0)) {
            let _ = stream.read(&mut [0]);
        }
    }
}

impl Hub {
    pub fn start() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let files = Sandbox::new();
        let server = Arc::new(Server {
            addresses: listeners
                .each_ref()
                .map(|it| format!("http://{}", it.local_addr().unwrap())),
            files: files.path(""),
            requests: Mutex::default(),
            downloads: Mutex::default(),
        });
        for listener in listeners {
            let server = Arc::clone(&server);
            std::thread::spawn(move || {
                listener.incoming().for_each(|stream| server.respond(stream.unwrap()))
            });
        }
        Self { files, server }
    }

    pub fn connect<'a>(&self, sandbox: &Sandbox, command: &'a mut Command) -> &'a mut Command {
        let names = std::env::vars().map(|(name, _)| name).chain(["HF_HUB_OFFLINE".into()]);
        for name in names.filter(|name| {
            ["HF_", "HUGGING", "TRANSFORMERS"].iter().any(|start| name.starts_with(start))
        }) {
            command.env_remove(name);
        }
        command.env("HF_HOME", sandbox.path("home")).env("HF_HUB_CACHE", sandbox.path("hub"));
        command.env("HF_ENDPOINT", &self.server.addresses[0]).env("NO_PROXY", "127.0.0.1")
    }

    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.server.requests.lock().unwrap())
    }
}
