//! Stands between `psql` and a server, repeats each query and records the answers.
//!
//! Rewriting the suite's files instead would need a parser of `psql`'s own language.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;

/// `auto_ttl` notes a statement's first run, stores its second and serves its third.
const RUNS: usize = 3;

const QUERY_WORDS: [&str; 5] = ["select", "with", "values", "table", "execute"];

/// A message of PostgreSQL's protocol.
pub struct Message {
    pub tag: u8,
    pub body: Vec<u8>,
}

/// A statement of the suite, and the server's messages for each time it was sent.
pub struct Exchange {
    pub sql: String,
    pub runs: Vec<Vec<Message>>,
}

impl Exchange {
    pub fn is_query(&self) -> bool {
        self.runs.len() == RUNS
    }
}

/// In lower case, and without the parentheses before it.
pub fn first_word(sql: &str) -> String {
    let text = sql.trim_start_matches(|character: char| character.is_whitespace() || character == '(');
    text.chars().take_while(char::is_ascii_alphabetic).collect::<String>().to_ascii_lowercase()
}

struct Peer(BufReader<UnixStream>);

impl Peer {
    fn read_body(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize - length.len()];
        self.0.read_exact(&mut body)?;
        Ok(body)
    }

    fn read(&mut self) -> io::Result<Message> {
        let mut tag = [0];
        self.0.read_exact(&mut tag)?;
        Ok(Message { tag: tag[0], body: self.read_body()? })
    }

    /// Only the startup message has no tag.
    fn write_parts(&mut self, tag: &[u8], body: &[u8]) -> io::Result<()> {
        let length = u32::try_from(body.len() + 4).expect("a message is under 4 GB");
        self.0.get_mut().write_all(&[tag, &length.to_be_bytes(), body].concat())
    }

    fn write(&mut self, message: &Message) -> io::Result<()> {
        self.write_parts(&[message.tag], &message.body)
    }
}

struct Relay {
    client: Peer,
    server: Peer,
}

/// Serves one connection until it ends. `suffix` is added to each query.
pub fn serve(client: UnixStream, socket: &Path, suffix: &str, exchanges: &Mutex<Vec<Exchange>>) -> io::Result<()> {
    let [client, server] = [client, UnixStream::connect(socket)?].map(|stream| Peer(BufReader::new(stream)));
    let mut relay = Relay { client, server };
    relay.server.write_parts(&[], &relay.client.read_body()?)?;
    let (_, ready) = relay.pass_answer()?;
    relay.client.write(&ready)?;

    // After `\connect`, this waits until the old backend has dropped its temporary tables.
    let mut exchanges = exchanges.lock().expect("no relay has panicked");
    loop {
        let request = relay.client.read()?;
        if request.tag == b'Q' {
            exchanges.push(relay.pass_statement(request, suffix)?);
            continue;
        }
        relay.server.write(&request)?;
        match request.tag {
            // Terminate. The socket closes when the backend has exited.
            b'X' => return relay.server.0.read_to_end(&mut Vec::new()).map(drop),
            // Sync and FunctionCall.
            b'S' | b'F' => {
                let (_, ready) = relay.pass_answer()?;
                relay.client.write(&ready)?;
            }
            _ => {}
        }
    }
}

impl Relay {
    /// The client gets the first run's answer, and the transaction status after the last run.
    fn pass_statement(&mut self, mut request: Message, suffix: &str) -> io::Result<Exchange> {
        let end = request.body.len() - 1;
        let sql = String::from_utf8_lossy(&request.body[..end]).into_owned();
        let is_query = QUERY_WORDS.contains(&first_word(&sql).as_str());
        if is_query {
            request.body.splice(end..end, suffix.bytes());
        }
        self.server.write(&request)?;
        let (first, mut ready) = self.pass_answer()?;
        // The client sends the data of a COPY only once.
        let is_repeated = is_query && first.iter().all(|message| message.tag != b'G');
        let mut runs = vec![first];
        while is_repeated && runs.len() < RUNS {
            self.server.write(&request)?;
            let mut answer = Vec::new();
            ready = loop {
                match self.server.read()? {
                    message if message.tag == b'Z' => break message,
                    message => answer.push(message),
                }
            };
            runs.push(answer);
        }
        self.client.write(&ready)?;
        Ok(Exchange { sql, runs })
    }

    /// Passes on the messages before ReadyForQuery, and returns them and that one.
    fn pass_answer(&mut self) -> io::Result<(Vec<Message>, Message)> {
        let mut answer = Vec::new();
        loop {
            let message = self.server.read()?;
            if message.tag == b'Z' {
                return Ok((answer, message));
            }
            self.client.write(&message)?;
            if message.tag == b'G' {
                self.pass_copy_data()?;
            }
            answer.push(message);
        }
    }

    fn pass_copy_data(&mut self) -> io::Result<()> {
        loop {
            let message = self.client.read()?;
            self.server.write(&message)?;
            if message.tag != b'd' {
                return Ok(());
            }
        }
    }
}
