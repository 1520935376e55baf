//! A client that sends exactly the bytes that a test gives it, and shows the answers as text.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bytes::Buf;
use itertools::Itertools;
use ring::{digest, hmac, pbkdf2};

use super::Server;

pub const VERSION_3: u32 = 3 << 16;
pub const SYNC: &[u8] = b"S\0\0\0\x04";
pub const FLUSH: &[u8] = b"H\0\0\0\x04";
/// It would run for days.
pub const ENDLESS: &str =
    "select max(a.n + b.n) from generate_series(1, 10000000) a(n), generate_series(1, 10000000) b(n)";

pub struct Client {
    socket: TcpStream,
    pub pid: u32,
    pub key: u32,
    /// The text of the last error.
    pub error: String,
}

impl Server {
    pub(super) fn socket(&self) -> Client {
        let socket = TcpStream::connect(("127.0.0.1", self.pg_port)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(300))).and_then(|()| socket.set_nodelay(true)).unwrap();
        Client { socket, pid: 0, key: 0, error: String::new() }
    }

    pub(super) fn client(&self) -> Client {
        let mut client = self.socket();
        let answer = client.log_in(&["user", "admin"], &self.password);
        assert!(answer.ends_with("ready I"), "{answer}");
        client
    }

    /// Returns once the server has dealt with the request.
    pub(super) fn cancel(&self, pid: u32, key: u32) {
        let request = [16, 80_877_102, pid, key].map(u32::to_be_bytes);
        assert_eq!(self.socket().send(&[request.as_flattened()]).answer(), "closed");
    }
}

impl Client {
    pub fn send(&mut self, messages: &[&[u8]]) -> &mut Self {
        self.socket.write_all(&messages.concat()).unwrap();
        self
    }

    /// `keys` are names and values in turn.
    pub fn log_in(&mut self, keys: &[&str], password: &str) -> String {
        self.send(&[&startup(VERSION_3, keys)]);
        self.prove(password)
    }

    /// Goes through SCRAM, and checks the server's proof too.
    pub fn prove(&mut self, password: &str) -> String {
        assert_eq!(self.read().unwrap(), (b'R', b"\0\0\0\x0aSCRAM-SHA-256\0\0".to_vec()));
        self.send(&[&message(b'p', &[b"SCRAM-SHA-256\0\0\0\0\x0b", b"n,,n=,r=abc"])]);
        let first = String::from_utf8(self.read().unwrap().1[4..].to_vec()).unwrap();
        let (nonce, salt, rounds) = first.split(',').map(|part| &part[2..]).collect_tuple().unwrap();
        let (salt, mut salted) = (BASE64.decode(salt).unwrap(), [0; 32]);
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds.parse().unwrap(), &salt, password.as_bytes(), &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
        let (key, all) = (sign(&salted, "Client Key"), format!("n=,r=abc,{first},c=biws,r={nonce}"));
        let mask = sign(digest::digest(&digest::SHA256, key.as_ref()).as_ref(), &all);
        let proof = BASE64.encode(key.as_ref().iter().zip(mask.as_ref()).map(|(a, b)| a ^ b).collect_vec());
        self.send(&[&message(b'p', &[format!("c=biws,r={nonce},p={proof}").as_bytes()])]);
        let (kind, body) = self.read().unwrap();
        if kind != b'R' {
            return self.show(kind, &body);
        }
        assert_eq!(&body[6..], BASE64.encode(sign(sign(&salted, "Server Key").as_ref(), &all)).as_bytes());
        self.answer()
    }

    pub fn query(&mut self, sql: &str) -> String {
        self.send(&[&query(sql)]).answer()
    }

