//! Sending many messages to the client at once, and recording those that PostgreSQL prints.
//!
//! PostgreSQL sends 8 kB at a time, which costs a large hit more than all else. So a complete
//! `PqCommMethods` of our own stands in front of the server's. It gathers one statement's messages and
//! writes them with one call, and it leaves again after a statement that had no large hit.
//!
//! This relies on `secure_write` being the way to the socket once the server's own buffer is empty.

use std::ffi::{c_char, c_int};
use std::{ptr, slice};

use super::raw::{self, PQcommMethods};
use crate::pg::{Local, error, hooks, memory, process, sys};

const DATA_ROW: u8 = b'D';
const HEADER_BYTES: usize = 5;
/// The size of the server's own buffer. Other statements' messages are held back no longer than it would.
const SERVER_BUFFER_BYTES: usize = 8 << 10;
/// A longer block is not worth copying to save a system call.
const GATHERED_BYTES: usize = 64 << 10;
/// A cancellation takes effect after at most this much and one row.
const BATCH_BYTES: usize = 256 << 10;

static METHODS: PQcommMethods = PQcommMethods {
    comm_reset: Some(reset),
    flush: Some(flush),
    flush_if_writable: Some(flush_if_writable),
    is_send_pending: Some(is_send_pending),
    putmessage: Some(put),
    putmessage_noblock: Some(put_without_blocking),
};

/// The methods behind ours, while ours are in the chain.
static NEXT: Local<Option<&'static PQcommMethods>> = Local::new(None);
/// Whole messages that come after all that the next methods have been given.
static PENDING: Local<Vec<u8>> = Local::new(Vec::new());
/// A large hit has been sent since the last flush.
static HAS_SENT_BLOCK: Local<bool> = Local::new(false);
/// As in the server, a message that interrupts a write is dropped.
static IS_WRITING: Local<bool> = Local::new(false);
/// The rows recorded so far, and the most bytes that are wanted.
static RECORDING: Local<Option<(Vec<u8>, usize)>> = Local::new(None);

/// Whether messages reach a client's socket as they are, with no conversion and no other library in the way.
#[inline]
pub fn is_direct() -> bool {
    static SERVER_METHODS: Local<*const PQcommMethods> = Local::new(ptr::null());
    // SAFETY: each only reads a variable.
    let (current, has_socket, is_converted) = unsafe {
        (raw::PqCommMethods, !sys::MyProcPort.is_null(), raw::pg_get_client_encoding() != raw::GetDatabaseEncoding())
    };
    let methods = NEXT.get().filter(|_| ptr::eq(current, &METHODS)).map_or(current, ptr::from_ref);
    if !has_socket || is_converted {
        return false;
    }
    if methods != SERVER_METHODS.get() && !process::is_worker() && hooks::is_in_server(methods.addr()) {
        SERVER_METHODS.set(methods);
    }
    methods == SERVER_METHODS.get()
}

fn next() -> &'static PQcommMethods {
    // SAFETY: the server's table is static.
    NEXT.get().unwrap_or_else(|| unsafe { &*raw::PqCommMethods })
}

fn join_chain() {
    if NEXT.get().is_none() {
        NEXT.set(Some(next()));
        // SAFETY: a complete, static table.
        unsafe { raw::PqCommMethods = &METHODS };
    }
}

fn leave_chain() {
    // SAFETY: a backend has one thread. Where another library has joined since, ours must stay.
    unsafe {
        if ptr::eq(raw::PqCommMethods, &METHODS) {
            raw::PqCommMethods = next();
            NEXT.set(None);
        }
    }
}

fn header(kind: u8, payload_len: usize) -> [u8; HEADER_BYTES] {
    let [a, b, c, d] = (payload_len as u32 + 4).to_be_bytes();
    [kind, a, b, c, d]
}

fn message_len(messages: &[u8]) -> usize {
    1 + u32::from_be_bytes(*messages[1..].first_chunk().expect("a header")) as usize
}

/// Gives whole messages to the next methods, one by one.
///
/// # Safety
/// The calling frame has nothing to drop.
unsafe fn pass_on(mut messages: &[u8]) -> c_int {
    let (put, mut status) = (next().putmessage.expect("a complete table"), 0);
    while let Some(kind) = messages.first() {
        let payload = &messages.split_off(..message_len(messages)).expect("whole messages")[HEADER_BYTES..];
        // SAFETY: a whole message.
        status |= unsafe { put(*kind as c_char, payload.as_ptr().cast(), payload.len()) };
    }
    status
}

/// Writes to the socket, after whatever the server still has to send.
fn write(mut bytes: &[u8]) -> c_int {
    let next = next();
    // SAFETY: there is a socket. These calls end the process on an interrupt, and raise no ERROR.
    IS_WRITING.with(true, || unsafe {
        if next.is_send_pending.expect("a complete table")() {
            next.flush.expect("a complete table")();
        }
        while !bytes.is_empty() && sys::ClientConnectionLost == 0 {
            match raw::secure_write(sys::MyProcPort, bytes.as_ptr().cast_mut().cast(), bytes.len()) {
                written @ 1.. => bytes = &bytes[written as usize..],
                _ if std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted => {}
                _ => (sys::ClientConnectionLost, sys::InterruptPending) = (1, 1),
            }
        }
        if bytes.is_empty() { 0 } else { libc::EOF }
    })
}

