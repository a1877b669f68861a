//! A connection that shows the server's messages byte for byte, which drivers do not.

use std::io::{BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::{
    COMMAND_COMPLETE_TAG, DATA_ROW_TAG, ERROR_RESPONSE_TAG, PORTAL_SUSPENDED_TAG, READY_FOR_QUERY_TAG,
};
use postgres_protocol::message::frontend;

use crate::{Cluster, DATABASE, PATIENCE, SUPERUSER};

/// The server's messages, each as its type letter and then its body with unprintable bytes escaped.
pub type Transcript = Vec<String>;

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Text = 0,
    Binary = 1,
}

/// A superuser's connection. An error from the server is a panic unless it is asked for.
pub struct Wire {
    stream: BufReader<UnixStream>,
    outbox: BytesMut,
}

impl Wire {
    pub fn connect(cluster: &Cluster) -> Self {
        let socket = cluster.directory().join(format!(".s.PGSQL.{}", cluster.port()));
        let stream = UnixStream::connect(socket).expect("connect to the cluster's socket");
        stream.set_read_timeout(Some(PATIENCE)).expect("set a timeout");
        let mut wire = Self { stream: BufReader::new(stream), outbox: BytesMut::new() };
        frontend::startup_message([("user", SUPERUSER), ("database", DATABASE)], &mut wire.outbox).expect("encode");
        wire.exchange(&[READY_FOR_QUERY_TAG]);
        wire
    }

    /// The simple protocol.
    #[track_caller]
    pub fn query(&mut self, sql: &str) -> Transcript {
        frontend::query(sql, &mut self.outbox).expect("encode");
        self.exchange(&[READY_FOR_QUERY_TAG])
    }

    /// Sends a query, and reads nothing until `meanwhile` has returned. It must then fail.
    /// Returns the number of rows that came first, and the error.
    #[track_caller]
    pub fn query_interrupted(&mut self, sql: &str, meanwhile: impl FnOnce()) -> (usize, String) {
        frontend::query(sql, &mut self.outbox).expect("encode");
        self.stream.get_mut().write_all(&self.outbox.split()).expect("send messages");
        meanwhile();
        let mut transcript = self.exchange(&[ERROR_RESPONSE_TAG, READY_FOR_QUERY_TAG]);
        let error = transcript.pop().filter(|last| last.as_bytes()[0] == ERROR_RESPONSE_TAG).expect("an error");
        self.exchange(&[READY_FOR_QUERY_TAG]);
        (transcript.iter().filter(|message| message.as_bytes()[0] == DATA_ROW_TAG).count(), error)
    }

    /// Parses and describes a statement. The server infers its parameters' types.
    #[track_caller]
    pub fn prepare(&mut self, name: &str, sql: &str) -> Transcript {
        frontend::parse(name, sql, [], &mut self.outbox).expect("encode");
        frontend::describe(b'S', name, &mut self.outbox).expect("encode");
        self.sync()
    }

    /// Binds, describes and runs a prepared statement, `fetch_size` rows at a time; zero means all.
    /// `formats` has one for each column, or one for all.
    #[track_caller]
    pub fn execute(&mut self, name: &str, params: &[Option<&str>], formats: &[Format], fetch_size: i32) -> Transcript {
        let write_text = |param: &Option<&str>, buffer: &mut BytesMut| {
            buffer.extend_from_slice(param.unwrap_or_default().as_bytes());
            Ok(if param.is_some() { IsNull::No } else { IsNull::Yes })
        };
        let formats = formats.iter().map(|format| *format as i16);
        assert!(frontend::bind("", name, [], params, write_text, formats, &mut self.outbox).is_ok());
        self.fetch("", fetch_size)
    }

    /// Describes a portal or cursor and runs it to its end.
    #[track_caller]
    pub fn fetch(&mut self, portal: &str, fetch_size: i32) -> Transcript {
        frontend::describe(b'P', portal, &mut self.outbox).expect("encode");
        let mut transcript = Transcript::new();
        while transcript.last().is_none_or(|message| message.as_bytes()[0] == PORTAL_SUSPENDED_TAG) {
            frontend::execute(portal, fetch_size, &mut self.outbox).expect("encode");
            frontend::flush(&mut self.outbox);
            transcript.extend(self.exchange(&[PORTAL_SUSPENDED_TAG, COMMAND_COMPLETE_TAG]));
        }
        transcript.extend(self.sync());
        transcript
    }

    #[track_caller]
    fn sync(&mut self) -> Transcript {
        frontend::sync(&mut self.outbox);
        self.exchange(&[READY_FOR_QUERY_TAG])
    }

    /// Sends what is waiting, and reads up to a message of one of the `last` types.
    #[track_caller]
    fn exchange(&mut self, last: &[u8]) -> Transcript {
        let sent = self.outbox.split();
        self.stream.get_mut().write_all(&sent).expect("send messages");
        let mut transcript = Transcript::new();
        loop {
            let mut header = [0; 5];
            self.stream.read_exact(&mut header).expect("read a message's header");
            let [tag, length @ ..] = header;
            let mut body = vec![0; u32::from_be_bytes(length) as usize - length.len()];
            self.stream.read_exact(&mut body).expect("read a message's body");
            assert!(
                tag != ERROR_RESPONSE_TAG || last.contains(&tag),
                "{}\nfailed with {}",
                sent.escape_ascii(),
                body.escape_ascii()
            );
            transcript.push(format!("{} {}", char::from(tag), body.escape_ascii()));
            if last.contains(&tag) {
                return transcript;
            }
        }
    }
}