    /// The rows of a query that succeeds.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        let answer = self.query(sql);
        assert!(!answer.contains("ERROR") && !answer.contains("closed"), "{answer}: {}", self.error);
        answer.split("; ").filter_map(|part| part.strip_prefix("row ")).map(str::to_owned).collect()
    }

    /// Sends the messages and a Sync.
    pub fn batch(&mut self, messages: &[&[u8]]) -> String {
        self.send(&[&messages.concat(), SYNC]).answer()
    }

    /// The messages up to the next at which the server waits for us.
    pub fn answer(&mut self) -> String {
        let mut parts = vec![self.next()];
        while !["ready", "copy in", "closed"].iter().any(|end| parts[parts.len() - 1].starts_with(end)) {
            parts.push(self.next());
        }
        parts.join("; ")
    }

    pub fn next(&mut self) -> String {
        self.read().map_or_else(|| "closed".into(), |(kind, body)| self.show(kind, &body))
    }

    pub fn byte(&mut self) -> u8 {
        let mut byte = [0];
        self.socket.read_exact(&mut byte).map(|()| byte[0]).unwrap()
    }

    fn read(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut header = [0; 5];
        match self.socket.read_exact(&mut header) {
            Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => return None,
            outcome => outcome.unwrap(),
        }
        let mut body = vec![0; (&header[1..]).get_u32() as usize - 4];
        self.socket.read_exact(&mut body).unwrap();
        Some((header[0], body))
    }

    fn show(&mut self, kind: u8, mut body: &[u8]) -> String {
        let body = &mut body;
        match kind {
            b'1' => "parsed".into(),
            b'2' => "bound".into(),
            b'3' => "dropped".into(),
            b'c' => "copy done".into(),
            b'C' => string(body),
            b'd' => format!("data {}", body.escape_ascii()),
            b'D' => format!("row {}", (0..body.get_u16()).map(|_| cell(body)).join("|")),
            b'E' | b'N' => {
                let fields = std::iter::from_fn(|| Some(string(body)).filter(|field| !field.is_empty())).collect_vec();
                let field = |code| &fields.iter().find(|field| field.starts_with(code)).unwrap()[1..];
                self.error = field('M').into();
                format!("{} {}", field('S'), field('C'))
            }
            b'G' | b'H' => format!("copy {} {}", if kind == b'G' { "in" } else { "out" }, (&body[1..]).get_u16()),
            b'I' => "empty".into(),
            b'K' => {
                (self.pid, self.key) = (body.get_u32(), body.get_u32());
                "key".into()
            }
            b'n' => "no data".into(),
            b'R' => format!("authentication {}", body.get_u32()),
            b's' => "suspended".into(),
            b'S' => format!("{}={}", string(body), string(body)),
            b't' => format!("takes {}", (0..body.get_u16()).map(|_| body.get_u32()).join(",")),
            b'T' => format!("columns {}", (0..body.get_u16()).map(|_| column(body)).join(",")),
            b'v' => {
                format!("version {} without {}", body.get_u32(), (0..body.get_u32()).map(|_| string(body)).join(","))
            }
            b'Z' => format!("ready {}", char::from(body[0])),
            _ => panic!("a message of type {kind}"),
        }
    }
}

pub fn message(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat()
}

pub fn startup(version: u32, keys: &[&str]) -> Vec<u8> {
    message(0, &[&version.to_be_bytes(), keys.join("\0").as_bytes(), b"\0\0"]).split_off(1)
}

pub fn query(sql: &str) -> Vec<u8> {
    message(b'Q', &[sql.as_bytes(), b"\0"])
}

pub fn parse(name: &str, sql: &str, types: &[u32]) -> Vec<u8> {
    let oids = types.iter().flat_map(|oid| oid.to_be_bytes()).collect_vec();
    message(b'P', &[format!("{name}\0{sql}\0").as_bytes(), &(types.len() as u16).to_be_bytes(), &oids])
}

/// With `format` for all parameters and results.
pub fn bind(portal: &str, statement: &str, format: u8, values: &[&[u8]]) -> Vec<u8> {
    let (formats, count) = ([0, 1, 0, format], (values.len() as u16).to_be_bytes());
    let values = values.iter().flat_map(|value| [&(value.len() as u32).to_be_bytes(), *value].concat()).collect_vec();
    message(b'B', &[format!("{portal}\0{statement}\0").as_bytes(), &formats, &count, &values, &formats])
}

/// `target` is `S` or `P`, and the name.
pub fn describe(target: &str) -> Vec<u8> {
    message(b'D', &[target.as_bytes(), b"\0"])
}

pub fn close(target: &str) -> Vec<u8> {
    message(b'C', &[target.as_bytes(), b"\0"])
}

pub fn execute(portal: &str, rows: u32) -> Vec<u8> {
    message(b'E', &[portal.as_bytes(), b"\0", &rows.to_be_bytes()])
}

/// Parse, Bind and Execute, all unnamed.
pub fn run(sql: &str) -> Vec<u8> {
    [parse("", sql, &[]), bind("", "", 0, &[]), execute("", 0)].concat()
}

fn string(body: &mut &[u8]) -> String {
    let text = body.split_off(..=body.iter().position(|byte| *byte == 0).unwrap()).unwrap();
    String::from_utf8(text[..text.len() - 1].to_vec()).unwrap()
}

/// In hexadecimal, unless it is printable.
fn cell(body: &mut &[u8]) -> String {
    let Ok(length) = usize::try_from(body.get_i32()) else { return "NULL".into() };
    let bytes = body.split_off(..length).unwrap();
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains(|c: char| c < '\t'));
    text.map_or_else(|| format!("0x{}", hex::encode(bytes)), str::to_owned)
}

/// Its name, OID and any modifier, and `b` if it is binary.
fn column(body: &mut &[u8]) -> String {
    let (name, _table, _number, oid) = (string(body), body.get_u32(), body.get_u16(), body.get_u32());
    let (_size, modifier, format) = (body.get_i16(), body.get_i32(), body.get_u16());
    let modifier = if modifier < 0 { String::new() } else { format!("({modifier})") };
    format!("{name}:{oid}{modifier}{}", if format == 1 { "b" } else { "" })
}