/// Empties [`PENDING`].
fn drain() -> c_int {
    let mut pending = std::mem::take(&mut *PENDING.borrow());
    let is_direct = HAS_SENT_BLOCK.get() && !pending.is_empty();
    // SAFETY: the server's own method raises no ERROR.
    let status = if is_direct { write(&pending) } else { unsafe { pass_on(&pending) } };
    pending.clear();
    *PENDING.borrow() = pending;
    status
}

unsafe extern "C-unwind" fn put(kind: c_char, payload: *const c_char, len: usize) -> c_int {
    if IS_WRITING.get() {
        return 0;
    }
    // SAFETY: PostgreSQL's own arguments, of which an empty payload may be null.
    let bytes = if len == 0 { &[] } else { unsafe { slice::from_raw_parts(payload.cast(), len) } };
    let append = |messages: &mut Vec<u8>, limit: usize| {
        let has_room = messages.len() + len <= limit && memory::try_reserve(messages, HEADER_BYTES + len);
        if has_room {
            messages.extend(header(kind as u8, len));
            messages.extend_from_slice(bytes);
        }
        has_room
    };
    RECORDING.borrow().take_if(|(rows, limit)| kind as u8 == DATA_ROW && !append(rows, *limit));
    let limit = SERVER_BUFFER_BYTES + if HAS_SENT_BLOCK.get() && kind as u8 != DATA_ROW { GATHERED_BYTES } else { 0 };
    if append(&mut PENDING.borrow(), limit) {
        return 0;
    }
    // These are another statement's rows, which go on as they always did.
    let status = drain();
    HAS_SENT_BLOCK.set(false);
    let next = next();
    if RECORDING.borrow().is_none() {
        leave_chain();
    }
    // SAFETY: as above; this frame has nothing to drop.
    status | unsafe { next.putmessage.expect("a complete table")(kind, payload, len) }
}

unsafe extern "C-unwind" fn flush() -> c_int {
    if IS_WRITING.get() {
        return 0;
    }
    let (status, next) = (drain(), next());
    if !HAS_SENT_BLOCK.replace(false) && RECORDING.borrow().is_none() {
        leave_chain();
    }
    // SAFETY: this frame has nothing to drop.
    status | unsafe { next.flush.expect("a complete table")() }
}

unsafe extern "C-unwind" fn flush_if_writable() -> c_int {
    // SAFETY: this frame has nothing to drop.
    drain() | unsafe { next().flush_if_writable.expect("a complete table")() }
}

unsafe extern "C-unwind" fn is_send_pending() -> bool {
    // SAFETY: this frame has nothing to drop.
    !PENDING.borrow().is_empty() || unsafe { next().is_send_pending.expect("a complete table")() }
}

unsafe extern "C-unwind" fn put_without_blocking(kind: c_char, payload: *const c_char, len: usize) {
    drain();
    // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop.
    unsafe { next().putmessage_noblock.expect("a complete table")(kind, payload, len) }
}

unsafe extern "C-unwind" fn reset() {
    // SAFETY: this frame has nothing to drop.
    unsafe { next().comm_reset.expect("a complete table")() }
}

/// Sends `parts`, which together are whole messages.
fn send_block(parts: &[&[u8]]) {
    join_chain();
    HAS_SENT_BLOCK.set(true);
    for part in parts {
        if PENDING.borrow().len() + part.len() <= SERVER_BUFFER_BYTES + GATHERED_BYTES {
            PENDING.borrow().extend_from_slice(part);
        } else {
            drain();
            write(part);
        }
    }
}

/// Sends a row with one value. Call it only if the way [`is_direct`].
#[inline]
pub(super) fn send_row_of(value: &[u8]) {
    let mut start = [0; HEADER_BYTES + 6];
    start[..HEADER_BYTES].copy_from_slice(&header(DATA_ROW, 6 + value.len()));
    start[HEADER_BYTES..][..2].copy_from_slice(&1u16.to_be_bytes());
    start[HEADER_BYTES + 2..].copy_from_slice(&(value.len() as u32).to_be_bytes());
    if value.len() > SERVER_BUFFER_BYTES || NEXT.get().is_some() {
        return send_block(&[&start, value]);
    }
    let mut message = smallvec::SmallVec::<[u8; 512]>::from_slice(&start);
    message.extend_from_slice(value);
    // SAFETY: the server's own method raises no ERROR.
    unsafe { pass_on(&message) };
}

/// Sends what [`record_rows`] gave. Call it only if the way [`is_direct`].
#[inline]
pub(super) fn send_rows(mut rows: &[u8]) {
    if rows.len() <= SERVER_BUFFER_BYTES && NEXT.get().is_none() {
        // SAFETY: the server's own method raises no ERROR.
        unsafe { pass_on(rows) };
        return;
    }
    while rows.len() > BATCH_BYTES {
        let mut end = 0;
        while end < BATCH_BYTES {
            end += message_len(&rows[end..]);
        }
        send_block(&[rows.split_off(..end).expect("whole messages")]);
        error::check_for_interrupts();
    }
    send_block(&[rows]);
}

/// Appends the messages of the rows that `body` sends, unless they come to more than `limit` bytes.
pub(super) fn record_rows(start: Vec<u8>, limit: usize, body: impl FnOnce()) -> Option<Vec<u8>> {
    join_chain();
    *RECORDING.borrow() = Some((start, limit));
    let outcome = error::catch(body);
    let recording = RECORDING.borrow().take();
    outcome.unwrap_or_else(|error| error.raise());
    recording.map(|(rows, _)| rows)
}
