//! Speaks plain protocol 0.14 without any code of the product, and checks every frame against its rules.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::support::{WAIT_TIMEOUT, Workspace};

pub const REQUEST_ID: &str = "r1";

/// The fields of each message that a daemon may send. `?` marks the optional ones.
const FIELDS: [(&str, &str); 10] = [
    // A daemon may offer extensions here, before it can know the client.
    ("helloAck", "protocolVersion sessionId extensions?"),
    (
        "pong",
        "uptimeMs daemonVersion? protocolVersion? pid? residentMemoryBytes?",
    ),
    ("error", "code message"),
    (
        "queuePosition",
        "requestId position nativeLockHolder? continuingOperations?",
    ),
    ("requestStarted", "requestId"),
    ("stdinReady", "requestId"),
    (
        "requestResult",
        "requestId outcome exitCode aborted errorMessage? admissionErrorCode? scheduled? operationResults? usage?",
    ),
    ("requestRejected", "requestId code message"),
    ("terminalPolicy", "requestId decision reason?"),
    ("shutdownAck", "activeRequests?"),
];

#[derive(Debug)]
pub enum Frame {
    Control(String, Value),
    Log {
        is_stderr: bool,
        id: String,
        bytes: Vec<u8>,
    },
    Event(Value),
}

pub struct Wire {
    pub stream: UnixStream,
    session_id: Value,
    event_count: u64,
}

pub fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes()[..], &[kind], payload].concat()
}

pub fn control(kind: &str, payload: Value) -> Vec<u8> {
    frame(1, json!({ "kind": kind, "payload": payload }).to_string().as_bytes())
}

pub fn hello(minor: u32) -> Vec<u8> {
    control("hello", json!({ "protocolVersion": { "major": 0, "minor": minor } }))
}

pub fn subscribe() -> Vec<u8> {
    let flags = json!({ "isTTY": false, "supportsInteractiveIO": true, "supportsInputLifecycle": true,
        "supportsRequestAdmission": true, "supportsRequestLifecycle": true, "supportsRequestStarted": true });
    control("subscribe", flags)
}

pub fn input(bytes: &[u8]) -> Vec<u8> {
    frame(4, &[&[2, 0], REQUEST_ID.as_bytes(), bytes].concat())
}

/// The payload of `requestStart` for a Rush command.
pub fn rush(workspace: &Workspace, arguments: &str) -> Value {
    let argv = Vec::from_iter(arguments.split(' '));
    let command = workspace.command("sh");
    let environment: Value = command
        .get_envs()
        .map(|(name, value)| (name.to_str().unwrap(), value.unwrap().to_str()))
        .collect();
    json!({ "requestId": REQUEST_ID, "argv": argv, "commandName": argv[0], "commandOrigin": "built-in",
        "cwd": workspace.root(), "environment": environment, "terminal": { "isTTY": false, "supportsColor": false } })
}

pub fn rushx(workspace: &Workspace, project: &str, script: &str) -> Value {
    let mut request = rush(workspace, script);
    (request["invocationKind"], request["commandOrigin"]) = ("rushx".into(), "custom".into());
    request["cwd"] = json!(workspace.path(project));
    request
}

pub fn socket_path(workspace: &Workspace) -> String {
    workspace.run("daemon start").success();
    workspace.status()["socketPath"].as_str().unwrap().to_owned()
}

impl Wire {
    pub fn connect(path: &str) -> Self {
        let stream = UnixStream::connect(path).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Self {
            stream,
            session_id: Value::Null,
            event_count: 0,
        }
    }

    /// Connects and shakes hands.
    pub fn open(path: &str) -> Self {
        let mut wire = Self::connect(path);
        wire.send(&[hello(14), subscribe()].concat());
        assert_eq!(
            wire.expect("helloAck")["protocolVersion"],
            json!({ "major": 0, "minor": 14 })
        );
        wire
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    pub fn start(&mut self, request: Value) {
        self.send(&control("requestStart", request));
    }

    /// `None` once the daemon has closed the connection.
    pub fn receive(&mut self) -> Option<Frame> {
        let mut header = [0; 5];
        if let Err(error) = self.stream.read_exact(&mut header) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the daemon is silent");
            return None;
        }
        let mut payload = vec![0; u32::from_le_bytes(header[..4].try_into().unwrap()) as usize];
        self.stream.read_exact(&mut payload).unwrap();
        Some(match header[4] {
            1 => self.check_control(serde_json::from_slice(&payload).unwrap()),
            kind @ (2 | 3) => {
                let (id, bytes) = payload[2..].split_at(u16::from_le_bytes([payload[0], payload[1]]).into());
                Frame::Log {
                    is_stderr: kind == 3,
                    id: String::from_utf8(id.into()).unwrap(),
                    bytes: bytes.into(),
                }
            }
            5 => self.check_event(serde_json::from_slice(&payload).unwrap()),
            kind => panic!("a daemon may not send frame type {kind}"),
        })
    }

    /// The frames before the next control message of that kind, and its payload.
    #[track_caller]
    pub fn until(&mut self, wanted: &str) -> (Vec<Frame>, Value) {
        let mut frames = Vec::new();
        loop {
            match self.receive() {
                Some(Frame::Control(kind, payload)) if kind == wanted => return (frames, payload),
                Some(Frame::Control(kind, payload)) if kind == "requestResult" || kind == "requestRejected" => {
                    panic!("{kind} {payload} came instead of {wanted}")
                }
                Some(frame) => frames.push(frame),
                None => panic!("closed before {wanted}, after {frames:?}"),
            }
        }
    }

    #[track_caller]
    pub fn expect(&mut self, kind: &str) -> Value {
        self.until(kind).1
    }

    fn check_control(&mut self, message: Value) -> Frame {
        check_fields(&message, "kind payload");
        let kind = message["kind"].as_str().unwrap();
        let payload = &message["payload"];
        check_fields(
            payload,
            FIELDS
                .iter()
                .find(|(name, _)| *name == kind)
                .expect("a kind of the protocol")
                .1,
        );
        match kind {
            "helloAck" => self.session_id = payload["sessionId"].clone(),
            "requestResult" => {
                assert!(
                    is_among(&payload["outcome"], "success,success-with-warning,failure,aborted"),
                    "{payload}"
                );
                assert!(
                    payload["exitCode"].is_u64() && payload["aborted"].is_boolean(),
                    "{payload}"
                );
                assert_eq!(
                    payload["scheduled"].is_boolean(),
                    payload["operationResults"].is_array(),
                    "{payload}"
                );
            }
            "queuePosition" => assert!(payload["position"].as_u64() >= Some(1), "{payload}"),
            _ => {}
        }
        Frame::Control(kind.to_owned(), payload.clone())
    }

    fn check_event(&mut self, event: Value) -> Frame {
        check_fields(
            &event,
            "protocolVersion eventId sessionId sequence timestamp source privacy required type payload scope?",
        );
        check_fields(&event["source"], "packageName packageVersion");
        self.event_count += 1;
        assert!(
            event["sequence"] == self.event_count && event["sessionId"] == self.session_id,
            "{event}"
        );
        assert!(
            event["eventId"].is_string() && event["timestamp"].is_string(),
            "{event}"
        );
        let payload = &event["payload"];
        let is_required = event["required"].as_bool().unwrap();
        match (event["type"].as_str().unwrap(), payload["name"].as_str(), is_required) {
            ("operationRegistered", _, false) => check_fields(payload, "operationId silent?"),
            ("operationStatusChanged", _, false) if is_among(&payload["status"], "FAILURE,SUCCESS WITH WARNINGS") => {
                check_fields(payload, "operationId status previousStatus? logFilePath?");
            }
            ("operationStatusChanged", _, false) => check_fields(payload, "operationId status previousStatus?"),
            ("activityChanged", _, true) => check_fields(payload, "text stream? severity?"),
            ("extension", Some("rushd.operation-header"), true) => {
                check_fields(&payload["data"], "operationId completedOperations totalOperations");
            }
            ("extension", Some("rushd.operation-stream-closed"), true) => check_fields(&payload["data"], "operationId"),
            _ => panic!("not an event of a build: {event}"),
        }
        Frame::Event(event)
    }
}

fn is_among(value: &Value, choices: &str) -> bool {
    choices.split(',').any(|choice| value == choice)
}

fn check_fields(object: &Value, fields: &str) {
    for (name, value) in object.as_object().unwrap() {
        let is_known = fields.split(' ').any(|field| field.trim_end_matches('?') == name);
        assert!(is_known && !value.is_null(), "{name} is unknown or null in {object}");
    }
    for name in fields.split(' ').filter(|field| !field.ends_with('?')) {
        assert!(object.get(name).is_some(), "{name} is missing from {object}");
    }
}

/// What a request wrote to its own stdout.
pub fn stdout_of(frames: &[Frame]) -> Vec<u8> {
    let chunks = frames.iter().filter_map(|frame| match frame {
        Frame::Log {
            is_stderr: false,
            id,
            bytes,
        } if id == REQUEST_ID => Some(bytes),
        _ => None,
    });
    chunks.flatten().copied().collect()
}
